"""Killing things in mid-episode, with one episode already saved."""

import os
import signal

import numpy as np
import pytest

from evorl.episodes.video import VideoWriter
from evorl.spec.control import ControlSource, Event, Mode
from tests.end_to_end.live import wait_for


def in_its_second_take(run):
    run.watch().start_take()
    run.press(Event.FAILURE)
    run.says("Take 1 saved")
    run.start_take()
    return run


@pytest.fixture
def run(live, policy):
    return in_its_second_take(live("--policy", policy))


def endings(run):
    return [(card.outcome, card.end_reason) for card in run.dataset.episodes()]


def assert_left_holding(run):
    """Each arm's last word was a position target where it stands."""
    last = run.emulator_log("positions")[-1]["positions"]
    for arm, position in last.items():
        told = [it["target"] for it in run.emulator_log("target") if it["arm"] == arm][-1]
        assert np.abs(np.subtract(told, position))[:6].max() < 5
        assert not [it["free"] for it in run.emulator_log("free") if it["arm"] == arm][-1]


def test_each_process_that_a_run_outlives_and_then_ctrl_z(live, server):
    process, endpoint = server()
    run = in_its_second_take(live("--policy", endpoint))
    process.kill()
    assert endpoint in run.until(lambda tick: tick.mode is Mode.STOPPED).fault
    run.says(f"the policy server at {endpoint} has gone")
    run.assert_arms_hold()
    server(endpoint)
    assert run.until(lambda tick: not tick.waiting_for).mode is Mode.STOPPED
    assert run.press(Event.RESUME).success
    run.until(lambda tick: tick.source is ControlSource.POLICY)
    run.press(Event.SUCCESS)

    for node, cause in (("recorder", "recorder: "), ("cam_camera_top", "camera_top: no image")):
        run.start_take()
        run.member(node).kill()
        run.says(f"The {node} process was killed by SIGKILL")
        run.says(f"Fault: {cause}")
        run.assert_arms_hold()
        assert run.until(lambda tick: not tick.waiting_for).mode is Mode.PAUSED
        assert "resume first" in run.press(Event.START).message
        run.press(Event.RESUME)

    run.start_take()
    run.press(Event.SUCCESS)
    run.start_take()
    run.interrupt(signal.SIGTSTP)
    assert run.exit_status() == 0
    assert endings(run) == [
        ("failure", ""),
        ("success", ""),
        ("aborted", "the recorder stopped"),
        ("aborted", "camera_top: no image for 2 s"),
        ("success", ""),
        ("aborted", "the run was stopped"),
    ]
    assert_left_holding(run)


def test_the_arbiter_while_a_human_drives(run):
    run.press(Event.TAKEOVER)
    run.until(lambda tick: tick.source is ControlSource.HUMAN)
    wait_for(lambda: run.emulator_log("free")[-1]["free"])
    run.member("arbiter").kill()
    assert run.exit_status() == 1
    assert "The arbiter process was killed by SIGKILL" in run.output
    assert endings(run) == [("failure", ""), ("aborted", "the arbiter stopped")]
    assert_left_holding(run)


def test_a_frozen_arbiter_and_then_a_killed_command(run):
    arbiter = run.member("arbiter")
    arbiter.send_signal(signal.SIGSTOP)
    run.says("the arbiter has gone silent")
    run.assert_arms_hold()
    arbiter.send_signal(signal.SIGCONT)
    run.says("Fault: the arbiter stalled")
    run.assert_arms_hold()
    run.until(lambda tick: not tick.waiting_for)
    run.press(Event.RESUME)
    run.start_take()
    run.process.kill()
    wait_for(lambda: not run.members(), lambda: [it.cmdline() for it in run.members()])
    assert_left_holding(run)


def test_ctrl_c(run):
    run.interrupt(signal.SIGINT)
    assert run.exit_status() == 0
    assert endings(run) == [("failure", ""), ("aborted", "the run was stopped")]
    assert "2 episodes" in run.output
    assert_left_holding(run)


def test_a_free_leaders_process_frozen_and_then_killed(live):
    run = live().watch()

    def is_free():
        return [it["free"] for it in run.emulator_log("free") if it["arm"] == "left_leader"][-1]

    run.start_take()
    run.member("left_leader").send_signal(signal.SIGSTOP)
    run.says("Fault: left_leader: has gone silent")
    wait_for(lambda: not is_free())  # only its guardian can have done that
    run.member("left_leader").send_signal(signal.SIGCONT)
    assert run.until(lambda tick: not tick.waiting_for).mode is Mode.PAUSED
    run.press(Event.RESUME)
    wait_for(is_free)
    (guardian,) = run.member("left_leader").children()
    run.member("left_leader").kill()
    assert run.exit_status() == 1
    assert_left_holding(run)
    wait_for(lambda: not guardian.is_running() or guardian.status() == "zombie")
    assert endings(run) == [("aborted", "left_leader: has gone silent")]


def test_a_camera_stuck_inside_its_library_blocks_neither_control_nor_the_exit(live, tmp_path):
    video = VideoWriter(tmp_path / "top.mp4", (320, 240), 30)
    video.write(None)
    video.close()
    run = live(
        cameras={
            "camera_top": {"source": "video", "path": "top.mp4", "width_px": 320, "height_px": 240}
        }
    ).watch()
    run.start_take()
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "fifo").rename(tmp_path / "top.mp4")  # opening it will never return
    run.says("Fault: camera_top: no image")
    assert run.press(Event.RESUME).success
    run.until(lambda tick: tick.mode is Mode.HUMAN)
    run.says("The cam_camera_top process was killed by SIGALRM, and will be started again")
    run.interrupt(signal.SIGINT)
    assert run.exit_status() == 0
    assert_left_holding(run)
