"""Telling devices apart by what the user does: move it, cover it, press it."""

import select
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from evorl.calibration.dialog import Dialog
from evorl.calibration.discovery import INPUT, SERIAL, find_cameras, stable_paths
from evorl.calibration.feeds import watch
from evorl.calibration.views import brightness
from evorl.drivers.can_adapters import can_adapters
from evorl.drivers.can_bus import open_link
from evorl.drivers.devices import arm_port, open_camera, under
from evorl.drivers.pedal import InputDevice
from evorl.drivers.piperx.driver import WANTED, PiperX
from evorl.drivers.so101.bus import STEPS, NoReplyError, ServoBus
from evorl.spec.arrays import Vector
from evorl.spec.errors import DeviceError, LinkError, RigError
from evorl.spec.rig import Camera

POLL_S = 0.01
LISTEN_S = 1.0
TIMEOUT_S, REPLY_TIMEOUT_S = 1.0, 0.1
MOVED_DEG = 12.0
COVERED_SHARE = 0.35  # of the brightness before
FPS = 30
ENTER_KEYS = 28, 96

Thing = TypeVar("Thing")


def arm_candidates(root: Path) -> dict[str, list[str]]:
    """The ports that each robot might be on."""
    serial = [str(name) for name in stable_paths(root, SERIAL).values()]
    return {"piperx": list(can_adapters(root)), "so101": serial}


class ArmProbe:
    """Reads an arm's angles, whatever its calibration."""

    def __init__(self, root: Path, robot: str, setting: str) -> None:
        port = arm_port(root, setting)
        self.device = (
            PiperX(open_link(port, WANTED), TIMEOUT_S)
            if robot == "piperx"
            else ServoBus(Path(port), REPLY_TIMEOUT_S)
        )

    def angles_deg(self) -> Vector | None:
        if isinstance(self.device, PiperX):
            pose = self.device.read(time.monotonic())
            return None if pose is None else pose[:6]
        try:
            return np.array([steps * 360 / STEPS for steps in self.device.positions()])
        except NoReplyError as error:
            raise DeviceError(self.device.silence() or str(error)) from error

    def require_answer(self) -> None:
        deadline_s = time.monotonic() + LISTEN_S
        while True:
            try:
                if self.angles_deg() is not None:
                    return
            except DeviceError as error:
                if isinstance(error, LinkError) or time.monotonic() > deadline_s:
                    raise
            time.sleep(POLL_S)

    def close(self) -> None:
        self.device.close()


def wait_for_one(
    dialog: Dialog, instruction: str, candidates: Callable[[], list[Thing]]
) -> Thing | None:
    """The one thing that answers to the instruction, or None if the user presses Enter."""
    dialog.prompt(instruction)
    while True:
        if len(found := candidates()) == 1:
            return found[0]
        if dialog.answer(POLL_S) is not None:
            return None


def which_arm(dialog: Dialog, probes: Mapping[str, ArmProbe], role: str) -> str:
    """The one that moves far more than any other."""
    starts: dict[str, Vector] = {}
    travel_deg = dict.fromkeys(probes, 0.0)

    def moved() -> list[str]:
        for port, probe in probes.items():
            with suppress(DeviceError):
                if (angles_deg := probe.angles_deg()) is not None:
                    way_deg = (angles_deg - starts.setdefault(port, angles_deg) + 180) % 360 - 180
                    travel_deg[port] = float(np.abs(way_deg).max())
        most_deg = max(travel_deg.values())
        return [it for it in probes if travel_deg[it] > most_deg / 3 and most_deg > MOVED_DEG]

    instruction = f"Turn the base of the {role.replace('_', ' ')} by hand, about 20°."
    if (port := wait_for_one(dialog, instruction, moved)) is None:
        raise RigError(
            f"No arm was chosen as the {role.replace('_', ' ')}. If it is too stiff to move, "
            "take its weight, and switch it off and on."
        )
    return port


def assign_cameras(root: Path, dialog: Dialog, roles: Mapping[str, str]) -> dict[str, Camera]:
    """`roles` describes each camera's name. One that the user skips is left out."""
    cameras = {str(it.path or it.serial): it for it in find_cameras(root)}
    assigned = {}
    with watch(
        {name: partial(open_camera, root, it, FPS) for name, it in cameras.items()}
    ) as feeds:
        for name in [name for name, feed in feeds.items() if feed.problem]:
            dialog.say(f"Leaving out a camera: {feeds.pop(name).problem}.")
        dialog.say(f"\nCameras found: {len(feeds)}.")
        free = dict(feeds)
        for role, description in roles.items():
            brightest = dict.fromkeys(free, 0.0)

            def covered(brightest: dict[str, float] = brightest) -> list[str]:
                now = {name: brightness(feed.shot.jpeg) for name, feed in free.items() if feed.shot}
                brightest.update({name: max(brightest[name], it) for name, it in now.items()})
                return [name for name, it in now.items() if it < COVERED_SHARE * brightest[name]]

            covered()
            instruction = f"Cover {description} with your palm, or press Enter if there is none."
            if free and (chosen := wait_for_one(dialog, instruction, covered)):
                dialog.say(f"  {role}: {chosen}")
                assigned[role] = cameras[chosen]
                del free[chosen]
    return assigned


def assign_pedals(root: Path, dialog: Dialog, uses: list[str]) -> list[tuple[Path, int]]:
    """Each pedal's device and key code. `uses` says what each is for."""
    pedals: list[tuple[Path, int]] = []
    with _input_devices(root) as devices:
        count = int(dialog.choose("\nHow many pedals are there?", ("0", "1", "2", "3"), "1"))
        # Whatever typed that answer is the keyboard, which must never be taken for a pedal.
        keyboards = {name for name, code, _ in _key_events(devices, 0.2) if code in ENTER_KEYS}
        candidates = {name: it for name, it in devices.items() if name not in keyboards}

        def pressed() -> list[tuple[Path, int]]:
            keys = [(name, code) for name, code, is_down in _key_events(candidates, 0) if is_down]
            return [key for key in keys if key not in pedals][:1]

        for use in uses[:count]:
            if not (pedal := wait_for_one(dialog, f"Press the pedal that should {use}.", pressed)):
                raise RigError(
                    "No new key came from a pedal. Each must send a key of its own. If none is "
                    "heard, install the udev rules, or join the `input` group and log in again."
                )
            dialog.say(f"  key {pedal[1]} of {pedal[0]}")
            pedals.append(pedal)
    return pedals


@contextmanager
def _input_devices(root: Path) -> Iterator[dict[Path, InputDevice]]:
    with ExitStack() as stack:
        devices = {}
        for name in stable_paths(root, INPUT).values():
            with suppress(DeviceError):
                device = InputDevice(under(root, name), grab=False)
                devices[name] = stack.enter_context(closing(device))
        yield devices


def _key_events(devices: dict[Path, InputDevice], wait_s: float) -> list[tuple[Path, int, bool]]:
    time.sleep(wait_s)
    events = []
    for name, device in devices.items():
        with suppress(DeviceError):
            while select.select([device], [], [], 0)[0]:
                events += [(name, *event) for event in device.key_events()]
    return events
