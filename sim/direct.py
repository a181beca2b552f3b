"""The real drivers on emulated arms in one process, on a clock that runs as fast as it can."""

import tempfile
from pathlib import Path

import can

from evorl.drivers.arm import Arm
from evorl.drivers.can_bus import QueuedBus
from evorl.drivers.piperx.driver import PiperX
from evorl.drivers.piperx.guardian import Guardian
from evorl.drivers.piperx.leader import PiperXLeader
from evorl.drivers.so101.bus import ServoBus
from evorl.drivers.so101.driver import SO101Arm
from evorl.sim.piperx.emulator import PiperXEmulator
from evorl.sim.so101.emulator import SO101Emulator
from evorl.sim.wiring import SerialPort
from evorl.sim.world import World
from evorl.spec.calibration import Calibration

REPLY_TIMEOUT_S = 5.0  # of real time, so that a busy machine changes no result


class DirectBus(QueuedBus):
    """CAN frames with no socket between. `neighbours` are all the buses on this arm."""

    def __init__(self, arm: PiperXEmulator, neighbours: list["DirectBus"]) -> None:
        super().__init__()
        self._arm, self._neighbours = arm, neighbours
        neighbours.append(self)

    def send(self, msg: can.Message, timeout: float | None = None) -> None:
        frame = msg.arbitration_id, bytes(msg.data)
        if self._arm.receive(*frame):
            for bus in self._neighbours:
                if bus is not self:
                    bus.deliver([frame])

    def shutdown(self) -> None:
        super().shutdown()
        if self in self._neighbours:
            self._neighbours.remove(self)


class _WiredGuard:
    """A guardian that the wiring steps, and that so cannot die."""

    def check(self) -> None:
        pass

    def close(self) -> None:
        pass


class DirectWiring:
    """Stands in for `Devices`, as far as the arms go."""

    def __init__(self, world: World) -> None:
        self.world, self.rig = world, world.rig
        self.now_s = 1.0
        self._folder = tempfile.TemporaryDirectory(prefix="evorl-")
        self._buses: dict[PiperXEmulator, list[DirectBus]] = {}
        self._lines: list[SerialPort] = []
        self._guardians: dict[str, Guardian] = {}
        for name in self.rig.arm_ports:
            if isinstance(arm := world.arms[name], SO101Emulator):
                self._lines.append(SerialPort(self.port(name), arm, hurry=True))

    def port(self, arm: str) -> Path:
        return Path(self._folder.name, arm)

    def bus(self, name: str) -> DirectBus:
        arm = self.world.arms[name]
        assert isinstance(arm, PiperXEmulator)
        return DirectBus(arm, self._buses.setdefault(arm, []))

    def arm(self, name: str, calibration: Calibration, *, may_float: bool = False) -> Arm:
        control, own, is_leader = self.rig.control, calibration.arm(name), name.endswith("leader")
        if self._lines:
            bus = ServoBus(self.port(name), REPLY_TIMEOUT_S)
            return SO101Arm(bus, own.servos, control, is_leader=is_leader)
        if not (may_float and is_leader):
            return PiperX(self.bus(name), control.arm_timeout_s)
        if name not in self._guardians:
            self._guardians[name] = Guardian(self.bus(name), control.guardian_timeout_s)
        return PiperXLeader(self.bus(name), control.arm_timeout_s, _WiredGuard(), own.commissioning)

    def advance(self, duration_s: float) -> float:
        """Deliver the commands, let the time pass, and send the feedback. Returns the time."""
        for line in self._lines:
            line.take_commands()
        self.world.advance(duration_s)
        self.now_s += duration_s
        for arm, buses in self._buses.items():
            frames = arm.feedback(self.now_s)
            for bus in buses:
                bus.deliver(frames)
        for guardian in self._guardians.values():
            guardian.watch(self.now_s)
        return self.now_s

    def close(self) -> None:
        for line in self._lines:
            line.unplug()
        for buses in self._buses.values():
            for bus in list(buses):
                bus.shutdown()
        self._folder.cleanup()
