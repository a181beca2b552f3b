"""Each fault holds the arms, names its cause and stays latched."""

import numpy as np
import pytest

from evorl.spec.control import ControlSource, Event, Mode, Outcome
from evorl.spec.tick import NS_PER_S
from tests.robot_runtime.bench import GRIPPER, Bench, moved


def faulted(tick):
    return tick.fault


@pytest.mark.parametrize(
    ("device", "mode", "take_goes_on"),
    [
        ("right_follower", Mode.PAUSED, False),
        ("left_leader", Mode.PAUSED, False),
        ("camera_wrist_left", Mode.PAUSED, False),
        ("recorder", Mode.PAUSED, False),
        ("pedal", Mode.PAUSED, True),
        ("terminal", Mode.PAUSED, True),
        ("policy_client", Mode.STOPPED, True),
    ],
)
def test_a_silent_device_latches_a_hold_until_the_operator_resumes(device, mode, take_goes_on):
    bench = Bench().reach("policy")
    bench.silent.add(device)
    tick = bench.until(faulted)[-1]
    assert (tick.fault.split(":")[0], tick.mode, bool(tick.take)) == (device, mode, take_goes_on)
    if not take_goes_on:
        assert (tick.last_ending.outcome, tick.last_ending.reason) == (Outcome.ABORTED, tick.fault)
    bench.silent.clear()
    assert bench.arbiter.refusal(Event.START)
    for later in bench.run(90):
        assert (later.action, later.fault) == (tick.action, tick.fault)
    assert not bench.step(Event.RESUME).fault
    bench.until(lambda tick: tick.source is not ControlSource.HOLD)


@pytest.mark.parametrize("device", ["left_follower", "pedal"])
def test_nothing_moves_while_a_device_is_missing_from_the_start(device):
    bench = Bench()
    bench.silent.add(device)
    for event in (Event.RESUME, Event.START):
        assert bench.step(event).mode is Mode.PAUSED
        assert bench.arbiter.refusal(event) == f"{device}: has not started"


def test_the_policy_never_starts_by_itself():
    bench = Bench()
    bench.run(100)
    bench.step(Event.RESUME)
    bench.run(100)
    assert not bench.requests


def test_a_dead_server_holds_the_arms_and_leaves_teleoperation_working():
    bench = Bench().reach("policy")
    bench.policy = None
    assert "no answer in 2 s" in bench.until(faulted)[-1].fault
    late = bench.answer(bench.requests[-1], lambda _: [moved(3, 50).tolist()] * 50)
    held = bench.action
    assert bench.step(chunks=[late]).action == held.tolist()
    bench.pedal_down = True
    bench.step()
    bench.leader[2] += 3
    assert bench.step().action[2] == pytest.approx(held[2] + 3)
    bench.pedal_down = False
    assert {tick.mode for tick in bench.run(30)} == {Mode.STOPPED}
    assert bench.step(Event.SUCCESS).last_ending.outcome is Outcome.SUCCESS


def test_a_100_ms_image_gap_does_not_interrupt_the_policy():
    bench = Bench().reach("policy")
    bench.silent.add("camera_top")
    ticks = bench.run(3)
    bench.silent.clear()
    assert {tick.source for tick in ticks + bench.run(30)} == {ControlSource.POLICY}


def test_an_over_age_image_never_reaches_the_policy():
    bench = Bench().reach("policy")
    bench.silent.add("camera_top")
    bench.run(7)
    asked = len(bench.requests)
    for tick in bench.run(20):
        assert (tick.source, tick.waiting_for[:10]) == (ControlSource.HOLD, "camera_top")
    assert len(bench.requests) == asked
    bench.silent.clear()
    assert bench.until(lambda tick: tick.source is ControlSource.POLICY)[-1].take.number == 0


@pytest.mark.parametrize("role", ["leader", "follower"])
def test_an_arm_that_resists_pauses_the_rig_and_is_pushed_no_further(role):
    bench = Bench().reach("policy")
    bench.stuck.add(role)
    assert f"the {role} resists: left_joint_1" in bench.until(faulted)[-1].fault
    tick = bench.run(15)[-1]
    command = tick.leader_action if role == "leader" else tick.action
    assert tick.mode is Mode.PAUSED
    assert command[0] - getattr(bench, role)[0] == pytest.approx(3)


