"""The wire between a driver and a simulated device."""

import socket
from pathlib import Path

from evorl.spec.errors import LinkError


def connect_unix(path: Path) -> socket.socket:
    """Connect to a simulated device."""
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    # Each packet is charged far more than its size, and the default holds only 0.2 s of frames.
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
    try:
        connection.connect(str(path.resolve()))  # a link may be too long for an address
    except OSError as error:
        connection.close()
        raise LinkError(
            "the emulated device is unplugged, or its emulator is not running"
        ) from error
    return connection
