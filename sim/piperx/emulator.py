"""A PiperX as the CAN bus sees it. It reads torque frames by its own table, not by the driver's."""

from functools import reduce
from operator import xor

import numpy as np

from evorl.drivers.can_bus import BUS_OFF, ERROR_FLAG, Frame
from evorl.drivers.piperx import codec
from evorl.drivers.piperx.driver import GRIP_EFFORT
from evorl.sim.emulator import ArmEmulator
from evorl.sim.piperx.body import PiperXBody
from evorl.spec.arrays import Vector
from evorl.spec.embodiment import PIPERX

FIRMWARE = "1.8-9"
SLOW_FEEDBACK_PERIOD_S = 0.025
FULL_SPEED_DEG_S = 180.0
_NO_DATA = bytes(8)
_PROTOCOL_ERROR = ERROR_FLAG | 0x08, _NO_DATA  # all that an adapter shows of a damaged frame


class PiperXEmulator(ArmEmulator):
    body: PiperXBody

    def __init__(self, body: PiperXBody) -> None:
        super().__init__(body)
        self.firmware = FIRMWARE
        self.torque_gains = np.ones(6)  # what each motor makes of the torque that it is told
        self.limits_deg = list(PIPERX.ranges.values())[:6]
        self.has_leader_role = self.is_bus_off = False
        self.control_mode = self.move_mode = self.status = self.gripper_faults = 0
        self.motor_faults = [0] * 6
        self.enabled = self._grips = False
        self._target = body.position
        self._smoothed_speed_deg_s: float | None = None
        self._smoothed_deg = self._target[:6].copy()
        self._asked_deg = self._target[:6].copy()
        self._replies: list[Frame] = []
        self._slow_feedback_due_s = 0.0
        self.power_cycle()

    @property
    def target(self) -> Vector:
        return self._target

    @property
    def is_free(self) -> bool:
        return not self.enabled or self.move_mode == self._torque_mode

    @property
    def is_limp(self) -> bool:
        return not self.enabled

    def hold(self, position: Vector) -> None:
        self.control_mode, self.move_mode, self.enabled = codec.CONTROL_CAN, codec.MOVE_JOINT, True
        self._target[:6], self._smoothed_speed_deg_s = position[:6], None
        self._servo()
        self._grip(position[6], GRIP_EFFORT)

    def power_cycle(self) -> None:
        self.control_mode = codec.CONTROL_LEADER if self.has_leader_role else codec.CONTROL_STANDBY
        self.move_mode = self.status = 0
        self.enabled, self._target[:] = False, 0
        self.body.go_limp()
        self._grip(0, 0)

    def mend(self) -> None:
        super().mend()
        self.is_bus_off, self.status, self.motor_faults = False, 0, [0] * 6
        if self.control_mode == codec.CONTROL_TEACH:
            self.control_mode = codec.CONTROL_CAN

    def receive(self, can_id: int, data: bytes) -> bool:
        """Whether the frame got onto the bus, where the sender's neighbours see it too."""
        if self.is_bus_off or self.wire.loses():
            return False
        if can_id == codec.FIRMWARE:
            text = (bytes(60) + f"S-V{self.firmware}260101".encode()).ljust(88, b"\0")
            self._replies += [(codec.FIRMWARE, text[i : i + 8]) for i in range(0, 88, 8)]
        elif can_id == codec.LIMITS_QUERY and data[1] == 1 and 1 <= data[0] <= 6:
            lower, upper = (round(10 * it) for it in self.limits_deg[data[0] - 1])
            self._replies.append(
                (codec.LIMITS, codec.JOINT_LIMITS.pack(data[0], upper, lower, 3000))
            )
        elif can_id == codec.ROLE and data[0]:
            self.has_leader_role = data[0] != 0xFC
        elif self.control_mode not in codec.DEAF_CONTROL_MODES:
            self._obey(can_id, data)
        return True

    def feedback(self, now_s: float) -> list[Frame]:
        """One cycle's frames. The real arm sends these 200 times a second."""
        *angles_deg, opening_mm = self.body.position.tolist()
        frames, self._replies = self._replies, []
        status = bytes([self.control_mode, self.status, self.move_mode]).ljust(8, b"\0")
        frames += [(codec.STATUS, status), *codec.joint_frames(codec.JOINT_POSITIONS, angles_deg)]
        bits = self.gripper_faults | codec.ENABLED_BIT * self._grips
        frames.append(
            (codec.GRIPPER_POSITION, codec.GRIPPER.pack(round(opening_mm * 1000), 0, bits))
        )
        frames += [(can_id, _NO_DATA) for can_id in codec.MOTOR_SPEEDS]
        if now_s >= self._slow_feedback_due_s:
            self._slow_feedback_due_s = now_s + SLOW_FEEDBACK_PERIOD_S - 1e-3
            for can_id, faults in zip(codec.MOTOR_STATES, self.motor_faults, strict=True):
                bits = faults | codec.ENABLED_BIT * self.enabled
                frames.append((can_id, codec.MOTOR_STATE.pack(240, 35, 30, bits, 0)))
        return self._over_the_wire(frames)

    def advance(self, duration_s: float) -> None:
        """Outside pass-through mode, the arm paces its own way to the target."""
        if self._smoothed_speed_deg_s:
            reach = self._smoothed_speed_deg_s * duration_s
            self._smoothed_deg += np.clip(self._target[:6] - self._smoothed_deg, -reach, reach)
            self._servo()

    @property
    def _torque_mode(self) -> int:
        return 6 if self.firmware >= "1.8-8" else 4

    def _over_the_wire(self, frames: list[Frame]) -> list[Frame]:
        if self.is_bus_off:
            return [(ERROR_FLAG | BUS_OFF, _NO_DATA)]
        wire = self.wire
        if not (self.silent_joints or wire.is_cut or wire.loss or wire.corruption):
            return frames
        ids = [*codec.MOTOR_STATES, codec.GRIPPER_POSITION]
        silent = {ids[joint] for joint in self.silent_joints}
        sent = [frame for frame in frames if frame[0] not in silent and not wire.loses()]
        return [_PROTOCOL_ERROR if wire.corrupts() else frame for frame in sent]

    def _obey(self, can_id: int, data: bytes) -> None:
        if can_id == codec.ENABLE:
            self.enabled = data[1] == 2
            self._servo() if self.enabled else self.body.go_limp()
        elif can_id == codec.MODE:
            self._set_mode(*data[:4])
            self._note("free", self.move_mode == self._torque_mode)
        elif can_id in codec.JOINT_TARGETS:
            first = 2 * codec.JOINT_TARGETS.index(can_id)
            self._asked_deg[first : first + 2] = np.divide(codec.JOINT_PAIR.unpack(data), 1000)
            if can_id == codec.JOINT_TARGETS[-1]:
                self._take_target()
        elif can_id == codec.GRIPPER_TARGET:
            opening, effort, code = codec.GRIPPER.unpack(data)
            self._grip(opening / 1000, effort if code & 1 else 0)
            self.gripper_faults *= not code & 2
        elif can_id in codec.MIT_TARGETS and self.enabled and self.move_mode == self._torque_mode:
            self._take_torque(codec.MIT_TARGETS.index(can_id), data)
        if can_id in (codec.JOINT_TARGETS[-1], codec.GRIPPER_TARGET) and not self.is_free:
            self._note("target", self._target.tolist())

    def _set_mode(self, control_mode: int, move_mode: int, percent: int, smoothing: int) -> None:
        if move_mode != self.move_mode:
            self.body.go_limp()  # until a setpoint of the new kind comes
        self.control_mode, self.move_mode = control_mode, move_mode
        if smoothing == codec.PASS_THROUGH:
            self._smoothed_speed_deg_s = None
        else:
            if self._smoothed_speed_deg_s is None:
                self._smoothed_deg = self.body.position[:6]
            self._smoothed_speed_deg_s = percent / 100 * FULL_SPEED_DEG_S

    def _take_target(self) -> None:
        rows = zip(self._asked_deg.tolist(), self.limits_deg, strict=True)
        is_inside = all(lower <= angle <= upper for angle, (lower, upper) in rows)
        if self.status in (0, codec.BEYOND_LIMITS):
            self.status = 0 if is_inside else codec.BEYOND_LIMITS
        if is_inside:
            self._target[:6] = self._asked_deg
            self._servo()

    def _take_torque(self, joint: int, data: bytes) -> None:
        word = int.from_bytes(data, "big")

        def field(shift: int, bits: int, low: float, high: float) -> float:
            return low + (word >> shift) % (1 << bits) * (high - low) / ((1 << bits) - 1)

        if self.firmware >= "1.8-8":
            torque_nm = field(0, 12, -16, 16)
        elif reduce(xor, data[:7]) & 0xF == data[7] & 0xF:
            torque_nm = field(4, 8, -8, 8) * (4 if self.firmware <= "1.8-2" and joint < 3 else 1)
        else:
            return
        sign = -1 if self.firmware == "1.8-8" and joint in (3, 4) else 1
        position_rad, kp, kd = (
            field(48, 16, -12.5, 12.5),
            field(24, 12, 0, 500),
            field(12, 12, -5, 5),
        )
        torque_nm *= sign * self.torque_gains[joint]
        self.body.torque(joint, sign * position_rad, kp, kd, torque_nm)

    def _grip(self, opening_mm: float, effort: int) -> None:
        self._target[6], self._grips = opening_mm, effort > 0
        self.body.grip(opening_mm, effort)

    def _servo(self) -> None:
        modes = self.control_mode, self.move_mode
        if self.enabled and modes == (codec.CONTROL_CAN, codec.MOVE_JOINT):
            self.body.servo(self._smoothed_deg if self._smoothed_speed_deg_s else self._target[:6])
