"""The real drivers on emulated arms in one process, on a clock that runs as fast as it can."""

import tempfile
from collections import deque
from collections.abc import Collection
from pathlib import Path

from evorl.drivers.arm import Arm
from evorl.drivers.can_bus import CanLink, pack_frames, unpack_frames
from evorl.drivers.piperx.driver import WANTED, PiperX
from evorl.drivers.piperx.guardian import WATCHED, Guardian
from evorl.drivers.piperx.leader import PiperXLeader
from evorl.drivers.so101.bus import ServoBus
from evorl.drivers.so101.driver import SO101Arm
from evorl.sim.piperx.emulator import PiperXEmulator
from evorl.sim.so101.emulator import SO101Emulator
from evorl.sim.wiring import SerialPort
from evorl.sim.world import World
from evorl.spec.calibration import Calibration

REPLY_TIMEOUT_S = 5.0  # of real time, so that a busy machine changes no result


class DirectLine:
    """CAN frames with no socket between. `neighbours` are all the lines to this arm."""

    def __init__(self, arm: PiperXEmulator, neighbours: list["DirectLine"]) -> None:
        self._arm, self._neighbours = arm, neighbours
        self.packets: deque[bytes] = deque()
        neighbours.append(self)

    def recv(self, _size: int) -> bytes:
        if not self.packets:
            raise BlockingIOError
        return self.packets.popleft()

    def send(self, packet: bytes) -> int:
        if self._arm.receive(*unpack_frames(packet)[0]):
            for line in self._neighbours:
                if line is not self:
                    line.packets.append(packet)
        return len(packet)

    def close(self) -> None:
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
        self._buses: dict[PiperXEmulator, list[DirectLine]] = {}
        self._serial_ports: list[SerialPort] = []
        self._guardians: dict[str, Guardian] = {}
        for name in self.rig.arm_ports:
            if isinstance(arm := world.arms[name], SO101Emulator):
                self._serial_ports.append(SerialPort(self.port(name), arm, hurry=True))

    def port(self, arm: str) -> Path:
        return Path(self._folder.name, arm)

    def _link(self, name: str, wanted: Collection[int]) -> CanLink:
        arm = self.world.arms[name]
        assert isinstance(arm, PiperXEmulator)
        line = DirectLine(arm, self._buses.setdefault(arm, []))
        return CanLink(line, wanted, line.close)

    def arm(self, name: str, calibration: Calibration, *, may_float: bool = False) -> Arm:
        control, own, is_leader = self.rig.control, calibration.arm(name), name.endswith("leader")
        if self._serial_ports:
            bus = ServoBus(self.port(name), REPLY_TIMEOUT_S)
            return SO101Arm(bus, own.servos, control, is_leader=is_leader)
        if not (may_float and is_leader):
            return PiperX(self._link(name, WANTED), control.arm_timeout_s)
        if name not in self._guardians:
            self._guardians[name] = Guardian(self._link(name, WATCHED), control.guardian_timeout_s)
        return PiperXLeader(
            self._link(name, WANTED), control.arm_timeout_s, _WiredGuard(), own.commissioning
        )

    def advance(self, duration_s: float) -> float:
        """Deliver the commands, let the time pass, and send the feedback. Returns the time."""
        for port in self._serial_ports:
            port.take_commands()
        self.world.advance(duration_s)
        self.now_s += duration_s
        for arm, lines in self._buses.items():
            if packet := pack_frames(arm.feedback(self.now_s)):
                for listener in lines:
                    listener.packets.append(packet)
        for guardian in self._guardians.values():
            guardian.watch(self.now_s)
        return self.now_s

    def close(self) -> None:
        for port in self._serial_ports:
            port.unplug()
        self._folder.cleanup()
