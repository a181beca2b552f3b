"""The simulated devices' ends of the wires: CAN and camera sockets, and the pedal's FIFO."""

import os
import socket
from collections import deque
from contextlib import suppress
from pathlib import Path

import can

from evorl.drivers.can_bus import MAX_PACKET_BYTES, pack_frames, unpack_frames
from evorl.drivers.pedal import EV_KEY, INPUT_EVENT
from evorl.drivers.piperx import codec
from evorl.sim.piperx_emulator import PiperXEmulator


class Port:
    """A socket that serves its newest client, and drops what that client is too slow to take."""

    def __init__(self, path: Path) -> None:
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(str(path))
        self._listener.listen()
        self._listener.setblocking(False)
        self._client: socket.socket | None = None

    @property
    def is_connected(self) -> bool:
        return self._client is not None

    def accept(self) -> None:
        with suppress(BlockingIOError):
            client = self._listener.accept()[0]
            self._hang_up()
            client.setblocking(False)
            client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
            self._client = client

    def send(self, packet: bytes) -> None:
        if self._client:
            with suppress(BlockingIOError, ConnectionError):
                self._client.send(packet)

    def receive(self) -> list[bytes]:
        packets = []
        while self._client:
            try:
                packet = self._client.recv(MAX_PACKET_BYTES)
            except BlockingIOError:
                break
            except ConnectionResetError:
                continue  # said once, and what the client last sent is still to be read
            packets.append(packet) if packet else self._hang_up()
        return packets

    def _hang_up(self) -> None:
        if self._client:
            self._client.close()
        self._client = None


class CanPort(Port):
    def __init__(self, path: Path, arm: PiperXEmulator) -> None:
        super().__init__(path)
        self._arm = arm
        self._known: dict[str, object] = {}

    def take_commands(self) -> list[dict[str, object]]:
        """Returns what they changed: the position target, or whether the arm is free."""
        changes: list[dict[str, object]] = []
        for packet in self.receive():
            for can_id, data in unpack_frames(packet):
                self._arm.receive(can_id, data)
                free = self._arm.move_mode == codec.MOVE_MIT
                if can_id == codec.MODE:
                    changes += self._change("free", free)
                elif can_id in (codec.JOINT_TARGETS[-1], codec.GRIPPER_TARGET) and not free:
                    changes += self._change("target", self._arm.target.tolist())
        return changes

    def _change(self, name: str, value: object) -> list[dict[str, object]]:
        previous, self._known[name] = self._known.get(name), value
        return [] if value == previous else [{name: value}]

    def send_feedback(self, now_s: float) -> None:
        self.send(pack_frames(self._arm.feedback(now_s)))


class DirectBus(can.BusABC):
    """The same frames with no socket between, for running in lockstep."""

    def __init__(self, arm: PiperXEmulator) -> None:
        super().__init__(channel="direct")
        self._arm = arm
        self._feedback: deque[tuple[int, bytes]] = deque()

    def send_feedback(self, now_s: float) -> None:
        self._feedback.extend(self._arm.feedback(now_s))

    def send(self, msg: can.Message, timeout: float | None = None) -> None:
        self._arm.receive(msg.arbitration_id, bytes(msg.data))

    def recv(self, timeout: float | None = None) -> can.Message | None:
        if not self._feedback:
            return None
        can_id, data = self._feedback.popleft()
        return can.Message(arbitration_id=can_id, data=data, is_extended_id=False)


class PedalPort:
    def __init__(self, path: Path, key_code: int) -> None:
        os.mkfifo(path)
        self._fd = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        self._key_code = key_code
        self._down = False

    def set(self, down: bool) -> bool:
        """Whether that moved the pedal."""
        moved, self._down = down != self._down, down
        if moved:
            os.write(self._fd, INPUT_EVENT.pack(0, 0, EV_KEY, self._key_code, down))
        return moved
