"""A USB foot switch, read from its Linux input device, so that it needs no display."""

import fcntl
import os
import select
import stat
import struct
import time
from pathlib import Path

from evorl.spec.errors import DeviceError

INPUT_EVENT = struct.Struct("llHHi")  # seconds, microseconds, type, code, value
EV_KEY = 1
EVIOCGRAB = 0x40044590
EVIOCGKEY = 0x80604518  # for a bitmap of 96 bytes
RELEASE_SETTLE_S = 0.03


class Debouncer:
    """A press counts at once. A release counts once the contact has stayed open."""

    def __init__(self) -> None:
        self._pressed = False
        self._opened_s: float | None = None

    def feed(self, closed: bool, now_s: float) -> None:
        if closed:
            self._pressed, self._opened_s = True, None
        elif self._opened_s is None:
            self._opened_s = now_s

    def is_pressed(self, now_s: float) -> bool:
        if self._opened_s is not None and now_s - self._opened_s >= RELEASE_SETTLE_S:
            self._pressed, self._opened_s = False, None
        return self._pressed


class FootSwitch:
    def __init__(self, device: Path, key_code: int) -> None:
        self._device = device
        self._key_code = key_code
        self._debouncer = Debouncer()
        try:
            self._fd = os.open(device, os.O_RDONLY | os.O_NONBLOCK)
        except PermissionError as error:
            raise DeviceError(f"no permission to read {device}; join the `input` group") from error
        except OSError as error:
            raise DeviceError(f"{device} is not plugged in") from error
        if stat.S_ISCHR(os.fstat(self._fd).st_mode):
            try:
                fcntl.ioctl(self._fd, EVIOCGRAB, 1)  # or it would type into the terminal
                keys_down = int.from_bytes(fcntl.ioctl(self._fd, EVIOCGKEY, bytes(96)), "little")
                self._debouncer.feed(bool(keys_down >> key_code & 1), time.monotonic())
            except OSError as error:
                self.close()
                raise DeviceError(
                    f"cannot take {device} for ourselves: {error.strerror}"
                ) from error

    def wait(self, timeout_s: float) -> bool:
        """Whether the pedal is down, as soon as it moves or when the time is up."""
        select.select([self._fd], [], [], timeout_s)
        now_s = time.monotonic()
        for _, _, kind, code, value in INPUT_EVENT.iter_unpack(self._read()):
            if kind == EV_KEY and code == self._key_code:
                self._debouncer.feed(value != 0, now_s)  # 2 is auto-repeat: still down
        return self._debouncer.is_pressed(now_s)

    def close(self) -> None:
        os.close(self._fd)

    def _read(self) -> bytes:
        try:
            data = os.read(self._fd, 64 * INPUT_EVENT.size)
        except BlockingIOError:
            return b""
        except OSError:
            data = b""
        if not data:
            raise DeviceError(f"{self._device} was unplugged")
        return data
