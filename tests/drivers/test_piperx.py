"""The codec and the model against the vendor's sources, and what is special to a PiperX."""

import socket
import time
from contextlib import closing
from math import pi

import can
import mujoco
import numpy as np
import pytest
from can.interfaces.socketcan import socketcan
from piper_sdk import C_PiperInterface_V2

from evorl.drivers.can_bus import open_link
from evorl.drivers.piperx import codec
from evorl.drivers.piperx.driver import WANTED, PiperX
from evorl.drivers.piperx.firmware import profile_of, version_in
from evorl.drivers.piperx.leader import TETHER_NM_RAD
from evorl.drivers.piperx.model import gravity_torques_nm, link_poses
from evorl.sim.direct import DirectWiring
from evorl.sim.robots import new_world, simulated_calibration
from evorl.spec.calibration import Commissioning
from evorl.spec.control import Event, Mode
from evorl.spec.embodiment import PIPERX
from evorl.spec.errors import DeviceError, LinkError
from evorl.spec.geometry import turn
from tests.drivers.arms import FOLLOWER, LEADER
from tests.rigs import sim_rig

RIG = sim_rig()
BANDS = ["1.6-3", "1.8-2", "1.8-3", "1.8-7", "1.8-8", "1.8-9", "1.9-0"]
POSES = np.random.default_rng(0).uniform(PIPERX.lower, PIPERX.upper, (20, 7))
# The d, a, alpha and theta of `piper_x` in pyAgxArm's api/constants.py, in modified DH form.
VENDOR_DH = [
    (0.123, 0, 0, pi),
    (0, 0, pi / 2, 0.135786616),
    (0, 0.28503, 0, 2.838079897),
    (0, 0.27364, 0, 0.080634211),
    (0, 0.07466, -pi / 2, pi / 2),
    (0.03526, 0, pi / 2, 0),
]


@pytest.fixture
def sdk(request):
    """The vendor's SDK, and the other end of its virtual bus."""
    channel = request.node.name
    with can.Bus(channel, interface="virtual") as bus:
        vendor = C_PiperInterface_V2(channel, judge_flag=False, can_auto_init=False)
        vendor.CreateCanBus(channel, "virtual")
        yield vendor, bus
        vendor.GetCanBus().Close()


@pytest.fixture
def world():
    return new_world(RIG, seed=0)


def frames_on(bus):
    return [(it.arbitration_id, bytes(it.data)) for it in iter(lambda: bus.recv(0), None)]


def exchange(sdk, world, seconds):
    """The vendor's frames go to the emulator, and its feedback to the vendor's parser."""
    (vendor, bus), arm = sdk, world.arms[FOLLOWER]
    for _ in range(round(seconds / 0.005)):
        for frame in frames_on(bus):
            arm.receive(*frame)
        world.advance(0.005)
        for can_id, data in arm.feedback(world.data.time):
            message = can.Message(arbitration_id=can_id, data=data, timestamp=time.time())
            vendor.ParseCANFrame(message)


def flashed(version):
    """What a Station needs for a leader that was commissioned on this firmware."""
    passed = Commissioning(firmware=version, torque_scales=[1] * 6)
    calibration = simulated_calibration(RIG).updated(LEADER, commissioning=passed)
    return lambda world: setattr(world.arms[LEADER], "firmware", version), calibration


def test_commands_equal_the_vendors(sdk):
    vendor, bus = sdk
    vendor.MotionCtrl_2(1, 1, 100, 0xAD)
    vendor.MotionCtrl_2(1, 4, 100, 0xAD)
    vendor.EnableArm(7)
    vendor.DisableArm(7)
    vendor.JointCtrl(-12345, 90000, -1, 0, 45678, -100000)
    vendor.GripperCtrl(35500, 1000, 1, 0)
    vendor.GripperCtrl(0, 0, 0, 0)
    vendor.SearchPiperFirmwareVersion()
    vendor.SearchMotorMaxAngleSpdAccLimit(3, 1)
    vendor.MasterSlaveConfig(0xFC, 0, 0, 0)
    assert frames_on(bus) == [
        codec.mode(codec.MOVE_JOINT),
        codec.mode(profile_of("1.8-2").move_mode),
        codec.switch_motors(on=True),
        codec.switch_motors(on=False),
        *codec.joint_frames(codec.JOINT_TARGETS, [-12.345, 90, -0.001, 0, 45.678, -100]),
        codec.gripper_target(35.5, 1000, enabled=True),
        codec.gripper_target(0, 0, enabled=False),
        codec.firmware_query(),
        codec.limits_query(2),
        codec.follower_role(),
    ]


