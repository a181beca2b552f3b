"""Six STS3215 servos as their serial line sees them."""

import threading
from collections.abc import Iterator, Sequence
from math import tau

import numpy as np

from evorl.drivers.so101 import bus as registers
from evorl.drivers.so101.bus import IDS, STEPS, Register
from evorl.sim.body import ArmBody
from evorl.sim.emulator import ArmEmulator
from evorl.spec.arrays import Vector
from evorl.spec.calibration import Servos

PING, READ, WRITE, SYNC_READ, SYNC_WRITE = 0x01, 0x02, 0x03, 0x82, 0x83
HEADER = b"\xff\xff"
STALL_TORQUE_NM = 2.9
NM_PER_RAD_PER_P_GAIN = 1.0
TOP_SPEED_STEPS_S = 3400
OVERLOAD_S = 2.0
_RAD_PER_STEP = tau / STEPS
_STORED = slice(0, registers.TORQUE_ENABLE.address)
_FACTORY = {
    registers.FIRMWARE_MAJOR: 3,
    registers.FIRMWARE_MINOR: 10,
    registers.MODEL: registers.MODEL_STS3215,
    registers.RANGE_MAX: STEPS - 1,
    registers.MAX_DECIVOLTS: 140,
    registers.MIN_DECIVOLTS: 40,
    registers.MAX_TORQUE: 1000,
    registers.PHASE: 12,
    registers.P_GAIN: 32,
    registers.D_GAIN: 32,
    registers.PROTECTION_CURRENT: 310,
    registers.PROTECTIVE_TORQUE: 20,
    registers.OVERLOAD_TORQUE: 80,
}


class Servo:
    def __init__(self, zero_steps: int) -> None:
        self.zero_steps = zero_steps  # where its horn was fitted: the encoder at an angle of zero
        self.table, self._stored = bytearray(256), bytearray(_STORED.stop)
        self.aim_steps = self.overloaded_s = 0.0
        for register, value in _FACTORY.items():
            self.store(register, value)

    def __getitem__(self, register: Register) -> int:
        return register.read(self.table)

    def __setitem__(self, register: Register, value: int) -> None:
        self.table[register.address : register.address + register.size] = register.encode(value)

    def store(self, register: Register, value: int) -> None:
        self[register] = value
        self._stored[:] = self.table[_STORED]

    def reboot(self) -> None:
        self.table[:] = self._stored.ljust(len(self.table), b"\0")
        self[registers.TORQUE_LIMIT] = self[registers.MAX_TORQUE]
        self[registers.LOCK], self[registers.CELSIUS], self[registers.MAX_ACCELERATION] = 1, 32, 50

    def steps_at(self, angle_rad: float) -> float:
        return (self.zero_steps + angle_rad / _RAD_PER_STEP - self[registers.HOMING_OFFSET]) % STEPS

    def write(self, address: int, data: bytes) -> None:
        end = address + len(data)
        self.table[address:end] = data
        if end <= _STORED.stop and not self[registers.LOCK]:
            self._stored[address:end] = data
        if address <= registers.GOAL.address < end:
            self[registers.TORQUE_ENABLE] = 1  # as the real ones are reported to do
            self[registers.STATUS] &= ~registers.OVERLOAD_BIT

    def pull(self, angle_rad: float, duration_s: float) -> tuple[float, float, float]:
        """The angle that it pulls towards, its stiffness and its most torque."""
        steps = self.steps_at(angle_rad)
        if not self[registers.TORQUE_ENABLE]:
            self.aim_steps = steps
            return angle_rad, 0.0, STALL_TORQUE_NM
        goal = min(max(self[registers.GOAL], self[registers.RANGE_MIN]), self[registers.RANGE_MAX])
        reach = (self[registers.GOAL_SPEED] or TOP_SPEED_STEPS_S) * duration_s
        self.aim_steps += min(max(goal - self.aim_steps, -reach), reach)
        thousandths = self[registers.TORQUE_LIMIT]
        if self[registers.STATUS] & registers.OVERLOAD_BIT:
            thousandths = 10 * self[registers.PROTECTIVE_TORQUE]
        return (
            angle_rad + (self.aim_steps - steps) * _RAD_PER_STEP,
            NM_PER_RAD_PER_P_GAIN * self[registers.P_GAIN],
            STALL_TORQUE_NM * max(thousandths, 1) / 1000,
        )

    def sense(self, angle_rad: float, torque_nm: float, duration_s: float) -> None:
        load = round(1000 * torque_nm / STALL_TORQUE_NM)
        self[registers.POSITION] = round(self.steps_at(angle_rad)) % STEPS
        self[registers.LOAD] = load
        is_over = abs(load) > 10 * self[registers.OVERLOAD_TORQUE]
        self.overloaded_s = self.overloaded_s + duration_s if is_over else 0.0
        if self.overloaded_s > OVERLOAD_S:
            self[registers.STATUS] |= registers.OVERLOAD_BIT


