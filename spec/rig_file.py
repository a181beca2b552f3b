"""Finding and reading rig files."""

import os
from pathlib import Path

import evorl
from evorl.spec.errors import RigError
from evorl.spec.rig import ArmPair, Arms, Camera, Control, Pedal, Rig, Scene
from evorl.spec.settings_file import find_settings, read_settings

BUILT_IN_FOLDER = Path(evorl.__file__).parent / "rigs"

_SECTIONS = (Rig, Arms, ArmPair, Camera, Pedal, Control, Scene)


def config_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser() / "evorl"


def default_rig_path() -> Path:
    return config_folder() / "rig.yaml"


def load_rig(file_or_name: str | None) -> Rig:
    """Read a rig file, a built-in rig or, given nothing, this user's own rig."""
    path = _find(file_or_name)
    rig = read_settings(path, Rig, "rig", _SECTIONS, RigError)
    return _anchor_paths(rig, path.parent)


def _find(file_or_name: str | None) -> Path:
    if file_or_name:
        return find_settings(file_or_name, BUILT_IN_FOLDER, "rig", RigError)
    if not default_rig_path().is_file():
        raise RigError(
            f"No rig is set up. Run `evorl setup`, which writes {default_rig_path()}, or try a "
            "simulated one with --rig sim-piperx (rig:=sim-piperx in ros2 launch)."
        )
    return default_rig_path()


def _anchor_paths(rig: Rig, folder: Path) -> Rig:
    """Paths in a rig file are relative to the file. A link, such as a stable name, stays one."""

    def anchored(path: Path | None) -> Path | None:
        return path and folder.resolve() / path.expanduser()

    cameras = {
        name: camera.model_copy(update={"path": anchored(camera.path)})
        for name, camera in rig.cameras.items()
    }
    scene = rig.sim.model_copy(update={"log": anchored(rig.sim.log)})
    return rig.model_copy(
        update={"cameras": cameras, "sim": scene, "emulator": anchored(rig.emulator)}
    )
