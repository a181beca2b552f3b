"""PiperX CAN frames: classic CAN, eight big-endian bytes."""

import struct
from collections.abc import Sequence

from evorl.drivers.can_bus import Frame
from evorl.spec.embodiment import Joints

# To the arm.
MODE = 0x151
JOINT_TARGETS = (0x155, 0x156, 0x157)
GRIPPER_TARGET = 0x159
MIT_TARGETS = tuple(range(0x15A, 0x160))
ROLE = 0x470
ENABLE = 0x471
LIMITS_QUERY = 0x472
# From the arm.
STATUS = 0x2A1
JOINT_POSITIONS = (0x2A5, 0x2A6, 0x2A7)
GRIPPER_POSITION = 0x2A8
MOTOR_SPEEDS = tuple(range(0x251, 0x257))
MOTOR_STATES = tuple(range(0x261, 0x267))
LIMITS = 0x473
# Both ways.
FIRMWARE = 0x4AF

CONTROL_STANDBY, CONTROL_CAN, CONTROL_TEACH, CONTROL_LEADER = 0, 1, 2, 6
MOVE_JOINT = 1
MIT_MOVE_MODES = (4, 6)
PASS_THROUGH = 0xAD  # the arm smooths nothing. Before firmware 1.8-5 only a reset ends this
ENABLED_BIT = 0x40
BEYOND_LIMITS = 4  # a status that the next good target clears
MAX_NUDGE_DEG = 4.0

JOINT_PAIR = struct.Struct(">ii")  # 0.001°
GRIPPER = struct.Struct(">iHBx")  # 0.001 mm, effort, code or status
MOTOR_STATE = struct.Struct(">HhbBH")  # 0.1 V, °C in the drive and the motor, status, 0.001 A
JOINT_LIMITS = struct.Struct(">BhhHx")  # joint, upper and lower in 0.1°, 0.001 rad/s

DEAF_CONTROL_MODES = {
    CONTROL_TEACH: "the arm is in teach mode and ignores commands; "
    "lay it at rest, and switch it off and on",
    CONTROL_LEADER: "the arm is in the vendor's leader mode and ignores commands; "
    "`evorl setup` changes that",
}
STATUS_FAULTS = {
    1: "an emergency stop",
    2: "a pose with no solution",
    3: "a singularity",
    BEYOND_LIMITS: "a target beyond its limits",
    5: "a lost joint link",
    6: "a brake that has not opened",
    7: "a collision",
    8: "overspeed while teaching",
    9: "a joint error",
    11: "that it is recording a lesson",
    12: "that it is playing a lesson",
    13: "a paused lesson",
    14: "an overheated controller",
    15: "an overheated brake resistor",
}
_DRIVE_FAULTS = ("low voltage", "an overheated motor", "overcurrent", "an overheated drive")
# By bit, from the lowest.
MOTOR_FAULTS = (*_DRIVE_FAULTS, "a collision", "a drive error", "", "a stall")
GRIPPER_FAULTS = (*_DRIVE_FAULTS, "a sensor error", "a drive error")


def _frame(can_id: int, *data: int) -> Frame:
    return can_id, bytes(data).ljust(8, b"\0")


def mode(move_mode: int) -> Frame:
    return _frame(MODE, CONTROL_CAN, move_mode, 100, PASS_THROUGH)


def switch_motors(*, on: bool) -> Frame:
    return _frame(ENABLE, 7, 2 if on else 1)


def follower_role() -> Frame:
    return _frame(ROLE, 0xFC)


def firmware_query() -> Frame:
    return _frame(FIRMWARE, 1)


def limits_query(joint: int) -> Frame:
    return _frame(LIMITS_QUERY, joint + 1, 1)


def joint_frames(ids: Sequence[int], angles_deg: Sequence[float]) -> list[Frame]:
    codes = [round(angle * 1000) for angle in angles_deg]
    return [(can_id, JOINT_PAIR.pack(*codes[2 * i : 2 * i + 2])) for i, can_id in enumerate(ids)]


def hold_frames(angles_deg: Sequence[float]) -> list[Frame]:
    """A change to position control.

    The targets go before the change, so that no old one is obeyed, and after it, since a change
    with no setpoint behind it leaves the arm limp.
    """
    targets = joint_frames(JOINT_TARGETS, angles_deg)
    return [*targets, mode(MOVE_JOINT), *targets]


def joint_angles_deg(frames: dict[int, bytes]) -> list[float]:
    return [code / 1000 for i in JOINT_POSITIONS for code in JOINT_PAIR.unpack(frames[i])]


def gripper_target(opening_mm: float, effort: int, *, enabled: bool, clears: bool = False) -> Frame:
    return GRIPPER_TARGET, GRIPPER.pack(round(opening_mm * 1000), effort, enabled + 2 * clears)


def within_limits(angles_deg: Sequence[float], joints: Joints) -> list[float]:
    """The arm refuses a target past a limit, and at rest it lies a little past two of them.

    An angle that is far out stays, since a refusal is better than a leap.
    """
    return [
        min(max(angle, joint.lower), joint.upper)
        if joint.lower - MAX_NUDGE_DEG <= angle <= joint.upper + MAX_NUDGE_DEG
        else angle
        for angle, joint in zip(angles_deg, joints, strict=False)
    ]


def fault_in(frames: dict[int, bytes]) -> str:
    """What the arm's newest feedback says is wrong, or nothing."""
    status = frames[STATUS]
    if status[0] in DEAF_CONTROL_MODES:
        return DEAF_CONTROL_MODES[status[0]]
    for joint, can_id in enumerate(MOTOR_STATES, 1):
        if bits := frames[can_id][5] & ~ENABLED_BIT:
            return f"joint_{joint} reports {_named(bits, MOTOR_FAULTS)}"
    if status[1] or status[7]:
        # Byte 6 marks the joints that are past a limit, and byte 7 those that do not answer.
        joints = _named(status[6] | status[7], [f"joint_{joint}" for joint in range(1, 7)])
        cause = STATUS_FAULTS.get(status[1] or 5, f"fault {status[1]}")
        return f"the arm reports {cause}{joints and f' at {joints}'}"
    return ""


def gripper_fault_in(frames: dict[int, bytes]) -> str:
    if bits := frames[GRIPPER_POSITION][6] & 0x3F:
        return f"the gripper reports {_named(bits, GRIPPER_FAULTS)}; `evorl park` clears that"
    return ""


def _named(bits: int, names: Sequence[str]) -> str:
    return " and ".join(name for bit, name in enumerate(names) if bits >> bit & 1)