def test_torque_frames_equal_the_vendors_wherever_it_has_them(sdk):
    vendor, bus = sdk
    values = np.random.default_rng(0).uniform((-3, 0, -5, -8), (3, 500, 5, 8), (300, 4)).tolist()
    for i, (position_rad, kp, kd, torque_nm) in enumerate(values):
        joint = i % 6
        vendor.JointMitCtrl(joint + 1, position_rad, 0, kp, kd, torque_nm)
        (theirs,) = frames_on(bus)
        assert profile_of("1.8-5").spring(joint, position_rad, kp, kd, torque_nm) == theirs
        gain = 4 if joint < 3 else 1
        assert profile_of("1.8-2").spring(joint, position_rad, kp, kd, gain * torque_nm) == theirs
        # It lacks the 12-bit torque field, which is the last three digits.
        ours = profile_of("1.8-9").spring(joint, position_rad, kp, kd, torque_nm)
        assert (ours[0], ours[1].hex()[:13]) == (theirs[0], theirs[1].hex()[:13])


def test_the_vendors_sdk_enables_moves_and_drops_the_emulator(sdk, world):
    vendor, arm = sdk[0], world.arms[FOLLOWER]
    world.unbox()
    exchange(sdk, world, 0.1)
    assert not vendor.EnablePiper()
    exchange(sdk, world, 0.1)
    assert vendor.EnablePiper()
    goal = [20, 60, -50, 10, -15, 30]
    vendor.MotionCtrl_2(1, 1, 50, 0)
    vendor.JointCtrl(*(1000 * it for it in goal))
    vendor.GripperCtrl(40000, 1000, 1, 0)
    vendor.SearchPiperFirmwareVersion()
    vendor.SearchMotorMaxAngleSpdAccLimit(3, 1)
    exchange(sdk, world, 1.5)
    joints = vendor.GetArmJointMsgs().joint_state
    theirs = [getattr(joints, f"joint_{i}") for i in range(1, 7)]
    theirs.append(vendor.GetArmGripperMsgs().gripper_state.grippers_angle)
    assert np.divide(theirs, 1000) == pytest.approx([*goal, 40], abs=0.3)
    assert np.divide(theirs, 1000) == pytest.approx(arm.body.position, abs=1e-3)
    assert vendor.GetPiperFirmwareVersion() == "S-V1.8-9"
    limits = vendor.GetCurrentMotorAngleLimitMaxVel().current_motor_angle_limit_max_vel
    assert (limits.motor_num, limits.min_angle_limit, limits.max_angle_limit) == (3, -1700, 0)
    height_m = world.grip_pose("right")[2, 3]
    vendor.DisableArm(7)
    exchange(sdk, world, 0.5)
    assert world.grip_pose("right")[2, 3] < height_m - 0.05


@pytest.mark.parametrize(
    ("bit", "their_flag", "words"),
    [
        (0, "voltage_too_low", "low voltage"),
        (1, "motor_overheating", "an overheated motor"),
        (2, "driver_overcurrent", "overcurrent"),
        (3, "driver_overheating", "an overheated drive"),
        (4, "collision_status", "a collision"),
        (5, "driver_error_status", "a drive error"),
        (7, "stall_status", "a stall"),
    ],
)
def test_a_motors_fault_is_the_one_that_the_vendor_reads(sdk, world, bit, their_flag, words):
    world.arms[FOLLOWER].motor_faults[1] = 1 << bit
    exchange(sdk, world, 0.05)
    assert getattr(sdk[0].GetArmLowSpdInfoMsgs().motor_2.foc_status, their_flag)
    assert codec.fault_in(dict(world.arms[FOLLOWER].feedback(99))) == f"joint_2 reports {words}"


def test_the_status_names_the_joints_that_the_vendor_does(sdk, world):
    status = bytes([1, 5, 1, 0, 0, 0, 0, 0b10100])
    sdk[0].ParseCANFrame(can.Message(arbitration_id=codec.STATUS, data=status, timestamp=1.0))
    errors = sdk[0].GetArmStatus().arm_status.err_status
    assert [i for i in range(1, 7) if getattr(errors, f"communication_status_joint_{i}")] == [3, 5]
    frames = dict(world.arms[FOLLOWER].feedback(0)) | {codec.STATUS: status}
    assert codec.fault_in(frames) == "the arm reports a lost joint link at joint_3 and joint_5"


@pytest.mark.parametrize(
    ("version", "torque_nm", "digits"),
    [
        ("1.8-9", -99, "000"),
        ("1.8-9", 0, "7ff"),
        ("1.8-9", 99, "fff"),
        ("1.8-5", 9, "ff"),
        ("1.8-5", -9, "00"),
    ],
)
def test_torque_saturates(version, torque_nm, digits):
    assert profile_of(version).spring(0, 0, 0, 0, torque_nm)[1].hex()[13:].startswith(digits)


def test_the_version_ends_before_the_date():
    assert version_in(bytes(60) + b"S-V1.8-8250101") == "1.8-8"


