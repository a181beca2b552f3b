"""An operator's session in a real browser, against the real nodes."""

import re
import shutil
import signal
import subprocess

import numpy as np
from playwright.sync_api import expect

from evorl.episodes.dataset import Dataset
from evorl.policy.checkpoint import checkpoint_id
from evorl.spec.control import Event
from tests.browser import browser, visit  # noqa: F401
from tests.end_to_end.live import EVORL, wait_for, write_rig

MARKUP = "Insert <img src=x> screw"


def url_in(text):
    return re.search(r"http://\S+", text)[0]


def start(page):
    def has_started():
        page.keyboard.press("Enter")
        page.wait_for_timeout(300)
        return "● Recording" in page.inner_text("#episode")

    expect(page.locator("#advice")).to_contain_text("Reset the scene")
    wait_for(has_started)
    expect(page.locator("#control")).to_have_text("Policy")


def test_take_over_hand_back_mark_swap_and_lose_the_tab(live, server, shipped, visit, tmp_path):  # noqa: F811
    run = live("--policy", server()[1], "--task", MARKUP, "--console", "localhost")
    run.watch().says("Console: ")
    page = visit(url := url_in(run.output))
    control = page.locator("#control")
    expect(page.locator("#task")).to_have_text(MARKUP)
    expect(control).to_have_text("Paused")
    expect(page.locator("#cameras .stale")).to_have_count(0)
    page.keyboard.press("r")
    start(page)
    page.keyboard.press("m")
    page.keyboard.down("Space")
    expect(control).to_have_text("Human")
    before = np.array(run.until(lambda tick: tick.source == "human").state)
    page.keyboard.down("x")
    run.until(lambda tick: np.abs(tick.state - before)[7:13].max() > 8)
    assert np.abs(run.tick.state - before)[:6].max() < 4
    page.keyboard.up("x")
    page.keyboard.up("Space")
    expect(control).to_have_text("Policy")
    page.keyboard.press("m")
    page.keyboard.press("f")
    expect(page.locator("#counts")).to_contain_text("1failure")

    other = shutil.copytree(shipped, tmp_path / "other")
    page.keyboard.press("c")
    page.keyboard.type(f"{other}\n")
    expect(page.locator("#checkpoint")).to_have_text(checkpoint_id(other))
    start(page)
    page.keyboard.down("Space")
    expect(control).to_have_text("Human")
    page.close()
    run.until(lambda tick: tick.mode == "paused")
    run.assert_arms_hold()

    page = visit(url)
    page.click("#success")
    page.click("#roll-back")
    page.click("#confirm")
    expect(page.locator("#checkpoint")).to_have_text(checkpoint_id(shipped))
    page.keyboard.press("r")
    start(page)
    page.keyboard.down("Space")
    expect(page.locator("#control")).to_have_text("Human")
    run.member("console").send_signal(signal.SIGKILL)
    run.until(lambda tick: tick.mode == "paused")
    expect(page.locator("#control")).to_have_text("Paused")  # once it has been started again
    run.press(Event.QUIT)
    assert run.exit_status() == 0
    expect(page.locator("#control")).to_have_text("No signal")

    seen = [
        (
            it.outcome,
            it.checkpoint,
            it.operator,
            [source for source, *_ in it.control if source != "hold"],
        )
        for it in run.dataset.episodes()
    ]
    drivers = [
        [it for at, it in enumerate(sources) if sources[at - 1 : at] != [it]]
        for *_, sources in seen
    ]
    assert [it[:3] for it in seen] == [
        ("failure", checkpoint_id(shipped), "person"),
        ("success", checkpoint_id(other), "scripted"),
        ("aborted", checkpoint_id(shipped), "scripted"),
    ]
    assert drivers == [["policy", "human", "policy"], ["policy", "human"], ["policy", "human"]]


def test_a_blind_trial_is_marked_by_key(shipped, visit, tmp_path):  # noqa: F811
    other = shutil.copytree(shipped, tmp_path / "other")
    (tmp_path / "task.yaml").write_text(
        "name: two\ninstruction: Insert the screw\nattempt_starts: now\nattempt_fails: later\n"
        "target: 1\nstages: [First, Second]"
    )
    command = [*EVORL, "eval", shipped, other, "--task", "task.yaml", "--dataset", "trials"]
    command += ["--rig", write_rig(tmp_path), "--operator", "person"]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as run:
        try:
            page = visit(url_in(next(line for line in run.stdout if line.startswith("Console"))))
            expect(page.locator("#control")).to_have_text("Paused")
            expect(page.locator("#trouble")).to_be_hidden()
            page.keyboard.press("r")
            for marks in (
                [("f", "U1 · attempt 2"), ("s", "U2 · attempt 1")],
                [("s", "U2 · attempt 1")],
            ):
                start(page)
                assert "other-" not in page.content()
                for key, stage in marks:
                    page.keyboard.press(key)
                    expect(page.locator("#stages .open b")).to_have_text(stage)
                    clock = page.inner_text("#clock")
                    for _ in range(2):  # over a second by the rig's own clock
                        expect(page.locator("#clock")).not_to_have_text(clock)
                        clock = page.inner_text("#clock")
                page.keyboard.press("s")
            said = run.stdout.read()
        finally:
            run.terminate()
    cards = Dataset(tmp_path / "trials").episodes()
    assert [(it.outcome, it.stage_attempts) for it in cards] == [
        ("success", (2, 1)),
        ("success", (1, 1)),
    ]
    assert {it.checkpoint for it in cards} == {checkpoint_id(it) for it in (shipped, other)}
    assert "No difference in ASR is established" in said
