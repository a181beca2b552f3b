"""One SO-101 arm, follower or leader, in LeRobot's units: degrees, and 0 to 100 for the gripper."""

import struct
from collections.abc import Iterable
from contextlib import suppress
from math import inf
from pathlib import Path

import numpy as np

from evorl.drivers.arm import (
    SPEED_HEADROOM,
    Arm,
    Connection,
    FoundGrip,
    GripperError,
    require_in_range,
)
from evorl.drivers.so101 import bus as registers
from evorl.drivers.so101.bus import IDS, NAMES, STEPS, NoReplyError, Register, ServoBus
from evorl.spec.arrays import Mask, Vector
from evorl.spec.calibration import Servos
from evorl.spec.embodiment import EMBODIMENTS, SO101
from evorl.spec.errors import DeviceError, LinkError
from evorl.spec.rig import Control

DEG_PER_STEP = 360 / (STEPS - 1)
REPLY_TIMEOUT_SHARE = 0.1  # of the arm's timeout
STRAIN_LOAD = 700  # a servo goes weak by itself after 2 s above 800
DOUBTFUL_STEPS = 300  # so long a stride between two readings is believed only when repeated
NEAR_STEPS = 60
USB_ONLY_DECIVOLTS = 45
ACCELERATION = 254
_GRIPPER = IDS[-1]
# From TORQUE_ENABLE to STATUS: torque, goal, speed cap, position, load and status.
_STATE = struct.Struct("<BxH2xH8xH2xH3xB")
_COMMAND = struct.Struct("<BHHH")  # acceleration, goal, time and speed cap

# LeRobot's settings, under which most SO-101 data was recorded. They last until a power cycle.
_EVERY_SERVO = {registers.RETURN_DELAY: 0, registers.MAX_ACCELERATION: ACCELERATION}
_FOLLOWER = {registers.P_GAIN: 16, registers.I_GAIN: 0, registers.D_GAIN: 32}
_GENTLE_GRIPPER = {
    registers.MAX_TORQUE: 500,
    registers.TORQUE_LIMIT: 500,
    registers.PROTECTION_CURRENT: 250,
    registers.OVERLOAD_TORQUE: 25,
}


def connect(connection: Connection) -> Arm:
    control = connection.control
    bus = ServoBus(Path(connection.port), REPLY_TIMEOUT_SHARE * control.arm_timeout_s)
    return SO101Arm(bus, connection.calibration.servos, control, is_leader=connection.is_leader)


class Scale:
    """Between encoder steps and joint units."""

    def __init__(self, servos: Servos) -> None:
        self._rows: list[tuple[float, float, int, int]] = []  # zero, units per step, and the range
        ranges = {}
        for joint in SO101:
            low, high = servos[joint.name].range_min, servos[joint.name].range_max
            zero, per_step = (low + high) / 2, DEG_PER_STEP
            if joint.is_gripper:  # LeRobot applies `drive_mode` to percentages, but not to degrees
                zero, wide = (high, low) if servos[joint.name].drive_mode else (low, high)
                per_step = 100 / (wide - zero)
            self._rows.append((zero, per_step, low, high))
            ends = (low - zero) * per_step, (high - zero) * per_step
            ranges[joint.name] = min(ends), max(ends)
        self.joints = SO101.with_ranges(ranges)

    def to_units(self, steps: Iterable[int]) -> list[float]:
        return [(it - row[0]) * row[1] for it, row in zip(steps, self._rows, strict=True)]

    def to_steps(self, position: Iterable[float]) -> list[int]:
        return [
            min(max(round(value / per_step + zero), low), high)
            for value, (zero, per_step, low, high) in zip(position, self._rows, strict=True)
        ]

    def steps_per_s(self, units_per_s: Iterable[float]) -> list[int]:
        rows = zip(units_per_s, self._rows, strict=True)
        return [max(1, round(abs(speed / row[1]))) for speed, row in rows]


