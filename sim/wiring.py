"""The simulated devices' ends of the wires: CAN and camera sockets, ptys, and the pedals' FIFO.

Each can be unplugged and plugged in again.
"""

import fcntl
import os
import select
import socket
import termios
import threading
import time
import tty
from contextlib import suppress
from pathlib import Path

from evorl.drivers.can_bus import MAX_PACKET_BYTES, pack_frames, unpack_frames
from evorl.drivers.pedal import EV_KEY, INPUT_EVENT
from evorl.sim.emulator import ArmEmulator
from evorl.sim.piperx.emulator import PiperXEmulator
from evorl.sim.so101.emulator import SO101Emulator

IDLE_S = 0.2
_JUNK = bytes(4)


class Port:
    """A socket that drops what a client is too slow to take."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._listener: socket.socket | None = None
        self._clients: list[socket.socket] = []
        self.plug()

    @property
    def is_connected(self) -> bool:
        return bool(self._clients)

    def plug(self) -> None:
        if not self._listener:
            self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            self._listener.bind(str(self._path))
            self._listener.listen()
            self._listener.setblocking(False)

    def unplug(self) -> None:
        self._path.unlink(missing_ok=True)
        for end in filter(None, [self._listener, *self._clients]):
            end.close()
        self._listener, self._clients = None, []

    def accept(self) -> None:
        with suppress(BlockingIOError):
            while self._listener:
                client = self._listener.accept()[0]
                client.setblocking(False)
                client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
                self._clients.append(client)

    def send(self, packet: bytes, *, but_not_to: socket.socket | None = None) -> None:
        for client in self._clients:
            if packet and client is not but_not_to:
                with suppress(BlockingIOError, ConnectionError):
                    client.send(packet)

    def receive(self) -> list[tuple[socket.socket, bytes]]:
        packets = []
        for client in list(self._clients):
            while True:
                try:
                    packet = client.recv(MAX_PACKET_BYTES)
                except BlockingIOError:
                    break
                except ConnectionResetError:
                    continue  # said once, and what the client last sent is still to be read
                if not packet:
                    self._clients.remove(client)
                    client.close()
                    break
                packets.append((client, packet))
        return packets


class CanPort(Port):
    """As on SocketCAN, each client also gets what the others send."""

    def __init__(self, path: Path, arm: PiperXEmulator) -> None:
        super().__init__(path)
        self._arm = arm

    def take_commands(self) -> None:
        for sender, packet in self.receive():
            if all(self._arm.receive(*frame) for frame in unpack_frames(packet)):
                self.send(packet, but_not_to=sender)

    def send_feedback(self, now_s: float) -> None:
        self.send(pack_frames(self._arm.feedback(now_s)))


class SerialPort:
    """A pty, behind a link at `path`. A thread answers at once, as the servos do.

    With `hurry`, junk stands for a missing reply, so that a client need not wait out its timeout.
    """

    def __init__(self, path: Path, arm: SO101Emulator, *, hurry: bool = False) -> None:
        self._path, self._arm, self._missing = path, arm, _JUNK if hurry else b""
        self._ends: tuple[int, int] | None = None
        self._thread: threading.Thread | None = None
        self._heard_s = -IDLE_S
        self.plug()

    @property
    def is_connected(self) -> bool:
        return time.monotonic() - self._heard_s < IDLE_S

    def plug(self) -> None:
        if not self._ends:
            self._ends = ours, theirs = os.openpty()
            tty.setraw(theirs)
            os.set_blocking(ours, False)
            self._path.symlink_to(os.ttyname(theirs))
            self._thread = threading.Thread(target=self._serve, args=self._ends, daemon=True)
            self._thread.start()

    def unplug(self) -> None:
        self._path.unlink(missing_ok=True)
        ends, self._ends = self._ends, None
        if ends and self._thread:
            os.write(ends[1], b"\0")  # wakes the thread
            self._thread.join()
            for end in ends:
                os.close(end)

    def accept(self) -> None:
        """A client that was killed leaves its claim on a pty behind, as it would not on a port."""
        if self._ends and not self.is_connected:
            fcntl.ioctl(self._ends[1], termios.TIOCNXCL)

    def take_commands(self) -> None:
        with self._arm.lock, suppress(BlockingIOError):
            while ends := self._ends:
                replies = self._arm.receive(os.read(ends[0], 4096))
                self._heard_s = time.monotonic()
                if answer := b"".join(reply or self._missing for reply in replies):
                    os.write(ends[0], answer)

    def send_feedback(self, now_s: float) -> None:
        """Servos speak only when asked."""

    def _serve(self, ours: int, _theirs: int) -> None:
        while self._ends:
            select.select([ours], [], [], IDLE_S)
            self.take_commands()


def arm_port(path: Path, arm: ArmEmulator) -> CanPort | SerialPort:
    if isinstance(arm, SO101Emulator):
        return SerialPort(path, arm)
    assert isinstance(arm, PiperXEmulator)
    return CanPort(path, arm)


class PedalPort:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._fd: int | None = None
        self._down: set[int] = set()
        self.plug()

    def plug(self) -> None:
        if self._fd is None:
            os.mkfifo(self._path)
            self._fd = os.open(self._path, os.O_RDWR | os.O_NONBLOCK)
            for key_code in self._down:
                self._report(key_code)

    def unplug(self) -> None:
        if self._fd is not None:
            self._path.unlink()
            os.close(self._fd)
        self._fd = None

    def set(self, key_code: int, down: bool) -> bool:
        """Whether that moved the pedal, which a foot can do while it is unplugged."""
        if down == (key_code in self._down):
            return False
        self._down ^= {key_code}
        self._report(key_code)
        return True

    def _report(self, key_code: int) -> None:
        if self._fd is not None:
            os.write(self._fd, INPUT_EVENT.pack(0, 0, EV_KEY, key_code, key_code in self._down))
