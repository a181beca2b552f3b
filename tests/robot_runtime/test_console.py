"""A browser's takeover, in the arbiter and over the console's socket."""

import asyncio
from types import SimpleNamespace

import pytest
from aiohttp import WSServerHandshakeError
from aiohttp.test_utils import TestClient, TestServer

from evorl.evaluation.tasks import load_task
from evorl.robot_runtime.console import server
from evorl.robot_runtime.console.board import Board
from evorl.robot_runtime.console.remedies import remedy
from evorl.robot_runtime.console.server import Console, Wires
from evorl.spec.control import Event
from evorl.spec.tick import Health, Shot
from evorl.spec.trials import Terms, Trial, Trials
from evorl.web.address import Address
from tests.rigs import new_run
from tests.robot_runtime.bench import Bench

FRESH_MS = 10**9


def test_a_held_key_takes_over_at_once_and_only_its_release_hands_back():
    bench = Bench().reach("policy")
    assert bench.step(console=[True]).source != "policy"
    for step in range(90):
        bench.step(console=[True] * (step % 20 == 0))
    assert bench.tick.source == "human"
    bench.step(console=[False])
    bench.run(30)
    assert bench.tick.source == "policy"


def test_silence_during_a_takeover_holds_the_arms_until_somebody_resumes():
    bench = Bench().reach("policy")
    bench.step(console=[True])
    bench.run(40)
    assert any("console" in it.notice for it in bench.ticks)
    held, since = bench.action, len(bench.ticks)
    bench.leader[0] += 10
    bench.step(console=[True, False])
    bench.run(60)
    assert {(it.mode, tuple(it.action)) for it in bench.ticks[since:]} == {("paused", tuple(held))}
    assert (bench.tick.fault, bench.tick.take is None) == ("", False)


@pytest.fixture
def console(tmp_path, monkeypatch):
    """Runs a scenario with a way to open tabs. Its clock stands still."""
    bench, sent = Bench().reach("policy"), []
    monkeypatch.setattr(server, "time", SimpleNamespace(monotonic_ns=lambda: bench.now_ns))
    board = Board(new_run(bench.rig, tmp_path, policy="ipc://none"))
    board.hear(bench.tick)
    wires = Wires(sent.append, lambda it: sent.append(it.pressed), sent.append, lambda: None)

    def play(scenario):
        async def run():
            site = Console(board, wires, Address(host="127.0.0.1", port=0)).site
            async with TestClient(TestServer(site)) as client:
                await scenario(lambda **headers: client.ws_connect("/socket", headers=headers))

        asyncio.run(run())
        return sent

    return SimpleNamespace(play=play, board=board)


async def tell(tab, **request):
    """Returns the state, once the request has been obeyed."""
    await tab.send_json({"seen_ms": FRESH_MS, "view": "state"} | request)
    while "state" not in (answer := await tab.receive_json()):
        pass
    return answer["state"]


@pytest.mark.parametrize("ending", ["close", "lost", "nonsense"])
def test_only_the_holder_can_release_and_its_loss_pauses(console, ending):
    async def scenario(connect):
        first, second = await connect(), await connect()
        await tell(first, takeover="held")
        await tell(second, takeover="held")
        await tell(second, takeover="released")
        await (
            first.close()
            if ending == "close"
            else first.send_json({"takeover": ending, "seen_ms": FRESH_MS})
        )
        while "has gone" not in (await tell(second))["notice"]:
            pass

    assert console.play(scenario) == [True, Event.PAUSE]


def test_keys_that_a_stalled_link_kept_back_can_only_stop(console):
    async def scenario(connect):
        tab = await connect()
        for late in (
            {"press": "start"},
            {"takeover": "held"},
            {"takeover": "released"},
            {"press": "success"},
        ):
            state = await tell(tab, **late, seen_ms=0)
        assert "too late" in state["notice"]
        await tell(tab, press="pause", seen_ms=0)
        await tell(tab, takeover="held")
        await tell(tab, takeover="released", seen_ms=0)

    assert console.play(scenario) == [Event.PAUSE, True, Event.PAUSE]


def test_a_held_key_stops_homing():
    bench = Bench().reach("reset")
    assert bench.step(Event.HOME).mode == "homing"
    bench.step(console=[True])
    assert bench.step(console=[False]).mode == "paused"


def test_another_site_cannot_open_the_socket(console):
    async def scenario(connect):
        with pytest.raises(WSServerHandshakeError, match="403"):
            await connect(Origin="http://lab.example")

    assert console.play(scenario) == []


def test_a_tab_that_never_reads_holds_up_no_other(console):
    async def scenario(connect):
        stalled, other = await connect(), await connect()
        for stamp_ns in range(12):
            console.board.shots["camera_top"] = Shot(stamp_ns, bytes(3 << 20))
            await stalled.send_json({"view": "images"})
            assert (await tell(other))["control"] == "policy"
        await tell(other, press="pause")
        assert "finish the episode first" in (await tell(other, swap="next"))["notice"]

    assert console.play(scenario) == [Event.PAUSE]


def test_a_blind_evaluation_shows_nothing_of_its_checkpoints(tmp_path):
    terms = Terms(task=load_task("sim-insertion"), checkpoints=["first", "second"])
    trials = Trials(terms=terms, waiting=[Trial(checkpoint="first", scene=0)])
    bench = Bench(trials=trials).reach("policy")
    for held_under, is_shown in ((trials, False), (None, True)):
        board = Board(new_run(bench.rig, tmp_path, policy="server", trials=held_under))
        board.hear(bench.tick)
        board.note(
            "policy_client",
            Health(stamp_ns=bench.now_ns),
            {"checkpoint": "first", "inference_ms": "77.7"},
        )
        board.tell("checkpoint first does not fit", bench.now_ns)
        shown = str([board.setting(), board.state(bench.now_ns)])
        assert ("first" in shown, "77.7" in shown) == (is_shown, is_shown)


def test_a_silent_arbiter_is_never_shown_as_driving(console):
    now_ns = console.board.tick.stamp_ns
    assert [console.board.state(now_ns + it)["control"] for it in (0, 2 * 10**9)] == [
        "policy",
        "unknown",
    ]


@pytest.mark.parametrize(
    ("device", "words"),
    [
        ("pedal", "Plug the pedal"),
        ("camera_top", "camera's cable"),
        ("left_follower", "arm's power"),
        ("recorder", "recorder"),
    ],
)
def test_a_fault_comes_with_its_remedy(device, words):
    bench = Bench().reach("policy")
    bench.silent.add(device)
    bench.run(60)
    assert words in remedy(bench.tick.fault)
