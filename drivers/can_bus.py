"""SocketCAN for a real arm, and the same frames over a Unix socket for an emulated one."""

import socket
import struct
from collections import deque
from collections.abc import Iterable
from pathlib import Path

import can

from evorl.drivers.sim_socket import connect_unix
from evorl.spec.errors import DeviceError

_FRAME = struct.Struct("<I4x8s")  # Linux's can_frame, always with eight data bytes
MAX_PACKET_BYTES = 64 * _FRAME.size


def pack_frames(frames: Iterable[tuple[int, bytes]]) -> bytes:
    return b"".join(_FRAME.pack(*frame) for frame in frames)


def unpack_frames(packet: bytes) -> Iterable[tuple[int, bytes]]:
    return _FRAME.iter_unpack(packet)


class UnixCanBus(can.BusABC):
    """Never blocks, whatever the timeout. A packet holds one frame or several."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__(channel="unix")
        self._connection = connection
        self._connection.setblocking(False)
        self._received: deque[tuple[int, bytes]] = deque()

    def send(self, msg: can.Message, timeout: float | None = None) -> None:
        try:
            self._connection.send(_FRAME.pack(msg.arbitration_id, msg.data))
        except OSError as error:
            raise can.CanOperationError(str(error.strerror)) from error

    def recv(self, timeout: float | None = None) -> can.Message | None:
        if not self._received:
            try:
                self._received.extend(unpack_frames(self._connection.recv(MAX_PACKET_BYTES)))
            except BlockingIOError:
                return None
            except OSError as error:
                raise can.CanOperationError(str(error.strerror)) from error
            if not self._received:
                raise can.CanOperationError("the other end has closed")
        can_id, data = self._received.popleft()
        return can.Message(arbitration_id=can_id, data=data, is_extended_id=False)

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
        raise DeviceError(f"cannot open CAN interface {port}: {error}") from error
