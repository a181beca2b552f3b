"""PiperX CAN frames: classic CAN, eight big-endian bytes."""

import re
import struct
from collections.abc import Sequence

Frame = tuple[int, bytes]

# To the arm.
MODE = 0x151
JOINT_TARGETS = (0x155, 0x156, 0x157)
GRIPPER_TARGET = 0x159
MIT_TARGETS = tuple(range(0x15A, 0x160))
ENABLE = 0x471
# From the arm.
STATUS = 0x2A1
JOINT_POSITIONS = (0x2A5, 0x2A6, 0x2A7)
GRIPPER_POSITION = 0x2A8
MOTOR_SPEEDS = tuple(range(0x251, 0x257))
MOTOR_STATES = tuple(range(0x261, 0x267))
# Both ways.
FIRMWARE = 0x4AF

CONTROL_STANDBY, CONTROL_CAN = 0, 1
DEAF_CONTROL_MODES = {2: "teach", 6: "leader"}
MOVE_JOINT, MOVE_MIT = 1, 6
SMOOTHED, PASS_THROUGH = 0, 0xAD
# Control mode, move mode, speed in percent, and who does the smoothing.
STREAMING = MODE, bytes([CONTROL_CAN, MOVE_JOINT, 100, PASS_THROUGH, 0, 0, 0, 0])
CREEPING = MODE, bytes([CONTROL_CAN, MOVE_JOINT, 10, SMOOTHED, 0, 0, 0, 0])
TORQUE = MODE, bytes([CONTROL_CAN, MOVE_MIT, 100, PASS_THROUGH, 0, 0, 0, 0])
MOTOR_ENABLED_BIT = 0x40
STATUS_FAULTS = {
    1: "an emergency stop",
    4: "a target beyond its limits",
    5: "a lost joint link",
    7: "a collision",
    9: "a joint error",
    14: "overheating",
    15: "overheating",
}

JOINT_PAIR = struct.Struct(">ii")  # 0.001°
GRIPPER = struct.Struct(">iHBx")  # 0.001 mm, effort, code or status

# Older firmware packs or signs torque differently, so it gets no torque frames.
MIT_FIRMWARE = (1, 8, 9)
# Bits, minimum and maximum of position (rad), speed (rad/s), kp, kd and torque (N·m).
MIT_FIELDS = ((16, -12.5, 12.5), (12, -45, 45), (12, 0, 500), (12, -5, 5), (12, -16, 16))


def enable_all() -> Frame:
    return ENABLE, bytes([7, 2, 0, 0, 0, 0, 0, 0])


def firmware_query() -> Frame:
    return FIRMWARE, bytes([1, 0, 0, 0, 0, 0, 0, 0])


def joint_frames(ids: Sequence[int], angles_deg: Sequence[float]) -> list[Frame]:
    codes = [round(angle * 1000) for angle in angles_deg]
    return [(can_id, JOINT_PAIR.pack(*codes[2 * i : 2 * i + 2])) for i, can_id in enumerate(ids)]


def gripper_target(opening_mm: float, effort: int, *, enabled: bool) -> Frame:
    return GRIPPER_TARGET, GRIPPER.pack(round(opening_mm * 1000), effort, int(enabled))


def mit_target(joint: int, position_rad: float, kp: float, kd: float, torque_nm: float) -> Frame:
    """Values saturate: a code that wrapped round would reverse the torque."""
    word = 0
    values = (position_rad, 0.0, kp, kd, torque_nm)
    for value, (bits, low, high) in zip(values, MIT_FIELDS, strict=True):
        code = int((min(max(value, low), high) - low) * (2**bits - 1) / (high - low))
        word = word << bits | code
    return MIT_TARGETS[joint], word.to_bytes(8, "big")


def firmware_version(reply: bytes) -> tuple[int, ...] | None:
    # A date follows the version with no separator, so the patch level is one digit.
    match = re.search(rb"S-V(\d)\.(\d)-(\d)", reply)
    return tuple(int(part) for part in match.groups()) if match else None
