"""SocketCAN for a real arm, and the same frames over a Unix socket for an emulated one."""

import struct
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Protocol

from evorl.drivers.sim_socket import connect_unix
from evorl.spec.errors import LinkError

Frame = tuple[int, bytes]

ERROR_FLAG = 0x20000000  # the adapter's own report, in place of a frame
BUS_OFF = 0x40
BUS_OFF_CAUSE = "the CAN adapter is bus-off; check the cable, then replug the adapter"
_FRAME = struct.Struct("=IB3x8s")  # Linux's can_frame: id, length and data
MAX_PACKET_BYTES = 64 * _FRAME.size  # an emulator puts several frames in one


class Line(Protocol):
    """The part of a socket that a link uses. Neither call waits."""

    def recv(self, size: int, /) -> bytes: ...

    def send(self, packet: bytes, /) -> int: ...


class CanLink:
    """It gives only the wanted frames."""

    def __init__(self, line: Line, wanted: Collection[int], close: Callable[[], None]) -> None:
        self._line, self._wanted, self.close = line, frozenset(wanted), close

    def receive(self) -> Iterator[Frame]:
        try:
            while packet := self._line.recv(MAX_PACKET_BYTES):
                for can_id, size, data in _FRAME.iter_unpack(packet):
                    if can_id in self._wanted and size == 8:
                        yield can_id, data
                    elif can_id & ERROR_FLAG and can_id & BUS_OFF:
                        raise LinkError(BUS_OFF_CAUSE)
        except BlockingIOError:
            return
        except OSError as error:
            raise LinkError(f"CAN receive failed: {error.strerror}") from error
        raise LinkError("CAN receive failed: the other end has closed")

    def send(self, frames: Iterable[Frame]) -> None:
        try:
            for can_id, data in frames:
                self._line.send(_FRAME.pack(can_id, 8, data))
        except OSError as error:
            raise LinkError(
                f"CAN send failed: {error.strerror}; check the arm's power and CAN cable"
            ) from error


def pack_frames(frames: Iterable[Frame]) -> bytes:
    return b"".join(_FRAME.pack(can_id, 8, data) for can_id, data in frames)


def unpack_frames(packet: bytes) -> list[Frame]:
    return [(can_id, data) for can_id, _, data in _FRAME.iter_unpack(packet)]


def open_link(port: str | Path, wanted: Collection[int]) -> CanLink:
    """Open a SocketCAN interface by its name, or an emulator by its socket's path."""
    if isinstance(port, Path):
        connection = connect_unix(port)
        connection.setblocking(False)
        return CanLink(connection, wanted, connection.close)
    import can
    from can.interfaces.socketcan import SocketcanBus

    # The kernel then drops the rest, which is more than half of a PiperX's traffic.
    filters: can.typechecking.CanFilters = [{"can_id": it, "can_mask": 0x7FF} for it in wanted]
    try:
        bus = SocketcanBus(port, can_filters=filters)
    except (OSError, can.CanError) as error:
        raise LinkError(f"cannot open CAN interface {port}: {error}") from error
    # Its own `recv` and `send` cost three system calls a frame, and twice the driver's CPU.
    bus.socket.setblocking(False)
    return CanLink(bus.socket, wanted, bus.shutdown)