def test_the_flange_is_where_the_vendor_says():
    assert link_poses(np.zeros(6))[-1, :3, 3] == pytest.approx([0.0969, 0, 0.2168], abs=5e-5)
    for angles_rad in np.radians(POSES[:, :6]):
        flange = np.eye(4)
        for (d, a, alpha, theta), angle in zip(VENDOR_DH, angles_rad, strict=True):
            slide = np.eye(4)
            slide[:3, 3] = a, 0, d
            flange = flange @ turn(0, alpha) @ slide @ turn(2, theta + angle)
        assert link_poses(angles_rad)[-1] == pytest.approx(flange, abs=1e-6)


def test_gravity_torques_equal_mujocos(world):
    world.data.qvel[:] = 0
    for pose in POSES:
        world.bodies["left_follower"].place(pose)
        mujoco.mj_forward(world.model, world.data)
        assert gravity_torques_nm(np.radians(pose[:6])) == pytest.approx(
            world.data.qfrc_bias[:6], abs=1e-4
        )


def test_the_tether_outweighs_any_change_of_weight():
    poses = np.random.default_rng(0).uniform(PIPERX.lower, PIPERX.upper, (500, 7))
    for angles_rad in np.radians(poses[:, :6]):
        slopes = [gravity_torques_nm(angles_rad + it) for it in 1e-6 * np.eye(6)]
        stiffness = (
            np.diag(TETHER_NM_RAD) + (np.array(slopes) - gravity_torques_nm(angles_rad)) / 1e-6
        )
        assert np.linalg.eigvalsh(stiffness).min() > 0.5


@pytest.mark.parametrize("version", BANDS)
def test_a_leader_is_weightless_on_every_firmware(station, version):
    rig = station("piperx", *flashed(version)).drive().take_over()
    goal = rig.leader.body.position + np.array([0, -15, -20, -25, 40, 0, 0])
    for pose in [*np.linspace(rig.leader.body.position, goal, 45), *[goal] * 10]:
        rig.leader.body.guide(pose)
        rig.step()
    rig.leader.body.guide(None)
    rig.run(3)
    assert rig.leader.is_free
    assert rig.leader.body.position[:6] == pytest.approx(goal[:6], abs=3)


@pytest.mark.parametrize(("version", "taken_for"), [("1.8-2", "1.8-3"), ("1.8-8", "1.8-9")])
def test_another_firmwares_frames_would_throw_it(station, monkeypatch, version, taken_for):
    monkeypatch.setattr("evorl.drivers.piperx.leader.profile_of", lambda _: profile_of(taken_for))
    rig = station("piperx", *flashed(version))
    rig.until(lambda tick: not tick.waiting_for)
    with pytest.raises(AssertionError, match=f"{LEADER} (fell|jumped)"):
        rig.step(Event.RESUME), rig.run(3)


def test_an_outstretched_arm_is_carried_beyond_the_range_of_the_torque_field(station):
    rig = station("piperx", *flashed("1.8-5")).drive().take_over()
    outstretched = np.array([0, 140, -150, 0, 0, 0, 20.0])
    assert abs(gravity_torques_nm(np.radians(outstretched[:6]))[1]) > 11
    rig.watch.excused.add(FOLLOWER)
    for pose in [*np.linspace(rig.leader.body.position, outstretched, 90), *[outstretched] * 10]:
        rig.leader.body.guide(pose)
        rig.step()
    rig.leader.body.guide(None)
    rig.run(3)
    assert rig.leader.body.position[1] == pytest.approx(outstretched[1], abs=3)


@pytest.mark.parametrize(
    ("version", "commissioned_on", "cause"),
    [
        ("2.0-1", "2.0-1", "firmware 2.0-1 is unknown"),
        ("garbled", "1.8-9", "has not told its firmware"),
        ("1.8-8", "1.8-9", "commissioned on firmware 1.8-9, and now has 1.8-8"),
        ("1.8-9", None, "has not been commissioned"),
    ],
)
def test_a_leader_in_doubt_gets_no_torque_frame(station, version, commissioned_on, cause):
    calibration = flashed(commissioned_on or version)[1]
    if not commissioned_on:
        calibration = calibration.updated(LEADER, commissioning=None)
    rig = station("piperx", flashed(version)[0], calibration)
    for _ in range(30):
        rig.step(Event.RESUME)
    assert cause in rig.tick.waiting_for
    with pytest.raises(DeviceError, match=cause):
        rig.drivers[LEADER].float_freely()
    assert (rig.tick.mode, rig.leader.is_free) == (Mode.PAUSED, False)


