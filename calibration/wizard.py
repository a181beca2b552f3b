"""From a table of plugged-in devices to a rig file."""

from contextlib import ExitStack, closing, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml

from evorl.calibration.claim import claim_ports
from evorl.calibration.dialog import Dialog
from evorl.calibration.identify import (
    ArmProbe,
    arm_candidates,
    assign_cameras,
    assign_pedals,
    which_arm,
)
from evorl.calibration.store import lerobot_folder, read_servos
from evorl.calibration.system_files import write_system_files
from evorl.drivers.devices import SYSTEM_ROOT, arm_port
from evorl.drivers.piperx.driver import PiperX
from evorl.drivers.so101.bus import ServoBus, first_difference
from evorl.spec.embodiment import EMBODIMENTS
from evorl.spec.errors import DeviceError, LinkError, RigError
from evorl.spec.files import write_whole
from evorl.spec.rig import PEDALS, ROLES, SIDES, Rig

# The same taps, whichever pedal they are on. With a policy, a long press of the first takes over.
MARKS = {"tap": "start", "double_tap": "success", "triple_tap": "failure", "long_press": "discard"}
PEDAL_USES = ["take over", "start and mark episodes", "pause"]
HEADER = """\
# Written by `evorl setup`. For steady pictures, give each camera an `exposure_ms` and a
# `white_balance_k`. docs/rigs.md lists every setting.
"""


class Wizard:
    def __init__(self, path: Path, emulator: Path | None, dialog: Dialog) -> None:
        self._path, self._emulator, self._dialog = path, emulator, dialog
        self._root = emulator or SYSTEM_ROOT

    def run(self, robot: str | None, name: str | None) -> Rig:
        try:
            installation = write_system_files(self._path.parent)
        except OSError as error:
            raise RigError(f"Cannot write to {self._path.parent}: {error.strerror}.") from error
        robot = robot or self._choose_robot()
        settings: dict[str, Any] = {
            "name": name or f"{'emulated-' if self._emulator else ''}{robot}",
            "robot": robot,
            "arms": self._arms(robot, installation),
        }
        settings["cameras"] = self._cameras(robot, list(settings["arms"]))
        settings |= self._pedals()
        if self._emulator:
            settings["emulator"] = str(self._emulator)
        rig = Rig.model_validate(settings)
        self._write(settings)
        self._dialog.say(f"\nWrote {self._path}.")
        self._dialog.say(
            f"On a real rig, install these, so that it comes up by itself:\n{installation}"
        )
        return rig

    def _choose_robot(self) -> str:
        robots = [robot for robot, ports in arm_candidates(self._root).items() if ports]
        if not robots:
            raise RigError(
                "No CAN adapter and no serial port is plugged in. To try setup with no "
                "hardware, run `evorl emulate`."
            )
        return robots[0] if len(robots) == 1 else self._dialog.choose("Which robot?", robots)

    def _arms(self, robot: str, installation: str) -> dict[str, dict[str, str]]:
        dialog = self._dialog
        while True:
            with ExitStack() as stack:
                probes, troubles = self._probe(robot, stack)
                dialog.say(f"{EMBODIMENTS[robot].title} arms found: {len(probes)}.")
                for port, error in troubles.items():
                    dialog.say(f"  {port}: {error}.")
                if len(probes) >= 4 or (
                    len(probes) >= 2
                    and (len(probes) + len(troubles) == 2 or dialog.confirm("Go on with one pair?"))
                ):
                    return self._assign(probes)
            if any(isinstance(error, LinkError) for error in troubles.values()):
                dialog.say(f"In another terminal, run:\n{installation}")
            dialog.wait("A rig needs two or four. Put that right")

    def _probe(
        self, robot: str, stack: ExitStack
    ) -> tuple[dict[str, ArmProbe], dict[str, DeviceError]]:
        probes, troubles = {}, {}
        for port in arm_candidates(self._root)[robot]:
            probe = None
            try:
                stack.enter_context(claim_ports([arm_port(self._root, port)]))
                probe = stack.enter_context(closing(ArmProbe(self._root, robot, port)))
                probe.require_answer()
                probes[port] = probe
            except DeviceError as error:
                troubles[port] = error
                if probe and isinstance(probe.device, PiperX) and not isinstance(error, LinkError):
                    self._offer_follower_role(port, probe.device, error)
        return probes, troubles

    def _offer_follower_role(self, port: str, arm: PiperX, error: DeviceError) -> None:
        """An arm that is sold as a leader obeys nothing, and may not even report."""
        question = f"{port}: {error}.\nIf it is in the vendor's leader mode, take it out of that?"
        if self._dialog.confirm(question):
            with suppress(LinkError):
                arm.take_follower_role()
            self._dialog.say("Lay it at rest, and switch it off and on.")

    def _assign(self, probes: dict[str, ArmProbe]) -> dict[str, dict[str, str]]:
        sides = SIDES if len(probes) >= 4 else SIDES[1:]
        if len(sides) > 1:
            self._dialog.say("Left and right are as seen from behind the arms.")
        arms: dict[str, dict[str, str]] = {side: {} for side in sides}
        for side in sides:
            for role in ROLES:
                port = which_arm(self._dialog, probes, f"{side}_{role}" if len(sides) > 1 else role)
                self._dialog.say(f"  {side}_{role}: {port}")
                arms[side][role], device = port, probes.pop(port).device
                if isinstance(device, ServoBus) and (found := self._calibration_id(device, role)):
                    self._dialog.say(f"  Its servos hold LeRobot's calibration {found}.")
                    arms[side][f"{role}_id"] = found
        return arms

    def _calibration_id(self, bus: ServoBus, role: str) -> str | None:
        held = bus.calibration()
        for path in sorted(lerobot_folder(role, self._emulator).glob("*.json")):
            with suppress(RigError):
                if not first_difference(read_servos(path), held):
                    return path.stem
        return None

    def _cameras(self, robot: str, sides: list[str]) -> dict[str, dict[str, Any]]:
        fixed, *wrists = EMBODIMENTS[robot].cameras
        roles = {fixed: "the camera that overlooks the table"}
        for side, name in zip(SIDES, wrists, strict=True):
            if side in sides:
                roles[name] = f"the {f'{side} ' if len(sides) > 1 else ''}wrist camera"
        while not (cameras := assign_cameras(self._root, self._dialog, roles)):
            self._dialog.wait("A rig needs a camera. Plug one in")
        return {
            name: camera.model_dump(mode="json", exclude_none=True)
            | {"mount": "fixed" if name == fixed else "wrist"}
            for name, camera in cameras.items()
        }

    def _pedals(self) -> dict[str, dict[str, Any]]:
        pedals = assign_pedals(self._root, self._dialog, PEDAL_USES)
        uses = [MARKS] if len(pedals) == 1 else [{}, MARKS, {"tap": "pause"}]
        return {
            name: {"device": str(device), "key_code": key_code} | use
            for name, (device, key_code), use in zip(PEDALS, pedals, uses, strict=False)
        }

    def _write(self, settings: dict[str, Any]) -> None:
        path = self._path
        if path.exists():
            old = path.with_name(f"{path.name}.{datetime.now():%Y%m%dT%H%M%S}")
            write_whole(old, path.read_bytes())
            self._dialog.say(f"The old rig file is kept as {old}.")
        text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, width=1000)
        write_whole(path, (HEADER + text).encode())
