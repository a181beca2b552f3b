"""The driver and the emulator against LeRobot's own classes, and what is special to servos."""

import json
from contextlib import closing

import numpy as np
import pytest
from lerobot.robots.so_follower import SO101Follower, SO101FollowerConfig
from lerobot.teleoperators.so_leader import SO101Leader, SO101LeaderConfig

from evorl.calibration.store import Store
from evorl.drivers.so101 import bus as registers
from evorl.drivers.so101.driver import Scale
from evorl.sim.direct import DirectWiring
from evorl.sim.robots import new_world, simulated_calibration
from evorl.spec.control import Event
from evorl.spec.embodiment import SO101
from evorl.spec.errors import DeviceError
from tests.drivers.arms import FOLLOWER, LEADER
from tests.rigs import sim_rig

RIG = sim_rig(robot="so101")


@pytest.fixture
def wiring():
    with closing(DirectWiring(new_world(RIG, 0))) as wiring:
        yield wiring


@pytest.fixture
def lerobot(wiring, tmp_path, monkeypatch):
    """LeRobot's class for an arm, on a file that it has saved itself where it keeps them."""
    monkeypatch.setenv("HF_LEROBOT_CALIBRATION", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr("lerobot.robots.robot.HF_LEROBOT_CALIBRATION", tmp_path)
    monkeypatch.setattr("lerobot.teleoperators.teleoperator.HF_LEROBOT_CALIBRATION", tmp_path)
    monkeypatch.setattr("lerobot.motors.SerialMotorsBus.default_timeout", 5000)

    def build(name, drive_mode=0):
        kind, config = (
            (SO101Leader, SO101LeaderConfig)
            if name == LEADER
            else (SO101Follower, SO101FollowerConfig)
        )
        settings = config(port=str(wiring.port(name)), id="sim-so101_right")
        theirs = kind(settings)
        theirs.bus.connect()
        theirs.calibration = theirs.bus.read_calibration()
        for motor in theirs.calibration.values():
            motor.drive_mode = drive_mode
        theirs._save_calibration()
        theirs.bus.disconnect(disable_torque=False)
        return kind(settings)

    return build


def read(wiring, name=FOLLOWER, calibration=None):
    with closing(wiring.arm(name, calibration or simulated_calibration(RIG))) as arm:
        return arm.read(wiring.now_s)


@pytest.mark.parametrize(("name", "drive_mode"), [(FOLLOWER, 0), (LEADER, 0), (FOLLOWER, 1)])
def test_lerobot_reads_the_same_degrees_from_the_same_file(wiring, lerobot, name, drive_mode):
    theirs, arm = lerobot(name, drive_mode), wiring.world.arms[name]
    calibration = Store(RIG).load()
    for pose in np.random.default_rng(0).uniform(SO101.lower - 1, SO101.upper + 1, (8, 6)):
        arm.body.place(pose)
        arm.sense()
        theirs.connect(calibrate=False)
        assert theirs.is_calibrated
        seen = theirs.get_action() if name == LEADER else theirs.get_observation()
        theirs.disconnect()
        assert list(seen) == [f"{joint}.pos" for joint in SO101.names]
        assert read(wiring, name, calibration) == pytest.approx(list(seen.values()), abs=1e-9)
        assert list(seen.values())[:5] == pytest.approx(pose[:5], abs=0.15)


def test_lerobot_moves_the_emulator_by_the_steps_that_we_would_send(wiring, lerobot):
    theirs, arm = lerobot(FOLLOWER), wiring.world.arms[FOLLOWER]
    goal = np.array([-20.3, -35.1, 20.7, 60.2, 30.9, 70.4])
    theirs.connect(calibrate=False)
    theirs.send_action(
        {f"{name}.pos": value for name, value in zip(SO101.names, goal, strict=True)}
    )
    for _ in range(150):
        wiring.advance(0.01)
    assert list(theirs.get_observation().values()) == pytest.approx(goal, abs=2.5)
    ours = Scale(Store(RIG).load().arm(FOLLOWER).servos).to_steps(goal)
    assert [servo[registers.GOAL] for servo in arm.servos] == pytest.approx(ours, abs=1)
    theirs.disconnect()


def test_we_set_the_servos_up_as_lerobot_does(wiring, lerobot, station):
    theirs = lerobot(FOLLOWER)
    theirs.connect(calibrate=False)
    theirs.disconnect()

    def settings(arm):
        return [(it.table[:40], it.table[66:]) for it in arm.servos], arm.servos[0].table[41]

    assert settings(station("so101").drive().follower) == settings(wiring.world.arms[FOLLOWER])


def test_lerobot_loads_a_file_that_we_write(wiring, lerobot, tmp_path):
    path = lerobot(FOLLOWER).calibration_fpath
    their_text = path.read_text()
    path.unlink()
    Store(RIG).save(simulated_calibration(RIG))
    assert json.loads(path.read_text()) == json.loads(their_text)
    theirs = SO101Follower(SO101FollowerConfig(port=str(wiring.port(FOLLOWER)), id=path.stem))
    theirs.connect(calibrate=False)
    assert theirs.is_calibrated
    theirs.disconnect()


def test_a_goal_switches_a_servo_on_so_a_free_leader_is_sent_none(station):
    rig = station("so101").drive().take_over()
    goals = [servo[registers.GOAL] for servo in rig.leader.servos]
    rig.leader.body.guide(rig.leader.body.position + np.eye(6)[0] * 5)
    rig.run(1)
    assert [servo[registers.GOAL] for servo in rig.leader.servos] == goals
    # One that was still on its way is undone at once.
    rig.leader.hold(rig.leader.body.position)
    assert not rig.leader.is_free
    rig.step()
    assert rig.leader.is_free


def test_the_servos_cap_their_own_speed(station):
    rig = station("so101", control={"joint_speed_deg_s": 40}).drive()
    rig.watch.excused.add(FOLLOWER)
    start_deg = rig.follower.body.position[0]
    rig.drivers[FOLLOWER].move(rig.follower.body.position + np.eye(6)[0] * 80)
    for _ in range(100):
        rig.wiring.advance(0.01)
    assert 55 < rig.follower.body.position[0] - start_deg <= 60


def test_left_alone_a_blocked_servo_trips(wiring):
    arm = wiring.world.arms[FOLLOWER]
    arm.body.block(0)
    arm.hold(arm.body.position + np.eye(6)[0] * 20)
    for _ in range(250):
        wiring.advance(0.01)
    assert arm.servos[0][registers.STATUS] == registers.OVERLOAD_BIT
    assert abs(arm.servos[0][registers.LOAD]) == 200


@pytest.mark.parametrize(
    ("register", "value", "cause"),
    [
        (registers.MODEL, 2825, "elbow_flex is model 2825"),
        (registers.FIRMWARE_MINOR, 9, r"mixed firmware \(3.10 and 3.9\)"),
        (registers.DECIVOLTS, 41, "elbow_flex gets 4.1 V.*power supply"),
        (registers.MAX_DECIVOLTS, 80, "elbow_flex gets 12.0 V, and takes 4.5 to 8.0 V"),
        (registers.HOMING_OFFSET, 7, "elbow_flex holds another calibration"),
        (registers.OPERATING_MODE, 1, "not in position mode"),
        (registers.STATUS, 4, "elbow_flex reports overheating"),
        (registers.POSITION, 4096 + 2000, "elbow_flex reads 35.*out of its range"),
        (registers.POSITION, -40, "elbow_flex reads -18.*out of its range"),
    ],
)
def test_an_unfit_arm_is_refused_with_the_cause(wiring, register, value, cause):
    wiring.world.arms[FOLLOWER].servos[2][register] = value
    with pytest.raises(DeviceError, match=cause):
        read(wiring)


def test_swapped_ports_are_noticed(wiring):
    calibration = simulated_calibration(RIG)
    swapped = calibration.updated(FOLLOWER, servos=calibration.arm(LEADER).servos)
    with pytest.raises(DeviceError, match="ports are not swapped"):
        read(wiring, FOLLOWER, swapped)


def test_one_wild_reading_is_not_believed_and_the_seam_is_a_fault(wiring):
    emulator = wiring.world.arms[LEADER]
    roll = emulator.servos[4]
    with closing(wiring.arm(LEADER, simulated_calibration(RIG))) as arm:

        def after(steps):
            roll[registers.POSITION] = steps
            position = arm.read(wiring.now_s)
            return position if position is None else round(position[4])

        assert [after(it) for it in (2047, 3000, 2047, 4090, 4090, 3)] == [
            0,
            None,
            0,
            None,
            180,
            None,
        ]
        with pytest.raises(DeviceError, match="wrist_roll was turned past the end"):
            after(3)


def test_a_servo_that_has_tripped_is_backed_off_and_recovers(station):
    rig = station("so101").drive()
    rig.step(Event.PAUSE)
    rig.run(0.5)
    rig.follower.servos[0][registers.STATUS] = registers.OVERLOAD_BIT
    rig.follower.body.guide(rig.follower.body.position + np.eye(6)[0] * 5)
    rig.run(1.5)
    assert not rig.follower.servos[0][registers.STATUS]
    assert not rig.tick.waiting_for


def test_a_flickering_fault_does_not_let_the_arm_sink_by_its_sag(station):
    rig = station("so101").drive()
    rig.step(Event.PAUSE)
    rig.run(1)
    before = rig.follower.body.position
    for status in [1, 0, 0, 0, 0] * 20:
        rig.follower.servos[1][registers.STATUS] = status
        rig.step()
    assert rig.follower.body.position == pytest.approx(before, abs=0.5)


@pytest.mark.parametrize("ending", [Event.SUCCESS, None])
def test_a_leader_with_no_hand_on_it_does_not_go_slack_when_a_take_ends(station, ending):
    rig = station("so101", control={"episode_limit_s": 2}).drive()
    rig.step(ending) if ending else rig.until(lambda tick: not tick.take)
    rig.assert_still()
    assert (rig.tick.mode, rig.tick.fault, rig.leader.is_free) == ("paused", "", False)
    held = station("so101").drive().take_over()
    assert held.step(Event.SUCCESS).mode == "human"
