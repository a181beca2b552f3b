"""`evorl setup`, `calibrate`, `doctor`, `park` and `emulate`."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evorl.spec.errors import EvorlError

if TYPE_CHECKING:
    from evorl.drivers.devices import Devices
    from evorl.spec.calibration import Calibration
    from evorl.spec.rig import Rig

RigOption = Annotated[
    str | None, typer.Option(help="A rig file, sim-piperx or sim-so101. Default: yours.")
]


class Step(str, Enum):
    RANGES = "ranges"
    REST = "rest"
    COMMISSIONING = "commissioning"
    HOME = "home"
    VIEWS = "views"


def setup(
    rig: Annotated[
        Path | None, typer.Option(help="The rig file to write. Default: yours.", dir_okay=False)
    ] = None,
    robot: Annotated[
        str | None, typer.Option(help="piperx or so101. Default: what is plugged in.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The rig's name. Default: the robot's.")] = None,
    emulator: Annotated[
        Path | None, typer.Option(help="Use the devices of `evorl emulate` in this folder.")
    ] = None,
) -> None:
    """Find the arms, cameras and pedals, and write a rig file."""
    from evorl.calibration.dialog import Dialog
    from evorl.calibration.wizard import Wizard
    from evorl.spec.rig import RIG_NAME_PATTERN
    from evorl.spec.rig_file import default_rig_path

    if name is not None and not (re.fullmatch(RIG_NAME_PATTERN, name) and len(name) <= 40):
        raise EvorlError(f"A rig's name is up to 40 letters, digits, - and _, not {name!r}.")
    emulator = emulator and emulator.expanduser().resolve()
    if emulator and not (emulator / "dev").is_dir():
        raise EvorlError(f"No emulator is running in {emulator}. Start one with `evorl emulate`.")
    path = (rig or (emulator / "rig.yaml" if emulator else default_rig_path())).expanduser()
    Wizard(path.absolute(), emulator, Dialog()).run(robot and _robot(robot), name)
    option = "" if path == default_rig_path() else f" --rig {shlex.quote(str(path))}"
    print(f"Next: evorl calibrate{option}")


def calibrate(
    rig: RigOption = None,
    only: Annotated[
        list[Step] | None, typer.Option(help="Do just this step.", case_sensitive=False)
    ] = None,
    restore: Annotated[
        bool, typer.Option("--restore", help="Go back to the previous calibration.")
    ] = False,
) -> None:
    """Measure the arms' ranges, commission the leaders, and teach poses and views."""
    from evorl.calibration.calibrate import Calibrator, store_views
    from evorl.calibration.claim import claim_rig
    from evorl.calibration.dialog import Dialog
    from evorl.calibration.handling import wall_clock
    from evorl.calibration.store import Store
    from evorl.drivers.devices import Devices
    from evorl.spec.rig_file import load_rig

    chosen, steps = load_rig(rig), [step.value for step in only or Step]
    if chosen.is_simulated:
        raise EvorlError(
            f"Rig {chosen.name} is simulated, and needs no calibration. "
            f"To practise on a new one, run: evorl emulate {chosen.robot} FOLDER"
        )
    devices, store, dialog = Devices(chosen), Store(chosen), Dialog()
    with claim_rig(chosen):
        calibrator = Calibrator(devices, wall_clock(chosen.embodiment.cycle_hz), store, dialog)
        try:
            if restore:
                calibrator.restore()
            else:
                calibrator.run(steps)
                if Step.VIEWS.value in steps:
                    store_views(devices, store, dialog)
        finally:
            if store.backup:
                print(f"The previous calibration is kept in {store.backup}.")
    print(f"Next: evorl doctor{f' --rig {shlex.quote(rig)}' if rig else ''}")


def doctor(
    rig: RigOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Check every device, and say how to mend what fails. It moves and changes nothing."""
    from evorl.calibration.doctor import FULL_WINDOW_S, check_machine, examine
    from evorl.calibration.findings import Level
    from evorl.spec.rig_file import load_rig

    chosen = load_rig(rig)
    with _plugged_in(chosen) as (devices, calibration):
        findings = [*examine(devices, calibration, FULL_WINDOW_S).findings, *check_machine(chosen)]
    failures = sum(finding.level is Level.FAILURE for finding in findings)
    if as_json:
        listed = [finding.model_dump(mode="json") for finding in findings]
        print(json.dumps({"rig": chosen.name, "ready": not failures, "findings": listed}, indent=2))
    else:
        verdict = f"is not ready: {failures} failed" if failures else "is ready"
        print(*findings, f"Rig {chosen.name} {verdict}.", sep="\n")
    raise typer.Exit(min(failures, 1))


def park(rig: RigOption = None) -> None:
    """Lower the arms to their rest poses, then switch their motors off."""
    from evorl.calibration.handling import Stage, wall_clock
    from evorl.calibration.park import park as park_arms
    from evorl.spec.rig_file import load_rig

    chosen = load_rig(rig)
    with _plugged_in(chosen) as (devices, calibration):
        stage = Stage(devices, wall_clock(chosen.embodiment.cycle_hz))
        park_arms(stage, calibration, lambda line: print(line, flush=True))


def emulate(
    robot: Annotated[str, typer.Argument(help="piperx or so101.")],
    folder: Annotated[Path, typer.Argument(help="A new folder for its device files.")],
    single: Annotated[bool, typer.Option("--single", help="One follower and one leader.")] = False,
) -> None:
    """Emulate a rig fresh from its box, to set up, calibrate and upset without hardware."""
    from evorl.calibration.claim import claim_ports
    from evorl.sim.requirement import require_simulator

    robot, folder = _robot(robot), folder.expanduser().resolve()
    require_simulator()
    from evorl.sim.emulate import emulated_rig, run_workbench

    with claim_ports([folder]):
        run_workbench(emulated_rig(robot, single=single), folder)


def _robot(typed: str) -> str:
    from evorl.spec.embodiment import EMBODIMENTS
    from evorl.spec.rig import robot_name

    if (robot := str(robot_name(typed))) not in EMBODIMENTS:
        raise EvorlError(f"The robot must be {' or '.join(EMBODIMENTS)}, not {typed!r}.")
    return robot


@contextmanager
def _plugged_in(rig: "Rig") -> Iterator[tuple["Devices", "Calibration"]]:
    """A simulated rig gets a simulator for as long as the command lasts."""
    from evorl.calibration.claim import claim_rig
    from evorl.calibration.store import Store
    from evorl.drivers.devices import Devices
    from evorl.sim.requirement import require_simulator

    with claim_rig(rig):
        if not rig.is_simulated:
            yield Devices(rig), Store(rig).load()
            return
        require_simulator()
        from evorl.sim.emulate import simulator
        from evorl.sim.robots import simulated_calibration

        with simulator(rig) as sockets:
            yield Devices(rig, sockets), simulated_calibration(rig)