def test_a_hold_keeps_the_grippers_squeeze():
    bench = Bench().reach("policy")
    bench.stuck.add("follower")
    bench.follower[GRIPPER] = 45  # held open by a part
    assert bench.step(Event.PAUSE).action[GRIPPER] == bench.step(Event.RESUME).action[GRIPPER] == 20


def test_an_arm_moved_during_a_pause_resumes_from_where_it_is():
    bench = Bench().reach("paused")
    bench.stuck.add("follower")
    bench.follower[2] -= 40
    assert bench.step(Event.RESUME).action == bench.follower.tolist()


@pytest.mark.parametrize(
    ("actions", "cause"),
    [
        ([moved(0, 1).tolist(), moved(0, np.nan).tolist()], "not a number"),
        ([moved(5, np.inf).tolist()], "not a number"),
        ([[0.0] * 13], "wrong shape"),
        ([], "wrong shape"),
    ],
)
def test_a_bad_chunk_is_refused_whole(actions, cause):
    bench = Bench()
    bench.policy = lambda _: actions
    bench.reach("handback")
    assert cause in bench.until(faulted)[-1].fault
    assert {tick.source for tick in bench.ticks} == {ControlSource.HOLD}


def test_a_leader_that_reads_nan_pauses_the_rig():
    bench = Bench().reach("human")
    before = bench.tick.action
    bench.leader[0] = np.nan
    tick = bench.step()
    assert (tick.action, tick.fault[:11]) == (before, "left_leader")
    assert np.isfinite(tick.leader_action).all()


def test_an_arbiter_that_was_frozen_does_not_carry_on():
    bench = Bench().reach("policy")
    bench.now_ns += NS_PER_S
    assert (bench.step().mode, bench.tick.last_ending.outcome) == (Mode.PAUSED, Outcome.ABORTED)


def test_a_joint_found_outside_its_range_is_not_pulled_in():
    bench = Bench()
    bench.follower[1] = bench.leader[1] = -2
    assert {tick.action[1] for tick in bench.reach("reset").run(5)} == {-2}


def test_one_arms_fault_stops_the_others_pushing():
    bench = Bench().reach("policy")
    bench.stuck.add("follower")
    bench.run(15)
    bench.reports["right_leader"] = "the arm reports a joint error"
    assert bench.run(10)[-1].action[0] - bench.follower[0] == pytest.approx(3)


def test_a_silent_pedal_stops_the_policy_within_a_quarter_of_a_second():
    bench = Bench().reach("policy")
    bench.silent.add("pedal")
    assert len(bench.until(faulted)) == 8


def test_the_time_limit_does_not_lift_a_fault():
    bench = Bench(control={"episode_limit_s": 2}).reach("stopped")
    tick = bench.until(lambda tick: not tick.take)[-1]
    assert (tick.mode, tick.fault) == (Mode.PAUSED, "policy_client: the server has gone")


def test_a_take_marked_just_after_the_recorder_died_does_not_count():
    bench = Bench(takes_wanted=1).reach("policy")
    bench.silent.add("recorder")
    bench.step(Event.SUCCESS)
    assert "the last take may be kept as aborted" in bench.until(faulted)[-1].fault
    assert not bench.arbiter.finished


def test_leaders_align_to_a_follower_that_is_outside_its_range():
    bench = Bench()
    bench.follower[1] = -6
    assert bench.reach("reset").until(lambda tick: tick.mode is Mode.HUMAN)[-1].action[1] == -6


@pytest.mark.parametrize("event", [Event.RESUME, Event.START, Event.HOME])
@pytest.mark.parametrize("frozen", ["arbiter", "terminal"])
def test_a_key_typed_during_a_freeze_moves_nothing_when_it_arrives(frozen, event):
    bench = Bench().reach("launched")
    if frozen == "arbiter":
        bench.now_ns += 5 * NS_PER_S
    else:
        bench.silent.add(frozen)
        bench.run(150)
        bench.silent.clear()
    assert {bench.step(event).mode for _ in range(5)} == {Mode.PAUSED}
    bench.until(lambda tick: not tick.waiting_for)
    assert bench.step(event).mode is not Mode.PAUSED