class SO101Emulator(ArmEmulator):
    """Its line may be served by another thread than its physics."""

    def __init__(self, body: ArmBody, zero_steps: Sequence[int]) -> None:
        super().__init__(body)
        self.servos = [Servo(steps) for steps in zero_steps]
        self.decivolts = 120
        self.lock = threading.RLock()
        self._unread = b""
        self._noted_goals: list[int] = []
        self.power_cycle()

    @property
    def target(self) -> Vector:
        body, position = self.body, self.body.position
        rows = zip(self.servos, body.qpos_of(position), strict=True)
        ahead_rad = [(it[registers.GOAL] - it.steps_at(at)) * _RAD_PER_STEP for it, at in rows]
        per_unit = body.qpos_of(np.ones(len(IDS))) - body.qpos_of(np.zeros(len(IDS)))
        return position + np.divide(ahead_rad, per_unit)

    @property
    def is_free(self) -> bool:
        return self.is_limp

    @property
    def is_limp(self) -> bool:
        return not any(servo[registers.TORQUE_ENABLE] for servo in self.servos)

    def calibrate(self, servos: Servos) -> None:
        """As if it had been done on an earlier day."""
        for servo, motor in zip(self.servos, servos.values(), strict=True):
            servo.store(registers.HOMING_OFFSET, motor.homing_offset)
            servo.store(registers.RANGE_MIN, motor.range_min)
            servo.store(registers.RANGE_MAX, motor.range_max)
        self.advance(0)

    def hold(self, position: Vector) -> None:
        with self.lock:
            self.advance(0)
            for servo, angle_rad in zip(self.servos, self.body.qpos_of(position), strict=True):
                goal = registers.GOAL.encode(round(servo.steps_at(angle_rad)))
                servo.write(registers.GOAL.address, goal)

    def power_cycle(self) -> None:
        with self.lock:
            for servo in self.servos:
                servo.reboot()
            self.advance(0)

    def mend(self) -> None:
        super().mend()
        self.decivolts = 120
        for servo in self.servos:
            servo[registers.STATUS] = 0

    def advance(self, duration_s: float) -> None:
        angles_rad = self.body.qpos.tolist()
        with self.lock:
            pulls = [
                it.pull(at, duration_s) for it, at in zip(self.servos, angles_rad, strict=True)
            ]
            rest_rad, stiffness, limit_nm = np.array(pulls).T
            self.body.motors.set(slice(None), rest_rad, stiffness, 0.0, limit_nm)
            self.sense(duration_s)

    def sense(self, duration_s: float = 0.0) -> None:
        rows = zip(self.servos, self.body.qpos.tolist(), self.body.motors.exerted, strict=True)
        with self.lock:
            for servo, angle_rad, torque_nm in rows:
                servo.sense(angle_rad, torque_nm, duration_s)
                servo[registers.DECIVOLTS] = self.decivolts

    def receive(self, data: bytes) -> list[bytes | None]:
        """The replies that these bytes call for, with None for each that will not come."""
        with self.lock:
            replies = [it for packet in self._packets(data) for it in self._answer(packet)]
        return [self._over_the_wire(reply) for reply in replies]

    def _packets(self, data: bytes) -> Iterator[bytes]:
        """Each whole packet with a right checksum, as id, length, instruction and parameters."""
        self._unread += data
        while (start := self._unread.find(HEADER)) >= 0 and len(self._unread) > start + 3:
            end = start + 4 + self._unread[start + 3]
            if len(self._unread) < end:
                return
            packet, self._unread = self._unread[start + 2 : end], self._unread[end:]
            if len(packet) > 3 and sum(packet) & 0xFF == 0xFF:
                yield packet[:-1]

    def _answer(self, packet: bytes) -> list[bytes | None]:
        (number, _, instruction), parameters = packet[:3], packet[3:]
        if self.wire.loses():
            return [] if instruction == SYNC_WRITE else [None]
        if instruction == SYNC_WRITE:
            address, size = parameters[:2]
            for at in range(2, len(parameters), size + 1):
                if servo := self._listening(parameters[at]):
                    servo.write(address, parameters[at + 1 : at + 1 + size])
            self._note_commands()
            return []
        if instruction == SYNC_READ:
            return [self._reply(it, *parameters[:2]) for it in parameters[2:]]
        if instruction == WRITE and (servo := self._listening(number)):
            servo.write(parameters[0], parameters[1:])
            self._note_commands()
        if instruction == READ:
            return [self._reply(number, *parameters[:2])]
        return [self._reply(number, 0, 0) if instruction in (PING, WRITE) else None]

    def _note_commands(self) -> None:
        self._note("free", self.is_free)
        if (goals := [servo[registers.GOAL] for servo in self.servos]) != self._noted_goals:
            self._noted_goals = goals
            self._note("target", self.target.tolist())

    def _listening(self, number: int) -> Servo | None:
        is_there = number in IDS and number - 1 not in self.silent_joints
        return self.servos[number - 1] if is_there else None

    def _reply(self, number: int, address: int, size: int) -> bytes | None:
        if not (servo := self._listening(number)):
            return None
        body = bytes([number, size + 2, servo[registers.STATUS]]) + servo.table[address:][:size]
        return HEADER + body + bytes([~sum(body) & 0xFF])

    def _over_the_wire(self, reply: bytes | None) -> bytes | None:
        if reply is None or self.wire.loses():
            return None
        if self.wire.corrupts():
            damaged = bytearray(reply)
            damaged[self.wire.chance.randrange(len(reply))] ^= 1 << self.wire.chance.randrange(8)
            return bytes(damaged)
        return reply