@pytest.mark.parametrize(
    ("setting", "value", "cause"),
    [
        ("control_mode", 2, "teach mode"),
        ("control_mode", 6, "leader mode"),
        ("status", 7, "a collision"),
        ("is_bus_off", True, "bus-off"),
    ],
)
def test_a_fault_holds_both_arms_with_its_cause(station, setting, value, cause):
    rig = station("piperx").drive()
    setattr(rig.follower, setting, value)
    assert cause in rig.until(lambda tick: tick.fault, limit_s=1).fault
    rig.assert_still()


def test_a_free_leader_that_is_cut_off_hangs_from_its_tether(station):
    rig = station("piperx").drive().take_over()
    rig.leader.torque_gains[:] = 0.95  # a slight error, by which a bare torque would let it run
    rig.leader.wire.is_cut = True
    rig.leader.body.guide(None)
    start = rig.leader.body.position
    rig.run(4)
    assert rig.leader.is_free
    assert np.abs(rig.leader.body.position - start)[:6].max() < 3
    rig.leader.mend()
    rig.assert_still()
    assert not rig.leader.is_free


def test_a_free_leader_that_reports_a_fault_is_held_by_its_guardian(station):
    rig = station("piperx").drive().take_over()
    rig.leader.body.guide(None)
    rig.leader.status = 9
    rig.run(0.1)
    assert not rig.leader.is_free
    rig.assert_still()


def test_stored_limits_narrow_the_range(station):
    rig = station(
        "piperx", lambda world: world.arms[FOLLOWER].limits_deg.__setitem__(5, (-120, 120))
    )
    rig.run(0.5)
    assert rig.drivers[FOLLOWER].joints.ranges == PIPERX.ranges | {"joint_6": (-120, 120)}


def test_an_impossible_reading_is_refused(world):
    with closing(DirectWiring(world)) as wiring:
        arm = wiring.arm(FOLLOWER, simulated_calibration(RIG))
        world.bodies[FOLLOWER].place(np.array([0, 0, 90, 0, 0, 0, 0]))
        assert arm.read(wiring.advance(1e-4)) is None
        wiring.now_s += 0.03
        with pytest.raises(DeviceError, match=r"joint_3 reads (89|90)"):
            arm.read(wiring.advance(1e-4))


def test_frames_that_waited_out_a_freeze_are_not_taken_for_fresh(station):
    rig = station("piperx").drive()
    for _ in range(100):
        rig.wiring.advance(0.01)
    with pytest.raises(DeviceError, match="no feedback"):
        rig.drivers[FOLLOWER].read(rig.now_ns / 1e9 + 1)


class CanLikeSocket(socket.socket):
    """Stands under python-can's own SocketCAN code, and notes its CAN options."""

    def setsockopt(self, level, option, value):
        if level == socket.SOL_SOCKET:
            super().setsockopt(level, option, value)
        else:
            self.__class__.options = getattr(self, "options", {}) | {option: value}


def test_on_socketcan_our_bytes_are_python_cans_and_a_dead_bus_is_an_error(monkeypatch):
    ours, kernel = socket.socketpair(type=socket.SOCK_SEQPACKET)
    monkeypatch.setattr(socketcan, "create_socket", lambda: CanLikeSocket(fileno=ours.detach()))
    monkeypatch.setattr(socketcan, "bind_socket", lambda *_: None)
    link = open_link("can0", WANTED)
    filters = np.frombuffer(CanLikeSocket.options[socket.CAN_RAW_FILTER], "=u4").reshape(-1, 2)
    assert filters.tolist() == [[can_id, 0x7FF] for can_id in WANTED]

    def theirs(can_id, data=bytes(range(8)), **kind):
        message = can.Message(arbitration_id=can_id, data=data, **{"is_extended_id": False} | kind)
        return socketcan.build_can_frame(message)

    link.send([(codec.MODE, bytes(range(8)))])
    assert socketcan.dissect_can_frame(kernel.recv(99)) == (codec.MODE, 8, 0, bytes(range(8)))
    for frame in (
        theirs(0x2A1, b"short"),
        theirs(0x2A1, is_extended_id=True),
        theirs(0x2A5),
        theirs(0x08, is_error_frame=True),
    ):
        kernel.send(frame)
    assert list(link.receive()) == [(0x2A5, bytes(range(8)))]
    kernel.send(theirs(0x40, is_error_frame=True))
    with closing(PiperX(link, timeout_s=0.25)) as driver:
        with pytest.raises(LinkError, match="bus-off"):
            driver.read(0)
        kernel.close()
        with pytest.raises(LinkError, match="CAN receive failed"):
            driver.read(0)
        with pytest.raises(LinkError, match="CAN send failed"):
            driver.release()


def test_a_refused_target_pauses_the_rig_and_does_not_lock_the_arm_out(station):
    rig = station("piperx").drive()
    rig.follower.limits_deg[0] = -10, 30
    assert "a target beyond its limits" in rig.until(lambda tick: tick.fault).fault
    rig.until(lambda tick: not tick.waiting_for and not rig.follower.status, limit_s=1)
