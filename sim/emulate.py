"""Keeping emulated devices running: for a user at a terminal, or for the length of one command."""

import os
import select
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from evorl.drivers.devices import PEDAL_SOCKET
from evorl.sim.live import LiveRig
from evorl.sim.robots import new_world
from evorl.sim.workbench import Workbench
from evorl.spec.errors import EvorlError
from evorl.spec.lifetime import StopFlag
from evorl.spec.rig import Rig
from evorl.spec.rig_file import load_rig

MARKER = ".evorl-emulator"
MAX_FOLDER_BYTES = 80  # a socket's address holds 107


def emulated_rig(robot: str, *, single: bool) -> Rig:
    """The built-in rig's devices, with cameras of the usual size."""
    settings = load_rig(f"sim-{robot}").model_dump(mode="json")
    for camera in settings["cameras"].values():
        camera |= {"width_px": 640, "height_px": 480}
    if single:
        settings["arms"]["left"] = None
        settings["cameras"] = {
            name: it for name, it in settings["cameras"].items() if "left" not in name
        }
    return Rig.model_validate(settings)


def run_workbench(rig: Rig, folder: Path) -> None:
    """Until Ctrl-C. The end of the input ends only the typing."""
    should_stop = StopFlag()
    _prepare(folder, rig)
    world = new_world(rig, 0)
    world.unbox()
    with closing(Workbench(world, folder, lambda line: print(line, flush=True))) as bench:
        print(
            f"A new {rig.embodiment.title} rig is plugged in: "
            f"{', '.join([*rig.arm_ports, *rig.cameras])} and three pedals.\n"
            f"In another terminal, run: evorl setup --emulator {folder}\n"
            "What you type here is your hands and feet. Try `help`. Ctrl-C ends it.",
            flush=True,
        )
        inputs, typed = [sys.stdin], b""
        for _ in bench.live.steps():
            if should_stop():
                return
            if select.select(inputs, [], [], 0)[0]:
                more = os.read(sys.stdin.fileno(), 4096)
                *lines, typed = (typed + more).split(b"\n")
                inputs *= bool(more)
                for line in lines:
                    bench.enqueue(line.decode(errors="replace"))
            bench.step()


def _prepare(folder: Path, rig: Rig) -> None:
    if len(bytes(folder)) > MAX_FOLDER_BYTES:
        raise EvorlError(f"{folder} is too long a path for sockets. Name a shorter one.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()) and not (folder / MARKER).exists():
            raise EvorlError(f"{folder} holds other files. Name a new or empty folder.")
        (folder / MARKER).touch()
    except OSError as error:
        raise EvorlError(f"Cannot write to {folder}: {error.strerror}.") from error
    for name in (*rig.arm_ports, *rig.cameras, PEDAL_SOCKET):
        (folder / name).unlink(missing_ok=True)  # left by an emulator that was killed


@contextmanager
def simulator(rig: Rig) -> Iterator[Path]:
    """A simulated rig's devices, as a run leaves them. Gives the folder of their sockets."""
    is_up, should_stop = threading.Event(), threading.Event()
    errors: list[EvorlError] = []

    def run() -> None:
        try:
            with closing(LiveRig(new_world(rig, 0), Path(folder))) as live:
                for _ in live.steps():
                    is_up.set()
                    if should_stop.is_set():
                        return
        except EvorlError as error:
            errors.append(error)
        finally:
            is_up.set()

    with tempfile.TemporaryDirectory(prefix="evorl-") as folder:
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        try:
            is_up.wait()
            if errors:
                raise errors[0]
            yield Path(folder)
        finally:
            should_stop.set()
            thread.join()
