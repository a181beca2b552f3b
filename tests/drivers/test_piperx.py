"""The codec and the model against independent sources, and the driver against the emulator."""

import socket

import can
import mujoco
import numpy as np
import pytest
from piper_sdk import C_PiperInterface_V2

from evorl.drivers.can_bus import UnixCanBus
from evorl.drivers.piperx import codec
from evorl.drivers.piperx.driver import PiperX
from evorl.drivers.piperx.model import gravity_torques_nm, link_poses
from evorl.sim.wiring import DirectBus
from evorl.sim.world import World
from evorl.spec.embodiment import PIPERX
from evorl.spec.errors import DeviceError
from tests.rigs import sim_rig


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
    return World(sim_rig(), seed=0)


def frames_on(bus):
    return [(it.arbitration_id, bytes(it.data)) for it in iter(lambda: bus.recv(0), None)]


def test_commands_equal_the_vendors(sdk):
    vendor, bus = sdk
    vendor.MotionCtrl_2(1, 1, 100, 0xAD)
    vendor.MotionCtrl_2(1, 1, 10, 0)
    vendor.EnableArm(7)
    vendor.JointCtrl(-12345, 90000, -1, 0, 45678, -100000)
    vendor.GripperCtrl(35500, 1000, 1, 0)
    vendor.SearchPiperFirmwareVersion()
    assert frames_on(bus) == [
        codec.STREAMING,
        codec.CREEPING,
        codec.enable_all(),
        *codec.joint_frames(codec.JOINT_TARGETS, [-12.345, 90, -0.001, 0, 45.678, -100]),
        codec.gripper_target(35.5, 1000, enabled=True),
        codec.firmware_query(),
    ]


def test_a_torque_frame_equals_the_vendors_up_to_the_torque_field_that_it_lacks(sdk):
    vendor, bus = sdk
    vendor.JointMitCtrl(3, -1.25, 0, 10, 0.8, 0)
    ((their_id, theirs),), (our_id, ours) = frames_on(bus), codec.mit_target(2, -1.25, 10, 0.8, 0)
    assert (our_id, ours.hex()[:13]) == (their_id, theirs.hex()[:13])


def test_the_vendor_reads_the_emulators_feedback(sdk, world):
    vendor, _ = sdk
    for can_id, data in world.arms["left_follower"].feedback(0):
        vendor.ParseCANFrame(can.Message(arbitration_id=can_id, data=data, timestamp=1.0))
    joints = vendor.GetArmJointMsgs().joint_state
    theirs = [getattr(joints, f"joint_{i}") for i in range(1, 7)]
    theirs.append(vendor.GetArmGripperMsgs().gripper_state.grippers_angle)
    assert np.divide(theirs, 1000) == pytest.approx(
        world.bodies["left_follower"].position, abs=1e-3
    )
    assert all(vendor.GetArmEnableStatus())


@pytest.mark.parametrize(
    ("torque_nm", "code"), [(-99, "000"), (0, "7ff"), (16, "fff"), (99, "fff")]
)
def test_torque_saturates(torque_nm, code):
    assert codec.mit_target(0, 0, 0, 0, torque_nm)[1].hex()[-3:] == code


def test_the_flange_at_zero_is_where_the_vendor_says():
    assert link_poses(np.zeros(6))[-1, :3, 3] == pytest.approx([0.0969, 0, 0.2168], abs=3e-4)


def test_gravity_torques_equal_mujocos(world):
    world.data.qvel[:] = 0
    for pose in np.random.default_rng(0).uniform(PIPERX.lower, PIPERX.upper, (20, 7)):
        world.bodies["left_follower"].place(pose)
        mujoco.mj_forward(world.model, world.data)
        assert gravity_torques_nm(np.radians(pose[:6])) == pytest.approx(
            world.data.qfrc_bias[:6], abs=1e-4
        )


def bring_up(world, name):
    """The driver, after up to a second of trying to read."""
    bus = DirectBus(world.arms[name])
    driver = PiperX(bus, is_leader=name.endswith("leader"), timeout_s=0.25)
    with bus:
        for now_s in np.arange(0, 1, 0.01):
            bus.send_feedback(now_s)
            try:
                return driver.read(now_s)
            except DeviceError as error:
                problem = error
    raise problem


def test_a_switched_off_arm_is_enabled_where_it_stands(world):
    arm = world.arms["left_follower"]
    arm.enabled, arm.control_mode, arm.target[:6] = False, codec.CONTROL_STANDBY, 0
    position = bring_up(world, "left_follower")
    assert arm.enabled
    assert arm.target[:6] == pytest.approx(position[:6])


def test_the_emulated_arm_falls_if_disabled(world):
    before = world.grip_pose("left")[2, 3]
    world.arms["left_follower"].receive(codec.ENABLE, bytes([7, 1, 0, 0, 0, 0, 0, 0]))
    world.advance(0.5)
    assert world.grip_pose("left")[2, 3] < before - 0.05


@pytest.mark.parametrize(
    ("setting", "value", "cause"),
    [
        ("control_mode", 2, "teach mode"),
        ("status", 7, "a collision"),
        ("firmware", "S-V1.8-8", "needs firmware 1.8-9 or later, and this has 1.8-8"),
        ("firmware", "unknown", "has not told its firmware"),
    ],
)
def test_an_unfit_arm_is_refused_with_the_cause(world, setting, value, cause):
    setattr(world.arms["left_leader"], setting, value)
    with pytest.raises(DeviceError, match=cause):
        bring_up(world, "left_leader")


def test_an_impossible_reading_is_refused(world):
    world.bodies["left_follower"].place(np.array([0, 0, 90, 0, 0, 0, 0]))
    with pytest.raises(DeviceError, match="joint_3 reads 90"):
        bring_up(world, "left_follower")


def test_a_dead_bus_is_an_error_both_ways():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with UnixCanBus(ours) as bus:
        driver = PiperX(bus, is_leader=False, timeout_s=0.25)
        with pytest.raises(DeviceError, match="no feedback"):
            driver.read(0)
        theirs.close()
        with pytest.raises(DeviceError, match="CAN receive failed"):
            driver.read(0)
        with pytest.raises(DeviceError, match="CAN send failed"):
            driver.move(np.zeros(7))
