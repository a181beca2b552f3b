"""Every check of a rig. None of them moves an arm, or writes to a device or a file."""

import re
import resource
import shutil
from collections.abc import Iterator
from contextlib import closing
from importlib.util import find_spec
from os import geteuid
from pathlib import Path

import numpy as np

from evorl.calibration.arm_checks import Survey, check_arms
from evorl.calibration.camera_checks import check_cameras
from evorl.calibration.discovery import INPUT, SERIAL, VIDEO, stable_paths
from evorl.calibration.findings import Finding, Level, failure, ok, warning
from evorl.calibration.handling import Stage, wall_clock
from evorl.calibration.store import Store
from evorl.drivers.can_adapters import can_adapters
from evorl.drivers.devices import Devices, under
from evorl.drivers.piperx.guardian import REAL_TIME_PRIORITY
from evorl.spec.calibration import Calibration
from evorl.spec.errors import DeviceError, RigError
from evorl.spec.rig import PEDALS, Rig

FULL_WINDOW_S, QUICK_WINDOW_S = 3.0, 1.0
MAX_QUEUE_FRAMES = 64
_KERNEL_NAME = re.compile(r"can\d+|/dev/(ttyACM|ttyUSB|video|input/event)\d+")


def examine(devices: Devices, calibration: Calibration, window_s: float) -> Survey:
    rig = devices.rig
    survey = check_arms(Stage(devices, wall_clock(rig.embodiment.cycle_hz)), calibration)
    survey.findings[:0] = [*check_names(devices), *_check_can_queues(devices)]
    survey.findings += check_cameras(devices, window_s, _followers_rest(rig, survey))
    survey.findings += _check_pedals(devices)
    return survey


def preflight(rig: Rig) -> Survey:
    """The quick form, which a run must pass before any motor comes on."""
    survey = examine(Devices(rig), Store(rig).load(), QUICK_WINDOW_S)
    if failures := [str(it) for it in survey.findings if it.level is Level.FAILURE]:
        raise RigError("\n".join([f"Rig {rig.name} is not ready. Nothing has moved.", *failures]))
    return survey


def check_machine(rig: Rig) -> Iterator[Finding]:
    if not find_spec("rclpy"):
        yield failure("ROS 2", "not found; source its setup.bash, or install evorl's `ros` extra")
    if geteuid() and 0 <= resource.getrlimit(resource.RLIMIT_RTPRIO)[0] < REAL_TIME_PRIORITY:
        text = "no real-time priority, so ticks may be late; put `USER - rtprio 20` in "
        yield warning("timing", text + "/etc/security/limits.conf, and log in again")
    if rig.sounds and not shutil.which("aplay"):
        yield warning("sounds", "there is no `aplay`, so only a bell; install alsa-utils")


def _followers_rest(rig: Rig, survey: Survey) -> bool:
    def rests(name: str) -> bool:
        rest, pose = survey.calibration.arm(name).rest, survey.poses.get(name)
        if rest is None or pose is None:
            return False
        return rig.arm_joints.worst_gap(pose, np.array(rest))[1] <= rig.embodiment.slack_deg

    return all(rests(f"{side}_follower") for side in rig.sides)


def check_names(devices: Devices) -> Iterator[Finding]:
    """The kernel numbers devices in the order that it meets them, so roles would swap."""
    rig, root = devices.rig, devices.root
    names = rig.arm_ports | {name: str(it.path) for name, it in rig.cameras.items()}
    names |= {name: pedal.device for name, pedal in zip(PEDALS, rig.pedals, strict=False)}
    stable: dict[str | Path, str | Path] = {
        it.interface: name for name, it in can_adapters(root).items()
    }
    for kind in (SERIAL, VIDEO, INPUT):
        stable.update(stable_paths(root, kind).items())
    for subject, name in names.items():
        if _KERNEL_NAME.fullmatch(name):
            better = stable.get(under(root, name).resolve() if "/" in name else name, name)
            if better != name:
                text = f"{name} may be another device after a reboot; write {better} in its place"
                yield failure(subject, text)


def _check_can_queues(devices: Devices) -> Iterator[Finding]:
    for adapter in can_adapters(devices.root).values():
        is_ours = set(adapter.names) & set(devices.rig.arm_ports.values())
        if is_ours and adapter.queue_frames > MAX_QUEUE_FRAMES:
            text = (
                f"its queue of {adapter.queue_frames} frames would replay old commands after a "
                f"break; run `sudo ip link set {adapter.interface} txqueuelen 20`"
            )
            yield failure(adapter.interface, text)


def _check_pedals(devices: Devices) -> Iterator[Finding]:
    if not devices.rig.pedals:
        return
    try:
        with closing(devices.pedals()) as pedals:
            held = [str(number) for number, is_down in enumerate(pedals.wait(0), 1) if is_down]
    except DeviceError as error:
        yield failure("pedals", str(error))
    else:
        down = f"pedal {' and '.join(held)} is down; see that nothing stands on it"
        yield warning("pedals", down) if held else ok("pedals", "plugged in")
