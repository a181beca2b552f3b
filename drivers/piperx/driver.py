"""One PiperX under position control. Only `release` sends a disable, and nothing a reset or a stop.

Each of those drops the arm.
"""

from collections import deque
from math import inf

import numpy as np

from evorl.drivers.arm import Arm, Connection, FoundGrip, GripperError, require_in_range
from evorl.drivers.can_bus import CanLink, Frame, open_link
from evorl.drivers.piperx import codec
from evorl.drivers.piperx.firmware import version_in
from evorl.spec.arrays import Mask, Vector
from evorl.spec.embodiment import PIPERX
from evorl.spec.errors import DeviceError

FAST_FEEDBACK = {
    codec.STATUS: "the controller",
    **dict(zip(codec.JOINT_POSITIONS, ("joints 1-2", "joints 3-4", "joints 5-6"), strict=True)),
    codec.GRIPPER_POSITION: "the gripper",
}
FEEDBACK = FAST_FEEDBACK | {it: f"joint_{i}" for i, it in enumerate(codec.MOTOR_STATES, 1)}
WANTED = (*FEEDBACK, codec.FIRMWARE, codec.LIMITS)
GAP_SHARE = 0.2  # of the timeout. Setpoints sent into a longer silence would queue up, and replay
GRIP_EFFORT = 1000
STRAIN_DEG = 5.0
RETRY_PERIOD_S = 0.05
MODE_PERIOD_S = 1.0
MAX_LIMIT_QUERIES = 30


def connect(connection: Connection) -> Arm:
    if connection.may_float:
        from evorl.drivers.piperx.leader import connect_leader

        return connect_leader(connection)
    return PiperX(open_link(connection.port, WANTED), connection.control.arm_timeout_s)


