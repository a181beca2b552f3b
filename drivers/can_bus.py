"""SocketCAN for a real arm, and the same frames over a Unix socket for an emulated one."""

import socket
import struct
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import can

from evorl.drivers.sim_socket import connect_unix
from evorl.spec.errors import LinkError

Frame = tuple[int, bytes]

ERROR_FLAG = 0x20000000  # the adapter's own report, in place of a frame
BUS_OFF = 0x40
BUS_OFF_CAUSE = "the CAN adapter is bus-off; check the cable, then replug the adapter"
_FRAME = struct.Struct("<I4x8s")  # Linux's can_frame, always with eight data bytes
MAX_PACKET_BYTES = 64 * _FRAME.size


class CanLink:
    """A bus that never waits, and that gives only the wanted frames."""

    def __init__(self, bus: can.BusABC, wanted: Collection[int]) -> None:
        self._bus, self._wanted = bus, frozenset(wanted)
        # The kernel then drops the rest, which is more than half of a PiperX's traffic.
        bus.set_filters([{"can_id": can_id, "can_mask": 0x7FF} for can_id in wanted])

    def receive(self) -> Iterator[Frame]:
        try:
            while (message := self._bus.recv(0)) is not None:
                if message.is_error_frame:
                    if message.arbitration_id & BUS_OFF:
                        raise LinkError(BUS_OFF_CAUSE)
                elif message.dlc == 8 and message.arbitration_id in self._wanted:
                    yield message.arbitration_id, bytes(message.data)
        except can.CanError as error:
            raise LinkError(f"CAN receive failed: {error}") from error

    def send(self, frames: Iterable[Frame]) -> None:
        try:
            for can_id, data in frames:
                self._bus.send(can.Message(arbitration_id=can_id, data=data, is_extended_id=False))
        except can.CanError as error:
            raise LinkError(f"CAN send failed: {error}") from error

    def close(self) -> None:
        self._bus.shutdown()


def pack_frames(frames: Iterable[Frame]) -> bytes:
    return b"".join(_FRAME.pack(*frame) for frame in frames)


def unpack_frames(packet: bytes) -> Iterable[Frame]:
    return _FRAME.iter_unpack(packet)


class QueuedBus(can.BusABC):
    """The receiving side of an emulated interface. It never waits, whatever the timeout."""

    def __init__(self) -> None:
        self._queue: deque[Frame] = deque()
        self._passed: set[int] = set()
        super().__init__(channel="emulated")

    def deliver(self, frames: Iterable[Frame]) -> None:
        passed = self._passed
        self._queue.extend(it for it in frames if not passed or it[0] in passed or it[0] > 0x7FF)

    def recv(self, timeout: float | None = None) -> can.Message | None:
        if not self._queue:
            return None
        can_id, data = self._queue.popleft()
        return can.Message(
            arbitration_id=can_id & 0x7FF,
            data=data,
            is_extended_id=False,
            is_error_frame=bool(can_id & ERROR_FLAG),
        )

    def _apply_filters(self, filters: can.typechecking.CanFilters | None) -> None:
        self._passed = {it["can_id"] for it in filters or []}


class UnixCanBus(QueuedBus):
    """A packet holds one frame or several."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__()
        self._connection = connection
        self._connection.setblocking(False)

    def send(self, msg: can.Message, timeout: float | None = None) -> None:
        try:
            self._connection.send(_FRAME.pack(msg.arbitration_id, msg.data))
        except OSError as error:
            raise can.CanOperationError(str(error.strerror)) from error

    def recv(self, timeout: float | None = None) -> can.Message | None:
        while not self._queue:
            try:
                packet = self._connection.recv(MAX_PACKET_BYTES)
            except BlockingIOError:
                break
            except OSError as error:
                raise can.CanOperationError(str(error.strerror)) from error
            if not packet:
                raise can.CanOperationError("the other end has closed")
            self.deliver(unpack_frames(packet))
        return super().recv()

    def shutdown(self) -> None:
        super().shutdown()
        self._connection.close()


def open_bus(port: str | Path) -> can.BusABC:
    """Open a SocketCAN interface by its name, or an emulator by its socket's path."""
    if isinstance(port, Path):
        return UnixCanBus(connect_unix(port))
    try:
        return can.Bus(channel=port, interface="socketcan", ignore_config=True)
    except (OSError, can.CanError) as error:
        raise LinkError(f"cannot open CAN interface {port}: {error}") from error
