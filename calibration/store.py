"""Where a rig's calibration is kept. An SO-101's own part stays in LeRobot's files."""

import json
import os
import shutil
from datetime import datetime, timezone
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from evorl.spec.calibration import FORMAT_VERSION, ArmCalibration, Calibration, Servos
from evorl.spec.embodiment import SO101
from evorl.spec.errors import RigError
from evorl.spec.files import write_whole
from evorl.spec.record import first_problem
from evorl.spec.rig import Rig
from evorl.spec.rig_file import config_folder

MAX_BYTES = 1 << 20
_LEROBOT_FOLDERS = {"follower": "robots/so_follower", "leader": "teleoperators/so_leader"}
_SERVOS = TypeAdapter(Servos)


class _Version(BaseModel):
    format_version: int


def lerobot_folder(role: str, emulator: Path | None) -> Path:
    """As LeRobot finds it. An emulated rig's files stay out of the real ones' way."""
    if emulator:
        return emulator / "lerobot/calibration" / _LEROBOT_FOLDERS[role]
    setting = os.environ.get
    hub = setting("HF_HOME") or f"{setting('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    home = setting("HF_LEROBOT_HOME") or f"{hub}/lerobot"
    folder = Path(setting("HF_LEROBOT_CALIBRATION") or f"{home}/calibration").expanduser()
    return folder / _LEROBOT_FOLDERS[role]


def read_servos(path: Path) -> Servos:
    try:
        servos = _SERVOS.validate_python(_read_json(path))
    except ValidationError as error:
        raise RigError(f"{path} is not an SO-101 calibration: {first_problem(error)}") from None
    for number, name in enumerate(SO101.names, 1):
        if name not in servos or servos[name].id != number:
            raise RigError(f"{path} is not an SO-101 calibration: it needs {name} with id {number}")
    return {name: servos[name] for name in SO101.names}


class Store:
    """The first change that one Store makes copies all the old files to `previous/DATE`."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self.folder = (rig.emulator or config_folder()) / "calibration" / rig.name
        self._own = self.folder / "calibration.json"
        self._servo_files = {
            arm: lerobot_folder(arm.split("_")[1], rig.emulator) / f"{name}.json"
            for arm, name in rig.calibration_ids.items()
            if rig.robot == "so101"
        }
        self.backup: Path | None = None
        self._is_backed_up = False

    def load(self, *, skip_damaged: bool = False) -> Calibration:
        """What was taught on another port, or under another servo calibration, is left out."""
        stored, arms = self._read_own(skip_damaged), {}
        for name, port in self._rig.arm_ports.items():
            arm, servos = stored.arm(name), self._read_servos(name, skip_damaged)
            still_holds = (arm.port, arm.servos) == (port, servos)
            arms[name] = arm if still_holds else ArmCalibration(port=port, servos=servos)
        return Calibration(arms=arms)

    def save(self, calibration: Calibration) -> None:
        for name, path in self._servo_files.items():
            servos = calibration.arm(name).servos
            if servos and servos != self._read_servos(name, skip_damaged=True):
                self._write(path, _SERVOS.dump_json(servos, indent=4))
        # An arm that this rig file has left out for now keeps its entry.
        merged = Calibration(arms=self._read_own(skip_damaged=True).arms | calibration.arms)
        self._write(self._own, merged.model_dump_json(indent=2).encode())

    def view(self, camera: str) -> Path:
        return self.folder / f"{camera}.jpg"

    def save_view(self, camera: str, jpeg: bytes) -> None:
        self._write(self.view(camera), jpeg)

    def restore(self) -> Path:
        """Go back to the newest backup. Today's files become a backup, so this can be undone."""
        if not (backups := sorted(self.folder.glob("previous/*"))):
            raise RigError(f"Rig {self._rig.name} has no earlier calibration to go back to.")
        self._back_up()
        for name, path in self._files().items():
            if (old := backups[-1] / name).exists():
                self._write(path, old.read_bytes())
            else:
                path.unlink(missing_ok=True)
        return backups[-1]

    def _files(self) -> dict[str, Path]:
        """By their names in a backup."""
        files = {path.name: path for path in (self._own, *map(self.view, self._rig.cameras))}
        return files | {f"{arm}.json": path for arm, path in self._servo_files.items()}

    def _write(self, path: Path, content: bytes) -> None:
        try:
            self._back_up()
            write_whole(path, content)
        except OSError as error:
            raise RigError(f"Cannot write {error.filename}: {error.strerror}.") from error

    def _back_up(self) -> None:
        old = {name: path for name, path in self._files().items() if path.exists()}
        if old and not self._is_backed_up:
            staged = self.folder / ".backup"
            shutil.rmtree(staged, ignore_errors=True)
            staged.mkdir(parents=True)
            for name, path in old.items():
                write_whole(staged / name, path.read_bytes())
            self.backup = self.folder / f"previous/{datetime.now(timezone.utc):%Y%m%dT%H%M%S.%f}"
            self.backup.parent.mkdir(exist_ok=True)
            staged.rename(self.backup)
        self._is_backed_up = True

    def _read_servos(self, arm: str, skip_damaged: bool) -> Servos | None:
        path = self._servo_files.get(arm)
        try:
            return read_servos(path) if path and path.exists() else None
        except RigError:
            if skip_damaged:
                return None
            raise

    def _read_own(self, skip_damaged: bool) -> Calibration:
        if not self._own.exists():
            return Calibration()
        try:
            content = _read_json(self._own)
            if (version := _Version.model_validate(content).format_version) <= FORMAT_VERSION:
                return Calibration.model_validate(content)
        except (RigError, ValidationError) as error:
            if skip_damaged:
                return Calibration()
            cause = first_problem(error) if isinstance(error, ValidationError) else error
            raise RigError(
                f"{self._own} is damaged ({cause}). Run `evorl calibrate`, or add --restore."
            ) from None
        raise RigError(f"{self._own} has format version {version}; upgrade evorl to use it.")


def _read_json(path: Path) -> object:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise RigError(f"{path} is over 1 MiB, too large for a calibration")
        return json.loads(path.read_bytes())
    except OSError as error:
        raise RigError(f"{path} cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise RigError(f"{path} is not valid JSON: {error}") from None
