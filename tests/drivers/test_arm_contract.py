"""What every arm driver must do. Each embodiment is run through all of it, under the watch."""

import time
from contextlib import closing

import numpy as np
import pytest

from evorl.drivers.devices import Devices
from evorl.sim.direct import DirectWiring
from evorl.sim.robots import new_world, simulated_calibration
from evorl.sim.wiring import arm_port
from evorl.spec.control import Event, Mode, Outcome
from evorl.spec.embodiment import EMBODIMENTS
from evorl.spec.errors import DeviceError, LinkError
from tests.drivers.arms import FOLLOWER, LEADER
from tests.rigs import sim_rig

pytestmark = pytest.mark.parametrize("robot", EMBODIMENTS)


def unbox(world):
    calibrated = world.arms
    world.unbox()
    for name, arm in calibrated.items():  # but keep what a calibration has put in it
        arm.body.place(world.rest(name))
        arm.power_cycle()
    world.arms = calibrated
    world.advance(1)


def test_the_watch_sees_a_fall_and_a_jump(station, robot):
    falling, jumping = station(robot).drive(), station(robot).drive()
    falling.follower.power_cycle()
    with pytest.raises(AssertionError, match=f"{FOLLOWER} (fell|jumped)"):
        falling.world.advance(0.1), falling.world.advance(0.4), falling.world.advance(1)
    jumping.watch.limit_deg_s = 10
    with pytest.raises(AssertionError, match="jumped"):
        jumping.run(1)


@pytest.mark.parametrize("is_on", [False, True])
def test_reading_gives_the_true_pose_and_changes_nothing(robot, is_on):
    rig = sim_rig(robot=robot)
    world = new_world(rig, 0)
    if not is_on:
        unbox(world)
    emulator = world.arms[FOLLOWER]
    with closing(DirectWiring(world)) as wiring:
        world.advance(1)
        target, arm = emulator.target.copy(), wiring.arm(FOLLOWER, simulated_calibration(rig))
        for _ in range(60):
            try:
                position = arm.read(wiring.advance(0.01))
            except DeviceError:
                position = None
        assert position == pytest.approx(emulator.body.position, abs=0.2)
        assert (arm.is_powered, arm.is_limp, emulator.is_limp) == (is_on, not is_on, not is_on)
        assert emulator.target == pytest.approx(target, abs=0.2)
        assert arm.describe()
        arm.close()


def test_an_arm_that_is_off_comes_on_where_it_lies(station, robot):
    rig = station(robot, unbox)
    before = rig.follower.body.position
    rig.until(lambda tick: not tick.waiting_for)
    rig.run(1)
    assert not rig.follower.is_limp
    joints = rig.rig.arm_joints  # a PiperX rests 2° past two limits, and takes no target there
    nearest = np.clip(before, joints.lower, joints.upper)
    assert np.abs(rig.follower.body.position - nearest).max() < 1.5


def test_nothing_is_commanded_until_every_joint_has_reported(station, robot):
    def silence(world):
        unbox(world)
        world.arms[FOLLOWER].silent_joints.add(2)

    rig = station(robot, silence)
    for tick in rig.run(1):
        assert (tick.action, rig.follower.is_limp) == (None, True)
    assert rig.rig.arm_joints.names[2] in rig.tick.waiting_for
    assert rig.arbiter.refusal(Event.RESUME) == rig.tick.waiting_for


def test_it_follows_a_policy_and_the_leader_follows_too(station, robot):
    rig = station(robot).drive()
    ticks = rig.run(3)
    state, action, leader = (
        np.array([getattr(tick, it)[0] for tick in ticks])
        for it in ("state", "action", "leader_state")
    )
    assert np.ptp(state) > 45
    assert np.abs(state[2:] - action[:-2]).max() < 2
    assert np.abs(leader - state).max() < 2


def test_a_freed_leader_moves_with_a_light_hand_and_stiffens_where_it_is_left(station, robot):
    rig = station(robot).drive().take_over()
    goal = rig.leader.body.position + np.eye(len(rig.rig.arm_joints))[0] * 20
    for pose in np.linspace(rig.leader.body.position, goal, 30):
        rig.leader.body.guide(pose)
        rig.step()
        assert rig.leader.is_free
    rig.run(0.5)
    assert rig.follower.body.position[0] == pytest.approx(goal[0], abs=1.5)
    rig.step(Event.PAUSE)
    rig.run(0.2)
    rig.leader.body.guide(None)
    rig.assert_still()
    assert not rig.leader.is_free
    assert rig.leader.body.position[0] == pytest.approx(goal[0], abs=1)


@pytest.mark.parametrize("situation", ["policy", "human"])
def test_no_exit_lets_an_arm_go(station, robot, situation):
    rig = station(robot).drive()
    if situation == "human":
        rig.take_over()
    for name, controller in rig.controllers.items():
        assert controller.hold(rig.drivers[name], rig.now_ns)
        rig.drivers[name].close()
    rig.wiring.advance(0.01)
    rig.leader.body.guide(None)
    for _ in range(200):
        rig.wiring.advance(0.01)
    assert (rig.follower.is_free, rig.leader.is_free) == (False, False)


