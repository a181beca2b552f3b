"""The six servos' registers, read and written through rustypot."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import rustypot

from evorl.spec.calibration import ServoCalibration, Servos
from evorl.spec.embodiment import SO101
from evorl.spec.errors import DeviceError, LinkError

BAUD = 1_000_000
IDS = [1, 2, 3, 4, 5, 6]
NAMES = dict(zip(IDS, SO101.names, strict=True))
MODEL_STS3215 = 777
STEPS = 4096  # in a turn
PACKET_OVERHEAD_BYTES, USB_DELAY_S = 6, 0.003
_BUS_ERRORS = RuntimeError, OSError
ATTEMPTS = 5  # for anything but the control loop


class NoReplyError(DeviceError):
    """A reply was lost or garbled, which happens now and then on a sound line."""


class Register(NamedTuple):
    address: int
    size: int = 1
    sign_bit: int | None = None  # servos keep a sign and a magnitude

    def read(self, block: bytes | bytearray, first_address: int = 0) -> int:
        start = self.address - first_address
        code = int.from_bytes(block[start : start + self.size], "little")
        if self.sign_bit is None or not code >> self.sign_bit & 1:
            return code
        return -(code & (1 << self.sign_bit) - 1)

    def encode(self, value: int) -> bytes:
        code = value if value >= 0 or self.sign_bit is None else -value | 1 << self.sign_bit
        return code.to_bytes(self.size, "little")


# Kept through a power cycle, if written while LOCK is 0.
FIRMWARE_MAJOR, FIRMWARE_MINOR, MODEL = Register(0), Register(1), Register(3, 2)
RETURN_DELAY = Register(7)
RANGE_MIN, RANGE_MAX = Register(9, 2), Register(11, 2)
MAX_DECIVOLTS, MIN_DECIVOLTS = Register(14), Register(15)
MAX_TORQUE, PHASE = Register(16, 2), Register(18)
P_GAIN, D_GAIN, I_GAIN = Register(21), Register(22), Register(23)
PROTECTION_CURRENT = Register(28, 2)
HOMING_OFFSET, OPERATING_MODE = Register(31, 2, 11), Register(33)
PROTECTIVE_TORQUE, OVERLOAD_TORQUE = Register(34), Register(36)
# Lost at a power cycle. Torques and loads are in thousandths of the most, and speeds in steps/s.
TORQUE_ENABLE, ACCELERATION = Register(40), Register(41)
GOAL, GOAL_SPEED, TORQUE_LIMIT = Register(42, 2, 15), Register(46, 2, 15), Register(48, 2)
LOCK = Register(55)
POSITION, LOAD = Register(56, 2, 15), Register(60, 2, 10)
DECIVOLTS, CELSIUS, STATUS = Register(62), Register(63), Register(65)
TABLE_BYTES = 66  # of the above
MAX_ACCELERATION = Register(85)

MULTI_TURN_PHASE_BIT = 0x10
OVERLOAD_BIT = 0x20
STATUS_FAULTS = {
    0x01: "a supply voltage out of its range; check that it has the right power supply",
    0x02: "an encoder fault",
    0x04: "overheating; let it cool",
    0x08: "overcurrent",
    OVERLOAD_BIT: "an overload",
}


class ServoBus:
    def __init__(self, port: Path, reply_timeout_s: float) -> None:
        self._port = port
        try:
            self._node = port.stat().st_ino
            self._bus = rustypot.Sts3215PyController(str(port), BAUD, reply_timeout_s)
        except FileNotFoundError as error:
            raise LinkError(f"{port} is not plugged in") from error
        except OSError as error:
            hint = "install the udev rules of `evorl setup`" if "ermission" in str(error) else ""
            raise LinkError(
                f"cannot open {port}: {error}; {hint or 'close any other program that uses it'}"
            ) from error

    def read_all(self, address: int, size: int, attempts: int = ATTEMPTS) -> list[bytes]:
        """One block from each servo. One bad or missing reply spoils the attempt."""
        for _ in range(attempts):
            try:
                blocks: list[bytes] = self._bus.sync_read_raw_data(IDS, address, size)
                if set(map(len, blocks)) == {size}:  # or it answers an older question
                    return blocks
            except _BUS_ERRORS:
                self._require_port()
            # The servos behind a bad reply are still talking, and the line is one-way at a time.
            time.sleep(len(IDS) * (size + PACKET_OVERHEAD_BYTES) * 10 / BAUD + USB_DELAY_S)
        raise NoReplyError("the servos' replies are lost or garbled; check the arm's cables")

    def table(self, servo: int, attempts: int = ATTEMPTS) -> bytes | None:
        """All of one servo's registers, or None if it does not answer."""
        for _ in range(attempts):
            try:
                block = bytes(self._bus.read_raw_data(servo, 0, TABLE_BYTES))
                if len(block) == TABLE_BYTES:
                    return block
            except _BUS_ERRORS:
                self._require_port()
        return None

    def silence(self) -> str:
        """Names the servos that do not answer, if any."""
        silent = [servo for servo in IDS if self.table(servo, attempts=2) is None]
        if len(silent) == len(IDS):
            return "no servo answers; check the arm's power supply and its first cable"
        names = " and ".join(f"{NAMES[servo]} (id {servo})" for servo in silent)
        return names and f"no answer from {names}; check its cable, and that it has this id"

    def positions(self) -> list[int]:
        blocks = self.read_all(POSITION.address, POSITION.size)
        return [POSITION.read(block, POSITION.address) for block in blocks]

    def send(self, address: int, blocks: Mapping[int, bytes]) -> None:
        """Write to several servos at once. None of them answers."""
        try:
            self._bus.sync_write_raw_data(list(blocks), address, list(map(list, blocks.values())))
        except _BUS_ERRORS as error:
            self._require_port()
            raise DeviceError(f"cannot write to the servos: {error}") from error

    def send_all(self, register: Register, value: int) -> None:
        self.send(register.address, dict.fromkeys(IDS, register.encode(value)))

    def set(self, register: Register, values: Sequence[int]) -> None:
        """Write one value to each servo, and read them back."""
        blocks = [register.encode(value) for value in values]
        for _ in range(ATTEMPTS):
            self.send(register.address, dict(zip(IDS, blocks, strict=True)))
            if self.read_all(register.address, register.size) == blocks:
                return
        raise DeviceError(f"the servos did not take a write to register {register.address}")

    def calibration(self) -> Servos:
        """As the servos hold it. They do not hold `drive_mode`."""
        return calibration_in(self.read_all(0, TABLE_BYTES))

    def holds(self, servos: Servos) -> bool:
        """Whether `store` would change nothing."""
        tables = self.read_all(0, TABLE_BYTES)
        return not first_difference(servos, calibration_in(tables)) and not any(
            OPERATING_MODE.read(table) or PHASE.read(table) & MULTI_TURN_PHASE_BIT
            for table in tables
        )

    def store(self, servos: Servos) -> None:
        """Put a calibration in the servos for good. A new zero would jerk an arm that is on."""
        tables = self.read_all(0, TABLE_BYTES)
        if any(TORQUE_ENABLE.read(table) for table in tables):
            raise DeviceError("a calibration cannot be stored while the motors are on")
        motors = [servos[name] for name in SO101.names]
        self.set(LOCK, [0] * len(IDS))
        self.set(OPERATING_MODE, [0] * len(IDS))
        self.set(PHASE, [PHASE.read(table) & ~MULTI_TURN_PHASE_BIT for table in tables])
        self.set(HOMING_OFFSET, [motor.homing_offset for motor in motors])
        self.set(RANGE_MIN, [motor.range_min for motor in motors])
        self.set(RANGE_MAX, [motor.range_max for motor in motors])
        self.set(LOCK, [1] * len(IDS))

    def close(self) -> None:
        self._bus.close()

    def _require_port(self) -> None:
        """rustypot raises the same for a dead port and a silent servo. A replug is a new node."""
        if not self._port.exists() or self._port.stat().st_ino != self._node:
            raise LinkError(f"{self._port} was unplugged")


def calibration_in(tables: Sequence[bytes]) -> Servos:
    # Not validated: a servo may hold anything.
    return {
        NAMES[servo]: ServoCalibration.model_construct(
            id=servo,
            drive_mode=0,
            homing_offset=HOMING_OFFSET.read(table),
            range_min=RANGE_MIN.read(table),
            range_max=RANGE_MAX.read(table),
        )
        for servo, table in zip(IDS, tables, strict=True)
    }


def first_difference(a: Servos, b: Servos) -> str | None:
    """The first motor whose zero or range differs between two calibrations."""

    def stored(motor: ServoCalibration) -> tuple[int, int, int]:
        return motor.homing_offset, motor.range_min, motor.range_max

    return next((name for name in SO101.names if stored(a[name]) != stored(b[name])), None)
