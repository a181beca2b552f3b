"""The udev rules and the CAN bring-up, which only root can install."""

import shlex
import shutil
from pathlib import Path

from evorl.spec.files import write_whole

RULES_NAME = "70-evorl.rules"  # before 73, where udev acts on `uaccess`
SCRIPT_NAME = "can-up.sh"
# A long queue would replay old commands after a break in the cable.
CAN_SETTINGS = "txqueuelen 20 up type can bitrate 1000000"
_ACCESS = 'MODE="0660", GROUP="plugdev", TAG+="uaccess"'


def write_system_files(folder: Path) -> str:
    """Returns how to install them."""
    ip = shutil.which("ip") or "/sbin/ip"
    rules = f"""\
# Written by `evorl setup`. It opens a rig's devices to the plugdev group and the local user.

# PiperX: bring each USB CAN adapter up when it is plugged in.
ACTION=="add", SUBSYSTEM=="net", DRIVERS=="gs_usb", RUN+="{ip} link set $name {CAN_SETTINGS}"

# SO-101: its driver board. ModemManager would talk to the servos.
SUBSYSTEM=="tty", ATTRS{{idVendor}}=="1a86", {_ACCESS}, ENV{{ID_MM_DEVICE_IGNORE}}="1"

SUBSYSTEM=="video4linux", SUBSYSTEMS=="usb", TAG+="uaccess"

# Pedals, by name, so that keyboards stay private.
SUBSYSTEM=="input", KERNEL=="event*", ATTRS{{product}}=="*[Ff]oot*|*[Pp]edal*", {_ACCESS}
"""
    script = f"""\
#!/bin/sh
# Written by `evorl setup`. It brings up each CAN interface that is down, as a PiperX needs it.
set -e
for name in $(ip -brief link show type can | awk '$2 == "DOWN" {{ print $1 }}'); do
    ip link set "$name" {CAN_SETTINGS}
done
"""
    write_whole(folder / RULES_NAME, rules.encode())
    write_whole(folder / SCRIPT_NAME, script.encode())
    return (
        f"  sudo cp {shlex.quote(str(folder / RULES_NAME))} /etc/udev/rules.d/\n"
        "  sudo udevadm control --reload && sudo udevadm trigger\n"
        f"  sudo sh {shlex.quote(str(folder / SCRIPT_NAME))}    # PiperX only"
    )
