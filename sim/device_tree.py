"""The files by which Linux shows a rig's devices, for emulated ones, in a folder of their own."""

import os
import random
import shutil
from pathlib import Path

from evorl.drivers.devices import PEDAL_SOCKET
from evorl.spec.rig import Rig

PEDAL_NAME = "usb-PCsensor_FootSwitch-event-kbd"


class DeviceTree:
    """Each entry links to the socket, pty or FIFO that `LiveRig` keeps under its role's name."""

    def __init__(self, folder: Path, rig: Rig) -> None:
        self._folder = folder
        self.interfaces: dict[str, Path] = {}
        self.remove()
        # The kernel's numbers say nothing of the roles.
        shuffled = random.Random(1).sample
        for number, arm in enumerate(shuffled(list(rig.arm_ports), len(rig.arm_ports))):
            serial = f"{list(rig.arm_ports).index(arm) * 7919 + 58000:08X}"
            add = self._add_can_adapter if rig.robot == "piperx" else self._add_serial_port
            add(arm, number, serial)
        for number, camera in enumerate(shuffled(list(rig.cameras), len(rig.cameras))):
            node = self._link(f"dev/video{2 * number}", camera)
            self._link(
                f"dev/v4l/by-path/pci-0000:00:14.0-usb-0:{number + 5}:1.0-video-index0", node
            )
            # Identical cameras share one serial number, so the last one takes the name.
            self._link("dev/v4l/by-id/usb-Emulated_Camera_0001-video-index0", node)
        self._link(f"dev/input/by-id/{PEDAL_NAME}", self._link("dev/input/event7", PEDAL_SOCKET))

    def show_link(self, arm: str, *, is_up: bool = True, is_bus_off: bool = False) -> None:
        (self.interfaces[arm] / "carrier").write_text("0\n" if is_bus_off else "1\n")
        (self.interfaces[arm] / "flags").write_text("0x40081\n" if is_up else "0x40080\n")

    def remove(self) -> None:
        for part in ("dev", "sys"):
            shutil.rmtree(self._folder / part, ignore_errors=True)

    def _add_can_adapter(self, arm: str, number: int, serial: str) -> None:
        usb, interface = f"sys/devices/usb1/1-{number + 1}", f"sys/class/net/can{number}"
        (self._folder / usb / f"1-{number + 1}:1.0").mkdir(parents=True)
        self._link(f"{interface}/device", f"{usb}/1-{number + 1}:1.0")
        self._link(f"{interface}/socket", arm)
        files = {f"{usb}/serial": serial, f"{usb}/idVendor": "1d50"}
        files |= {f"{interface}/type": "280", f"{interface}/tx_queue_len": "10"}
        for name, text in files.items():
            (self._folder / name).write_text(f"{text}\n")
        self.interfaces[arm] = self._folder / interface
        self.show_link(arm)

    def _add_serial_port(self, arm: str, number: int, serial: str) -> None:
        node = self._link(f"dev/ttyACM{number}", arm)
        self._link(f"dev/serial/by-id/usb-1a86_USB_Single_Serial_{serial}-if00", node)
        self._link(f"dev/serial/by-path/pci-0000:00:14.0-usb-0:{number + 1}:1.0", node)

    def _link(self, name: str, target: str) -> str:
        link = self._folder / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(os.path.relpath(self._folder / target, link.parent))
        return name
