"""USB foot switches, read from their Linux input devices, so that they need no display."""

import fcntl
import os
import select
import stat
import struct
import time
from collections.abc import Sequence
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


class InputDevice:
    """With `grab`, nothing else gets its keys, so that it does not type into the terminal."""

    def __init__(self, path: Path, *, grab: bool) -> None:
        self._path = path
        self.keys_down_at_first = 0  # one bit for each key code
        try:
            self._fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except PermissionError as error:
            raise DeviceError(
                f"no permission to read {path}; install the udev rules of `evorl setup`"
            ) from error
        except OSError as error:
            raise DeviceError(f"{path} is not plugged in") from error
        if grab and stat.S_ISCHR(os.fstat(self._fd).st_mode):
            try:
                fcntl.ioctl(self._fd, EVIOCGRAB, 1)
                bitmap = fcntl.ioctl(self._fd, EVIOCGKEY, bytes(96))
                self.keys_down_at_first = int.from_bytes(bitmap, "little")
            except OSError as error:
                self.close()
                raise DeviceError(f"cannot take {path} for ourselves: {error.strerror}") from error

    def fileno(self) -> int:
        return self._fd

    def key_events(self) -> list[tuple[int, bool]]:
        """Each key event since the last call: its code, and whether the key is down."""
        try:
            data = os.read(self._fd, 64 * INPUT_EVENT.size)
        except BlockingIOError:
            return []
        except OSError:
            data = b""
        if not data:
            raise DeviceError(f"{self._path} was unplugged")
        events = INPUT_EVENT.iter_unpack(data)
        # A value of 2 is auto-repeat: still down.
        return [(code, value != 0) for _, _, kind, code, value in events if kind == EV_KEY]

    def close(self) -> None:
        os.close(self._fd)


class FootSwitches:
    """Each is a device and a key code. Several may share a device."""

    def __init__(self, switches: Sequence[tuple[Path, int]]) -> None:
        self._debouncers = {switch: Debouncer() for switch in switches}
        self._devices: dict[Path, InputDevice] = {}
        try:
            for (path, key_code), debouncer in self._debouncers.items():
                if path not in self._devices:
                    self._devices[path] = InputDevice(path, grab=True)
                if self._devices[path].keys_down_at_first >> key_code & 1:
                    debouncer.feed(True, time.monotonic())
        except DeviceError:
            self.close()
            raise

    def wait(self, timeout_s: float) -> list[bool]:
        """Which pedals are down, as soon as one moves or when the time is up."""
        select.select(self._devices.values(), [], [], timeout_s)
        now_s = time.monotonic()
        for path, device in self._devices.items():
            for key_code, is_down in device.key_events():
                if debouncer := self._debouncers.get((path, key_code)):
                    debouncer.feed(is_down, now_s)
        return [debouncer.is_pressed(now_s) for debouncer in self._debouncers.values()]

    def close(self) -> None:
        for device in self._devices.values():
            device.close()
