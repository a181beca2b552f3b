"""One PiperX arm. It is never sent a disable, a reset or a stop: each of those drops it."""

from collections.abc import Iterable
from math import inf

import can
import numpy as np

from evorl.drivers.piperx import codec
from evorl.drivers.piperx.model import gravity_torques_nm
from evorl.spec.arrays import Vector
from evorl.spec.embodiment import PIPERX
from evorl.spec.errors import DeviceError

FEEDBACK = (codec.STATUS, *codec.JOINT_POSITIONS, codec.GRIPPER_POSITION, *codec.MOTOR_STATES)
RANGE_MARGIN = 10  # degrees or mm past a limit that still make a believable reading
GRIP_EFFORT = 1000
GRIP_DEADBAND_MM = 1
RETRY_PERIOD_S = 0.05
MODE_PERIOD_S = 1.0
FREE_DAMPING = 0.05
SOFT_LIMIT_STIFFNESS = 10.0


class PiperX:
    """Meets `Arm`. A leader is the same arm, which must also accept torque frames."""

    def __init__(self, bus: can.BusABC, *, is_leader: bool, timeout_s: float) -> None:
        self._bus = bus
        self._is_leader = is_leader
        self._timeout_s = timeout_s
        self._frames: dict[int, bytes] = {}
        self._heard_s = dict.fromkeys(FEEDBACK, -inf)
        self._firmware_reply = b""
        self._firmware: tuple[int, ...] | None = None
        self._now_s = 0.0
        self._retried_s = self._mode_sent_s = -inf
        self._mode: codec.Frame | None = None
        self._position = np.zeros(len(PIPERX))
        self._found_opening_mm: float | None = None
        self._gripper_is_ours = False

    def read(self, now_s: float) -> Vector:
        self._now_s = now_s
        self._receive()
        if now_s - min(self._heard_s.values()) > self._timeout_s:
            raise DeviceError("no feedback from the arm; check its power and CAN cable")
        control_mode, status = self._frames[codec.STATUS][:2]
        if control_mode in codec.DEAF_CONTROL_MODES:
            name = codec.DEAF_CONTROL_MODES[control_mode]
            raise DeviceError(f"the arm is in {name} mode and ignores commands")
        if status:
            raise DeviceError(
                f"the arm reports {codec.STATUS_FAULTS.get(status, f'fault {status}')}"
            )
        self._position = self._decode_position()
        if self._is_leader:
            self._require_torque_firmware()
        enabled = all(self._frames[i][5] & codec.MOTOR_ENABLED_BIT for i in codec.MOTOR_STATES)
        if control_mode != codec.CONTROL_CAN or not enabled:
            self._enable_in_place()
            raise DeviceError("the arm's motors are not enabled yet")
        return self._position

    def move(self, target: Vector) -> None:
        *angles_deg, opening_mm = target.tolist()
        frames = codec.joint_frames(codec.JOINT_TARGETS, angles_deg)
        # A gripper found holding a part would go slack if told its measured opening.
        if self._found_opening_mm is None:
            self._found_opening_mm = opening_mm
        self._gripper_is_ours |= abs(opening_mm - self._found_opening_mm) > GRIP_DEADBAND_MM
        if self._gripper_is_ours:
            frames.append(codec.gripper_target(opening_mm, GRIP_EFFORT, enabled=True))
        self._send_in_mode(codec.STREAMING, frames)

    def creep_to(self, target: Vector) -> None:
        angles_deg = target[:6].tolist()
        self._send_in_mode(codec.CREEPING, codec.joint_frames(codec.JOINT_TARGETS, angles_deg))

    def float_freely(self) -> None:
        self._require_torque_firmware()
        angles_rad = np.radians(self._position[:6])
        inside_rad = np.radians(np.clip(self._position, PIPERX.lower, PIPERX.upper)[:6])
        # Torque mode has no joint limits, so a spring stands in for them.
        stiffness = np.where(inside_rad == angles_rad, 0.0, SOFT_LIMIT_STIFFNESS)
        torques_nm = gravity_torques_nm(angles_rad)
        rows = zip(inside_rad.tolist(), stiffness.tolist(), torques_nm.tolist(), strict=True)
        frames = [
            codec.mit_target(joint, position_rad, kp, FREE_DAMPING, torque_nm)
            for joint, (position_rad, kp, torque_nm) in enumerate(rows)
        ]
        frames.append(codec.gripper_target(self._position[6], 0, enabled=False))
        self._gripper_is_ours = True
        self._send_in_mode(codec.TORQUE, frames)

    def close(self) -> None:
        self._bus.shutdown()

    def _receive(self) -> None:
        try:
            while (message := self._bus.recv(0)) is not None:
                can_id = message.arbitration_id
                if can_id in self._heard_s and message.dlc == 8:
                    self._frames[can_id] = bytes(message.data)
                    self._heard_s[can_id] = self._now_s
                elif can_id == codec.FIRMWARE and self._firmware is None:
                    self._firmware_reply = self._firmware_reply[-16:] + message.data
                    self._firmware = codec.firmware_version(self._firmware_reply)
        except can.CanError as error:
            raise DeviceError(f"CAN receive failed: {error}") from error

    def _decode_position(self) -> Vector:
        codes = [c for i in codec.JOINT_POSITIONS for c in codec.JOINT_PAIR.unpack(self._frames[i])]
        codes.append(codec.GRIPPER.unpack(self._frames[codec.GRIPPER_POSITION])[0])
        position: Vector = np.array(codes) / 1000
        excess = np.maximum(PIPERX.lower - position, position - PIPERX.upper)
        if excess[worst := int(excess.argmax())] > RANGE_MARGIN:
            raise DeviceError(
                f"{PIPERX.names[worst]} reads {position[worst]:.1f}, out of its range"
            )
        return position

    def _require_torque_firmware(self) -> None:
        if self._firmware is None:
            if self._may_retry():
                self._send([codec.firmware_query()])
            raise DeviceError("the arm has not told its firmware version")
        if self._firmware < codec.MIT_FIRMWARE:
            found, needed = ("{}.{}-{}".format(*v) for v in (self._firmware, codec.MIT_FIRMWARE))
            raise DeviceError(f"a leader needs firmware {needed} or later, and this has {found}")

    def _enable_in_place(self) -> None:
        if self._may_retry():
            self._mode = None
            here = codec.joint_frames(codec.JOINT_TARGETS, self._position[:6].tolist())
            self._send_in_mode(codec.STREAMING, [*here, codec.enable_all()])

    def _may_retry(self) -> bool:
        due = self._now_s - self._retried_s >= RETRY_PERIOD_S
        if due:
            self._retried_s = self._now_s
        return due

    def _send_in_mode(self, mode: codec.Frame, frames: list[codec.Frame]) -> None:
        """A mode change with no setpoint behind it leaves the arm limp, so they go together."""
        status = self._frames.get(codec.STATUS)
        was_lost = status is None or status[2] != mode[1][1]
        if was_lost or mode != self._mode or self._now_s - self._mode_sent_s > MODE_PERIOD_S:
            self._send([mode])
            self._mode, self._mode_sent_s = mode, self._now_s
        self._send(frames)

    def _send(self, frames: Iterable[codec.Frame]) -> None:
        try:
            for can_id, data in frames:
                self._bus.send(can.Message(arbitration_id=can_id, data=data, is_extended_id=False))
        except can.CanError as error:
            raise DeviceError(f"CAN send failed: {error}") from error
