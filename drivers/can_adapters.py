"""CAN adapters, by names that survive a reboot. `can0` goes to whichever came first."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from evorl.spec.errors import LinkError

ARPHRD_CAN = "280"
IFF_UP = 1


@dataclass(frozen=True)
class CanAdapter:
    folder: Path  # in sysfs

    @property
    def interface(self) -> str:
        return self.folder.name

    @property
    def is_up(self) -> bool:
        return bool(int(_text(self.folder / "flags") or "0", 16) & IFF_UP)

    @property
    def is_bus_off(self) -> bool:
        """The kernel says so only once on a socket, but keeps the carrier off."""
        return _text(self.folder / "carrier") == "0"

    @property
    def queue_frames(self) -> int:
        return int(_text(self.folder / "tx_queue_len") or "0")

    @property
    def names(self) -> list[str]:
        """What a rig file may call it: its serial number, its USB socket, or its interface."""
        usb = (self.folder / "device").resolve().parent
        serial, is_usb = _text(usb / "serial"), (usb / "idVendor").exists()
        names = [f"serial:{serial}"] * bool(is_usb and serial) + [f"usb:{usb.name}"] * is_usb
        return [*names, self.interface]

    @property
    def port(self) -> str | Path:
        """An emulated adapter has a link to its socket, even while it is unplugged."""
        socket = self.folder / "socket"
        return socket if socket.is_symlink() else self.interface


def can_adapters(root: Path) -> dict[str, CanAdapter]:
    """By the steadiest name that each has to itself."""
    folders = sorted(root.glob("sys/class/net/*"))
    adapters = [CanAdapter(it) for it in folders if _text(it / "type") == ARPHRD_CAN]
    names = [name for adapter in adapters for name in adapter.names]
    return {next(name for name in it.names if names.count(name) == 1): it for it in adapters}


def find_adapter(root: Path, name: str) -> CanAdapter:
    adapters = can_adapters(root)
    matches = [adapter for adapter in adapters.values() if name in adapter.names]
    if len(matches) > 1:
        raise LinkError(f"{len(matches)} CAN adapters are called {name}; run `evorl setup`")
    if not matches:
        raise LinkError(
            f"CAN adapter {name} is not plugged in (found: {', '.join(adapters) or 'none'})"
        )
    return matches[0]


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace").strip()
    return ""