class PiperX:
    """Meets `Arm`, but cannot float."""

    def __init__(self, link: CanLink, timeout_s: float) -> None:
        self._link = link
        self._timeout_s, self._gap_s = timeout_s, GAP_SHARE * timeout_s
        self._frames: dict[int, bytes] = {}
        self._heard_s: dict[int, float] = {}
        self._now_s = self._asked_s = self._enabled_s = self._mode_sent_s = -inf
        self._move_mode: int | None = None
        self._firmware_reply = b""
        self._limits_unheard = deque(range(6))
        self._limit_queries_left = MAX_LIMIT_QUERIES
        self._position: Vector = np.zeros(len(PIPERX))
        self._target: Vector | None = None
        self._grip = FoundGrip()
        self._refuses = False
        self.firmware: str | None = None
        self.joints = PIPERX

    @property
    def is_powered(self) -> bool:
        return self._frames[codec.STATUS][0] == codec.CONTROL_CAN and all(self._motors_on())

    @property
    def is_limp(self) -> bool:
        return not any(self._motors_on())

    @property
    def has_answered(self) -> bool:
        """It has told its firmware and its limits."""
        return self.firmware is not None and not self._limits_unheard

    @property
    def standing_target(self) -> Vector:
        return self._position

    @property
    def straining(self) -> Mask:
        target = self._position if self._target is None else self._target
        is_far: Mask = np.abs(target - self._position) > STRAIN_DEG
        return is_far & ~PIPERX.is_gripper

    def read(self, now_s: float) -> Vector | None:
        if not self._heard_s:  # a new connection gets its time to be heard
            self._heard_s = dict.fromkeys(FEEDBACK, now_s)
        self._receive(now_s)
        if now_s - min(self._heard_s.values()) > self._timeout_s:
            raise DeviceError(self._silence())
        if len(self._frames) < len(FEEDBACK):
            return None
        self._ask()
        self._require_no_fault()
        if now_s - min(map(self._heard_s.__getitem__, FAST_FEEDBACK)) > self._gap_s:
            return None
        opening_mm = codec.GRIPPER.unpack(self._frames[codec.GRIPPER_POSITION])[0] / 1000
        values = [*codec.joint_angles_deg(self._frames), opening_mm]
        require_in_range(PIPERX, values, "set its zero with the vendor's tool")
        self._position = position = np.array(values)
        if fault := codec.gripper_fault_in(self._frames):
            raise GripperError(fault, position)
        return position

    def move(self, target: Vector) -> None:
        *angles_deg, opening_mm = target.tolist()
        angles_deg = codec.within_limits(angles_deg, self.joints)
        if self._needs_mode(codec.MOVE_JOINT):
            frames = codec.hold_frames(angles_deg)
        else:
            frames = codec.joint_frames(codec.JOINT_TARGETS, angles_deg)
        is_on = bool(self._frames[codec.GRIPPER_POSITION][6] & codec.ENABLED_BIT)
        if self._grip.may_command(opening_mm, is_on=is_on):
            frames.append(codec.gripper_target(opening_mm, GRIP_EFFORT, enabled=True))
        if self._now_s - self._enabled_s >= RETRY_PERIOD_S and not self.is_powered:
            self._enabled_s = self._now_s
            frames.append(codec.switch_motors(on=True))
        self._target = target
        self._link.send(frames)

    def float_freely(self) -> None:
        raise DeviceError("the arm was not connected as a leader, so it gets no torque frames")

    def release(self) -> None:
        self._target = None
        self._link.send([self._free_gripper(clears=True), codec.switch_motors(on=False)])

    def take_follower_role(self) -> None:
        """Leave the vendor's own leader mode, from the next power cycle on."""
        self._link.send([codec.follower_role()])

    def describe(self) -> list[str]:
        states = [self._frames[it] for it in codec.MOTOR_STATES if it in self._frames]
        if not states:
            return []
        volts, _, heat, _, _ = zip(*map(codec.MOTOR_STATE.unpack, states), strict=True)
        firmware = self.firmware or "unknown"
        return [f"firmware {firmware}, {min(volts) / 10:.1f} V, hottest motor {max(heat)} °C"]

    def close(self) -> None:
        self._link.close()

    def _motors_on(self) -> list[int]:
        return [self._frames[it][5] & codec.ENABLED_BIT for it in codec.MOTOR_STATES]

    def _free_gripper(self, *, clears: bool = False) -> Frame:
        return codec.gripper_target(max(self._position[6], 0), 0, enabled=False, clears=clears)

    def _require_no_fault(self) -> None:
        """A refused target is told only once, or no good one could follow it."""
        frames, status = self._frames, self._frames[codec.STATUS]
        was_told, self._refuses = self._refuses, status[1] == codec.BEYOND_LIMITS
        if was_told and self._refuses:
            frames = frames | {codec.STATUS: bytes([status[0], 0, *status[2:]])}
        if fault := codec.fault_in(frames):
            raise DeviceError(fault)

    def _receive(self, now_s: float) -> None:
        # A socket that was left to fill up has kept its oldest frames.
        are_recent = now_s - self._now_s <= self._gap_s
        self._now_s = now_s
        for can_id, data in self._link.receive():
            if can_id == codec.FIRMWARE:
                self._firmware_reply = self._firmware_reply[-16:] + data
                self.firmware = version_in(self._firmware_reply) or self.firmware
            elif can_id == codec.LIMITS:
                self._narrow_range(data)
            elif are_recent:
                self._frames[can_id], self._heard_s[can_id] = data, now_s

    def _silence(self) -> str:
        limit_s = self._now_s - self._timeout_s
        silent = [FEEDBACK[it] for it, heard_s in self._heard_s.items() if heard_s < limit_s]
        if self._heard_s[codec.STATUS] < limit_s + self._gap_s:
            return "no feedback from the arm; check its power and CAN cable"
        return f"no feedback from {silent[0]}; check its cable"

    def _ask(self) -> None:
        """One question at a time, to leave room in the adapter's short queue."""
        if self._now_s - self._asked_s >= RETRY_PERIOD_S:
            self._asked_s = self._now_s
            if self.firmware is None:
                self._link.send([codec.firmware_query()])
            elif self._limits_unheard and self._limit_queries_left:
                self._limit_queries_left -= 1
                self._link.send([codec.limits_query(self._limits_unheard[0])])
                self._limits_unheard.rotate(-1)

    def _narrow_range(self, data: bytes) -> None:
        """The arm faults on a target beyond the limits that are stored in it."""
        number, upper, lower, _ = codec.JOINT_LIMITS.unpack(data)
        if number - 1 in self._limits_unheard and lower < upper:
            self._limits_unheard.remove(number - 1)
            self._asked_s = -inf
            name, (low, high) = list(PIPERX.ranges.items())[number - 1]
            narrowed = max(low, lower / 10), min(high, upper / 10)
            self.joints = self.joints.with_ranges({name: narrowed})

    def _needs_mode(self, move_mode: int) -> bool:
        """Whether the mode must go out with this setpoint: it is new, was lost, or is due."""
        control, _, reported = self._frames[codec.STATUS][:3]
        is_set = control == codec.CONTROL_CAN and reported == self._move_mode == move_mode
        if is_set and self._now_s - self._mode_sent_s < MODE_PERIOD_S:
            return False
        self._move_mode, self._mode_sent_s = move_mode, self._now_s
        return True