class SO101Arm:
    """Meets `Arm`. A goal written to a servo switches it on, so a free arm is written none."""

    def __init__(
        self, bus: ServoBus, servos: Servos | None, control: Control, *, is_leader: bool
    ) -> None:
        self._bus, self._servos, self._is_leader = bus, servos, is_leader
        self._timeout_s = control.arm_timeout_s
        self._scale = Scale(servos) if servos else None
        self.joints = self._scale.joints if self._scale else SO101
        speeds = [SPEED_HEADROOM * it for it in control.speed_limits(SO101)]
        self._speed_caps = self._scale.steps_per_s(speeds) if self._scale else []
        self._heard_s = -inf
        self._unset: dict[int, dict[Register, int]] | None = None  # None until it is checked
        self._setting_attempts = 0
        self._on: tuple[int, ...] = (0,) * len(IDS)
        self._goals: list[tuple[int, int]] = []
        self._loads: tuple[int, ...] = (0,) * len(IDS)
        self._statuses = self._loads
        self._position: Vector = np.zeros(len(IDS))
        self._steps: list[int] | None = None
        self._doubted = self._is_freed = False
        self._grip = FoundGrip()

    @property
    def is_powered(self) -> bool:
        return self._is_freed or all(self._on)

    @property
    def is_limp(self) -> bool:
        return not any(self._on)

    @property
    def standing_target(self) -> Vector:
        assert self._scale is not None
        goal = np.array(self._scale.to_units(steps for steps, _ in self._goals))
        is_held = np.abs(goal - self._position) <= EMBODIMENTS["so101"].slack_deg
        return np.where(
            is_held & np.array(self._on, bool) & ~SO101.is_gripper, goal, self._position
        )

    @property
    def straining(self) -> Mask:
        """A servo that has tripped stays weak until its next goal, which backing off gives it."""
        rows = zip(self._loads[:-1], self._statuses, strict=False)
        joints = [
            load & 0x3FF > STRAIN_LOAD or status & registers.OVERLOAD_BIT for load, status in rows
        ]
        return np.array([*joints, False], bool)

    def read(self, now_s: float) -> Vector | None:
        try:
            if self._unset is None:
                self._check_servos()
            blocks = self._bus.read_all(registers.TORQUE_ENABLE.address, _STATE.size, attempts=2)
        except NoReplyError as error:
            if now_s - self._heard_s <= self._timeout_s:
                return None
            self._unset = self._steps = None  # it may come back as another arm, or from a reboot
            raise DeviceError(self._bus.silence() or str(error)) from error
        on, goals, caps, codes, loads, statuses = zip(*map(_STATE.unpack, blocks), strict=True)
        steps = [-(code & 0x7FFF) if code & 0x8000 else code for code in codes]
        if self._is_doubtful(steps):
            return None
        if self.is_powered and not self._is_freed and not all(on):
            self._unset = None  # a servo that has rebooted has forgotten its settings
        self._heard_s, self._on, self._loads, self._statuses = now_s, on, loads, statuses
        self._goals = list(zip(goals, caps, strict=True))
        assert self._scale is not None
        values = self._scale.to_units(steps)
        require_in_range(self.joints, values, "switch the arm off and on, or calibrate it")
        values[-1] = min(max(values[-1], 0.0), 100.0)
        self._position = position = np.array(values)
        if any(statuses):
            _require_no_fault(statuses, position)
        return position

    def move(self, target: Vector) -> None:
        assert self._scale is not None
        self._apply_settings()
        values = target.tolist()
        goals = list(zip(self._scale.to_steps(values), self._speed_caps, strict=True))
        if not self._grip.may_command(values[-1], is_on=bool(self._on[-1])):
            goals[-1] = self._goals[-1]
        commands = {
            servo: _COMMAND.pack(ACCELERATION, goal[0], 0, goal[1])
            for servo, goal, held, on in zip(IDS, goals, self._goals, self._on, strict=True)
            if goal != held or not on
        }
        if commands:
            self._bus.send(registers.ACCELERATION.address, commands)
        # Only a servo that is seen to hold a goal near it: that write may have been lost.
        assert self._steps is not None
        rows = zip(IDS, self._on, self._goals, self._steps, strict=True)
        ready = [it for it, on, (goal, _), at in rows if not on and abs(goal - at) < NEAR_STEPS]
        if ready:
            self._bus.send(registers.TORQUE_ENABLE.address, dict.fromkeys(ready, b"\1"))
        self._is_freed &= not all(self._on)

    def float_freely(self) -> None:
        self._is_freed = True
        if any(self._on):
            self._bus.send_all(registers.TORQUE_ENABLE, 0)

    def release(self) -> None:
        self._is_freed = False
        self._bus.send_all(registers.TORQUE_ENABLE, 0)
        self._bus.send_all(registers.GOAL_SPEED, 0)  # other programs expect no cap

    def describe(self) -> list[str]:
        lines = []
        with suppress(LinkError):
            for servo, name in NAMES.items():
                table = self._bus.table(servo)
                lines.append(f"{servo} {name:13} {_facts(table) if table else 'does not answer'}")
        return lines

    def close(self) -> None:
        self._bus.close()

    def _is_doubtful(self, steps: list[int]) -> bool:
        """A checksum of one byte lets some garbled replies through."""
        strides = [abs(a - b) for a, b in zip(steps, self._steps or steps, strict=True)]
        self._doubted = max(strides) > DOUBTFUL_STEPS and not self._doubted
        if not self._doubted:
            self._steps = steps
            if max(strides) > STEPS * 0.75:
                name = SO101.names[strides.index(max(strides))]
                raise DeviceError(f"{name} was turned past the end of its range")
        return self._doubted

    def _check_servos(self) -> None:
        """Read-only. Notes the settings that the first `move` must change."""
        tables = self._bus.read_all(0, registers.TABLE_BYTES, attempts=2)
        require_sound_servos(tables)
        if self._servos is None:
            raise DeviceError("it has no calibration file; run `evorl calibrate`")
        if name := registers.first_difference(self._servos, registers.calibration_in(tables)):
            raise DeviceError(
                f"{name} holds another calibration than the arm's file; "
                "check that the ports are not swapped, or run `evorl calibrate`"
            )
        for servo, table in zip(IDS, tables, strict=True):
            if registers.OPERATING_MODE.read(table):
                raise DeviceError(f"{NAMES[servo]} is not in position mode; run `evorl calibrate`")
        far = registers.MAX_ACCELERATION
        tails = self._bus.read_all(far.address, far.size, attempts=2)
        self._unset = {}
        for servo, head, tail in zip(IDS, tables, tails, strict=True):
            table = head.ljust(far.address, b"\0") + tail
            wanted = _EVERY_SERVO | ({} if self._is_leader else _FOLLOWER)
            wanted |= _GENTLE_GRIPPER if servo == _GRIPPER else {}
            if changes := {it: new for it, new in wanted.items() if it.read(table) != new}:
                self._unset[servo] = changes
        if not self._unset:
            self._setting_attempts = 0

    def _apply_settings(self) -> None:
        if not self._unset or self._setting_attempts >= registers.ATTEMPTS:
            return
        self._bus.send_all(registers.LOCK, 1)  # so that the servos' own settings outlast ours
        for servo, settings in self._unset.items():
            for register, value in settings.items():
                self._bus.send(register.address, {servo: register.encode(value)})
        self._unset = None  # the next read sees whether they arrived
        self._setting_attempts += 1


