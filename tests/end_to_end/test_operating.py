"""Keys, services, parameters, diagnostics and swaps, on a live run."""

import os
import shutil
import subprocess
import termios

from rcl_interfaces.srv import GetParameters

from evorl.policy.checkpoint import checkpoint_id
from evorl.robot_runtime.nodes.base import RigNode
from evorl.robot_runtime.processes import processes
from evorl.spec.control import ControlSource, Event, Mode
from tests.end_to_end.live import EVORL


def test_keys_drive_a_run_and_a_swap_waits_for_the_next_episode(live, server, shipped, tmp_path):
    keyboard, terminal = os.openpty()
    settings, (_, endpoint) = termios.tcgetattr(terminal), server()
    run = live("--policy", endpoint, terminal=terminal).watch()

    def press(key, condition):
        os.write(keyboard, key)
        return run.until(condition)

    run.wait_until_ready()
    press(b"\n", lambda tick: tick.source is ControlSource.POLICY)
    new = shutil.copytree(shipped, tmp_path / "new")
    subprocess.run([*EVORL, "swap", new, "--policy", endpoint], check=True)
    taken = press(b" ", lambda tick: tick.mode is Mode.HUMAN)
    run.until(lambda tick: tick.index > taken.index + 30)
    press(b" ", lambda tick: tick.source is ControlSource.POLICY)
    press(b"p", lambda tick: tick.mode is Mode.PAUSED)
    press(b"s", lambda tick: not tick.take)
    press(b"r", lambda tick: tick.mode is Mode.HUMAN)
    run.wait_until_ready()
    press(b"\n", lambda tick: tick.source is ControlSource.POLICY)
    press(b"d", lambda tick: not tick.take)
    os.write(keyboard, b"f")
    run.says("Refused (failure): no episode is being recorded.")
    os.write(keyboard, b"q")

    assert run.exit_status() == 0
    assert [
        (it.checkpoint, it.outcome, it.discarded, it.takeovers) for it in run.dataset.episodes()
    ] == [
        (checkpoint_id(shipped), "success", False, 1),
        (checkpoint_id(new), None, True, 0),
    ]
    assert termios.tcgetattr(terminal) == settings


def test_ros_tools_see_a_run_and_a_neighbour_cannot_move_it(live, policy):
    run = live("--policy", policy).watch()
    reporting = set()
    run.node.listen(run.node.topics.diagnostics, lambda report: reporting.add(report.node), 100)
    run.spin_until(lambda: reporting == {it.name for it in processes(run.run)} - {"publisher"})
    answer = run.call(
        GetParameters, "arbiter/get_parameters", GetParameters.Request(names=["handback_hold_s"])
    )
    assert answer.values[0].double_value == 0.3
    for process in run.members():
        assert not any("torch" in region.path for region in process.memory_maps())

    def turned_by(sender):
        """How far the first joint goes, when this node poses as the arbiter for a second."""
        send, before = sender.sender(sender.topics.tick), run.until(bool)
        run.spin_until(lambda: run.node.count_subscribers("tick") > 5)
        action = [before.action[0] + 4, *before.action[1:]]
        while (tick := run.until(bool)).index < before.index + 60:
            send(tick.model_copy(update={"mode": Mode.POLICY, "action": action}))
        return abs(tick.state[0] - before.state[0])

    neighbour = RigNode(run.run.model_copy(update={"id": "other"}), "", bool, name="neighbour")
    assert turned_by(neighbour) < 0.01
    assert turned_by(run.node) > 0.1  # the same message with this run's id does get through
    neighbour.destroy_node()
    run.press(Event.QUIT)
    assert run.exit_status() == 0


def test_closing_the_terminal_saves_the_take_and_ends_the_run(live):
    keyboard, terminal = os.openpty()
    run = live(terminal=terminal).watch()
    run.start_take()
    os.close(keyboard)
    assert run.exit_status() == 0
    assert [card.outcome for card in run.dataset.episodes()] == ["aborted"]
