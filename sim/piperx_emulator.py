"""A PiperX as the CAN bus sees it. Like the real one, it keeps its last setpoint for ever."""

import numpy as np

from evorl.drivers.piperx import codec
from evorl.drivers.piperx.driver import GRIP_EFFORT
from evorl.sim.body import ArmBody

SLOW_FEEDBACK_PERIOD_S = 0.025
FULL_SPEED_DEG_S = 180.0
_NO_DATA = bytes(8)


class PiperXEmulator:
    """Starts as an earlier run leaves an arm: enabled, and holding its pose."""

    def __init__(self, body: ArmBody) -> None:
        self._body = body
        self.firmware = "S-V1.8-9"
        self.control_mode = codec.CONTROL_CAN
        self.status = 0
        self.enabled = True
        self.move_mode = codec.MOVE_JOINT
        self.target = body.position
        self._smoothed_speed_deg_s: float | None = None
        self._smoothed_deg = self.target[:6].copy()
        self._replies: list[codec.Frame] = []
        self._slow_feedback_due_s = 0.0
        body.servo(self.target[:6])
        self.grip(self.target[6], GRIP_EFFORT)

    def grip(self, opening_mm: float, effort: int) -> None:
        self.target[6] = opening_mm
        self._body.grip(opening_mm, effort)

    def receive(self, can_id: int, data: bytes) -> None:
        if can_id == codec.FIRMWARE:
            text = (bytes(60) + f"{self.firmware}260101".encode()).ljust(88, b"\0")
            self._replies += [(codec.FIRMWARE, text[i : i + 8]) for i in range(0, 88, 8)]
        elif self.control_mode in codec.DEAF_CONTROL_MODES:
            return
        elif can_id == codec.ENABLE:
            self.enabled = data[1] == 2
            self._servo() if self.enabled else self._body.go_limp()
        elif can_id == codec.MODE:
            if data[1] != self.move_mode:
                self._body.go_limp()  # until a setpoint of the new kind comes
            self.control_mode, self.move_mode, percent, smoothing = data[:4]
            smoothed = smoothing == codec.SMOOTHED
            self._smoothed_speed_deg_s = percent / 100 * FULL_SPEED_DEG_S if smoothed else None
            self._smoothed_deg = self._body.position[:6]
        elif can_id in codec.JOINT_TARGETS:
            first = 2 * codec.JOINT_TARGETS.index(can_id)
            self.target[first : first + 2] = np.divide(codec.JOINT_PAIR.unpack(data), 1000)
            if can_id == codec.JOINT_TARGETS[-1]:
                self._servo()
        elif can_id == codec.GRIPPER_TARGET:
            opening, effort, code = codec.GRIPPER.unpack(data)
            self.grip(opening / 1000, effort if code & 1 else 0)
        elif can_id in codec.MIT_TARGETS and self.enabled and self.move_mode == codec.MOVE_MIT:
            position_rad, _, kp, kd, torque_nm = _decode_mit(data)
            self._body.torque(codec.MIT_TARGETS.index(can_id), position_rad, kp, kd, torque_nm)

    def feedback(self, now_s: float) -> list[codec.Frame]:
        """One cycle's frames. The real arm sends these 200 times a second."""
        *angles_deg, opening_mm = self._body.position.tolist()
        frames, self._replies = self._replies, []
        status = bytes([self.control_mode, self.status, self.move_mode]).ljust(8, b"\0")
        frames += [(codec.STATUS, status), *codec.joint_frames(codec.JOINT_POSITIONS, angles_deg)]
        frames.append(
            (codec.GRIPPER_POSITION, codec.GRIPPER.pack(round(opening_mm * 1000), 0, 0x40))
        )
        frames += [(can_id, _NO_DATA) for can_id in codec.MOTOR_SPEEDS]
        if now_s >= self._slow_feedback_due_s:
            self._slow_feedback_due_s = now_s + SLOW_FEEDBACK_PERIOD_S
            # 24.0 V, 35 °C in the drive and 30 °C in the motor.
            state = bytes([0, 240, 0, 35, 30, codec.MOTOR_ENABLED_BIT * self.enabled, 0, 0])
            frames += [(can_id, state) for can_id in codec.MOTOR_STATES]
        return frames

    def advance(self, duration_s: float) -> None:
        """Outside pass-through mode, the arm paces its own way to the target."""
        if self._smoothed_speed_deg_s:
            reach = self._smoothed_speed_deg_s * duration_s
            self._smoothed_deg += np.clip(self.target[:6] - self._smoothed_deg, -reach, reach)
            self._servo()

    def _servo(self) -> None:
        modes = self.control_mode, self.move_mode
        if self.enabled and modes == (codec.CONTROL_CAN, codec.MOVE_JOINT):
            self._body.servo(self._smoothed_deg if self._smoothed_speed_deg_s else self.target[:6])


def _decode_mit(data: bytes) -> list[float]:
    word, shift, values = int.from_bytes(data, "big"), 64, []
    for bits, low, high in codec.MIT_FIELDS:
        shift -= bits
        values.append(low + (word >> shift & 2**bits - 1) * (high - low) / (2**bits - 1))
    return values