def require_sound_servos(tables: list[bytes]) -> None:
    for servo, table in zip(IDS, tables, strict=True):
        if (model := registers.MODEL.read(table)) != registers.MODEL_STS3215:
            raise DeviceError(f"{NAMES[servo]} is model {model}, not an STS3215; replace it")
        decivolts = registers.DECIVOLTS.read(table)
        low = max(registers.MIN_DECIVOLTS.read(table), USB_ONLY_DECIVOLTS)
        high = registers.MAX_DECIVOLTS.read(table)
        if not low <= decivolts <= high:
            raise DeviceError(
                f"{NAMES[servo]} gets {decivolts / 10:.1f} V, and takes {low / 10:.1f} to "
                f"{high / 10:.1f} V; plug in this arm's own power supply"
            )
    if len(versions := sorted({_firmware(table) for table in tables})) > 1:
        raise DeviceError(
            f"the servos have mixed firmware ({' and '.join(versions)}), which garbles their "
            "replies; update them all with Feetech's tool"
        )


def _require_no_fault(statuses: tuple[int, ...], position: Vector) -> None:
    """An overload is none: a joint's is a strain, and a gripper's is a grip."""
    for servo, status in zip(IDS, statuses, strict=True):
        if faults := _faults(status & ~registers.OVERLOAD_BIT):
            cause = f"{NAMES[servo]} reports {faults[0]}"
            raise GripperError(cause, position) if servo == _GRIPPER else DeviceError(cause)


def _faults(status: int) -> list[str]:
    return [fault for bit, fault in registers.STATUS_FAULTS.items() if status & bit]


def _firmware(table: bytes) -> str:
    return f"{registers.FIRMWARE_MAJOR.read(table)}.{registers.FIRMWARE_MINOR.read(table)}"


def _facts(table: bytes) -> str:
    model = registers.MODEL.read(table)
    errors = ", ".join(fault.split(";")[0] for fault in _faults(registers.STATUS.read(table)))
    return (
        f"{'STS3215' if model == registers.MODEL_STS3215 else f'model {model}'}, "
        f"firmware {_firmware(table)}, {registers.DECIVOLTS.read(table) / 10:.1f} V, "
        f"{registers.CELSIUS.read(table)} °C, {errors or 'no errors'}"
    )
