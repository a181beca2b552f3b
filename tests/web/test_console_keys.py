"""What the console's page asks for, in a real browser, with the rig's clock standing still."""

from itertools import groupby
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from evorl.robot_runtime.console import server
from evorl.robot_runtime.console.board import Board
from evorl.robot_runtime.console.server import Console, Wires
from evorl.spec.tick import Steering
from tests.browser import served
from tests.end_to_end.live import wait_for
from tests.rigs import new_run
from tests.robot_runtime.bench import Bench


@pytest.fixture
def console(tmp_path, monkeypatch, address, visit):
    bench, sent = Bench().reach("policy"), []
    monkeypatch.setattr(server, "time", SimpleNamespace(monotonic_ns=lambda: bench.now_ns))
    board = Board(new_run(bench.rig, tmp_path, policy="ipc://none"))
    board.hear(bench.tick)
    wires = Wires(sent.append, lambda it: sent.append(it.pressed), sent.append, lambda: None)
    with served(Console(board, wires, address).site, address) as url:
        page = visit(url)
        page.add_init_script("performance.now = () => 1")  # so that a busy machine is no silence
        page.reload()
        expect(page.locator("#control")).to_have_text("Policy")

        def asked():
            """Everything so far, with repeats as one. It ends with a pause, as a marker."""
            pauses = sent.count("pause")
            page.keyboard.press("p")
            wait_for(lambda: sent.count("pause") > pauses)
            return [it for it, _ in groupby(sent)]

        yield SimpleNamespace(page=page, asked=asked, sent=sent, board=board, tick=bench.tick)


def test_it_hands_back_only_when_the_key_and_the_button_are_both_let_go(console):
    console.page.keyboard.down("Space")
    console.page.click("#takeover")
    assert set(console.asked()) == {True, "pause"}
    console.page.hover("#takeover")
    console.page.mouse.down()
    console.page.keyboard.up("Space")
    assert False not in console.asked()
    console.page.mouse.up()
    assert console.asked()[-2:] == [False, "pause"]


@pytest.mark.parametrize(
    ("target", "event"), [("window", "blur"), ("document", "visibilitychange")]
)
def test_losing_the_keyboard_pauses_and_never_hands_back(console, target, event):
    console.page.keyboard.down("Space")
    console.page.evaluate(f"{target}.dispatchEvent(new Event('{event}'))")
    wait_for(lambda: "pause" in console.sent)
    console.page.keyboard.up("Space")
    assert console.asked() == [True, "pause"]


def test_a_drag_and_the_wheel_steer_only_once_asked_to_and_stop_with_the_hand(console):
    page, still = console.page, Steering(side="right")

    def steers(**speeds):
        console.sent.clear()
        wait_for(lambda: still.model_copy(update=speeds) in console.sent)

    page.keyboard.down("Space")
    box = page.locator("#cameras").bounding_box()
    x, y = round(box["x"]) + 150, round(box["y"]) + 100
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 45, y - 9)
    assert not any(isinstance(it, Steering) for it in console.asked())
    page.keyboard.press("m")
    steers(right=0.5, away=0.1)
    page.mouse.move(x - 140, y + 400)  # off the pictures, and past full speed
    steers(right=-1, away=-1)
    page.mouse.up()
    steers()
    page.mouse.move(x, y)
    page.mouse.wheel(0, -100)
    wait_for(lambda: Steering(side="right", up=1) in console.sent)
    steers()


def test_neither_a_focused_button_nor_unfinished_typing_starts_or_marks_an_episode(console):
    page = console.page
    console.board.hear(console.tick.model_copy(update={"take": None}))
    expect(page.locator("#start")).to_be_enabled()
    page.focus("#pause")
    page.keyboard.press("Enter")
    wait_for(lambda: console.sent)
    page.keyboard.press("c")
    page.keyboard.type("run")
    console.board.hear(console.tick)
    expect(page.locator("#swapping")).to_be_hidden()
    page.keyboard.type("s/fd")
    assert console.asked() == ["pause"]