@pytest.mark.parametrize("fault", ["loss", "corruption"])
def test_an_episode_completes_over_a_poor_wire(station, robot, fault):
    def spoil(world):
        for arm in world.arms.values():
            setattr(arm.wire, fault, 0.02)

    rig = station(robot, spoil).drive()
    ticks = rig.run(3)
    rig.take_over()
    ticks += rig.run(1)
    rig.pedal_down = False
    rig.leader.body.guide(None)
    ticks += rig.run(2)
    assert rig.step(Event.SUCCESS).last_ending.outcome is Outcome.SUCCESS
    assert {tick.fault for tick in ticks} == {""}
    assert np.ptp([tick.state[0] for tick in ticks]) > 45


@pytest.mark.parametrize("name", [FOLLOWER, LEADER])
def test_a_cut_wire_holds_both_arms_and_mending_it_replays_nothing(station, robot, name):
    rig = station(robot).drive()
    rig.world.arms[name].wire.is_cut = True
    tick = rig.until(lambda tick: tick.fault, limit_s=1)
    assert (tick.mode, tick.last_ending.outcome) == (Mode.PAUSED, Outcome.ABORTED)
    assert tick.fault.startswith(f"{name}: no ")
    rig.assert_still(0.2)
    stopped = rig.world.arms[name].body.position
    rig.world.arms[name].mend()
    assert rig.until(lambda tick: not tick.waiting_for).mode is Mode.PAUSED
    rig.assert_still()
    assert rig.world.arms[name].body.position[0] == pytest.approx(stopped[0], abs=0.3)
    rig.drive()


def test_a_short_gap_is_no_fault_and_causes_no_jump(station, robot):
    rig = station(robot).drive()
    rig.follower.wire.is_cut = True
    rig.run(0.1)
    rig.follower.mend()
    assert {tick.fault for tick in rig.run(1)} == {""}


def test_lasting_silence_names_the_motor(station, robot):
    rig = station(robot).drive()
    rig.follower.silent_joints.add(3)
    assert rig.rig.arm_joints.names[3] in rig.until(lambda tick: tick.fault, limit_s=1).fault
    rig.assert_still(0.3)


def test_a_blocked_joint_backs_off_and_reports_and_the_take_goes_on(station, robot):
    rig = station(robot, control={"tracking_error_deg": 45}).drive()
    rig.follower.body.block(0)
    tick = rig.until(lambda tick: tick.fault)
    assert tick.fault == f"{FOLLOWER}: {rig.rig.arm_joints.names[0]} is blocked or overloaded"
    assert (tick.mode, tick.take is None) == (Mode.PAUSED, False)
    rig.run(3)  # longer than a servo bears an overload
    assert not rig.drivers[FOLLOWER].straining.any()
    assert not rig.tick.waiting_for
    rig.follower.body.block(None)
    rig.step(Event.RESUME)
    rig.until(lambda tick: tick.source == "policy")


def test_a_gripper_that_holds_something_is_no_fault(station, robot):
    rig = station(robot).drive().take_over()
    rig.follower.body.block(-1)
    pose = rig.leader.body.position
    for opening in [*np.linspace(pose[-1], 60, 10), *np.linspace(60, 0, 20)]:
        rig.leader.body.guide(np.append(pose[:-1], opening))
        rig.step()
    assert {tick.fault for tick in rig.run(4)} == {""}
    assert rig.follower.target[-1] < rig.follower.body.position[-1] - 15


def test_an_arm_that_loses_power_for_a_moment_is_caught_and_does_not_leap_back(station, robot):
    rig = station(robot).drive()
    rig.follower.power_cycle()
    assert "motors were off" in rig.until(lambda tick: tick.fault, limit_s=1).fault
    rig.assert_still()
    assert not rig.follower.is_limp


def test_a_pulled_plug_asks_for_a_new_connection_which_then_works(robot, tmp_path):
    rig = sim_rig(robot=robot, control={"arm_timeout_s": 5})
    world, calibration = new_world(rig, 0), simulated_calibration(rig)
    port, devices = arm_port(tmp_path / FOLLOWER, world.arms[FOLLOWER]), Devices(rig, tmp_path)

    def first_pose(arm):
        for _ in range(20):
            port.accept(), port.take_commands(), port.send_feedback(time.monotonic())
            try:
                if (pose := arm.read(time.monotonic())) is not None:
                    return pose
            except LinkError:
                raise
            except DeviceError:
                pass
            time.sleep(0.03)
        raise AssertionError("no pose came")

    with closing(devices.arm(FOLLOWER, calibration)) as arm:
        before = first_pose(arm)
        port.unplug()
        with pytest.raises(LinkError):
            first_pose(arm)
        with pytest.raises(LinkError, match="plugged"):
            devices.arm(FOLLOWER, calibration)
    port.plug()
    with closing(devices.arm(FOLLOWER, calibration)) as arm:
        assert first_pose(arm) == pytest.approx(before)
    port.unplug()


def test_a_gripper_that_was_opened_while_the_power_was_off_stays_open(station, robot):
    rig = station(robot).drive()
    rig.follower.wire.is_cut = True
    rig.until(lambda tick: tick.fault)
    rig.follower.body.place(np.append(rig.follower.body.position[:-1], 70))
    rig.follower.power_cycle()
    rig.follower.mend()
    rig.run(1)
    assert (rig.follower.is_limp, round(rig.follower.body.position[-1])) == (False, 70)
