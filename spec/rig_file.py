"""Finding and reading rig files, with errors that name the line."""

import difflib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

import evorl
from evorl.spec.errors import RigError
from evorl.spec.rig import ArmPair, Arms, Camera, Control, Pedal, Rig, Scene

BUILT_IN_FOLDER = Path(evorl.__file__).parent / "rigs"
MAX_BYTES = 64 * 1024
MAX_DEPTH = 8
MAX_ENTRIES = 2000

_SECTIONS = (Rig, Arms, ArmPair, Camera, Pedal, Control, Scene)
Place = tuple[str, ...]


def default_rig_path() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser() / "evorl/rig.yaml"


def load_rig(file_or_name: str | None) -> Rig:
    """Read a rig file, a built-in rig or, given nothing, this user's own rig."""
    path = _find(file_or_name)
    if path.stat().st_size > MAX_BYTES:
        raise RigError(f"{path} is over {MAX_BYTES // 1024} KiB, too large for a rig file")
    lines: dict[Place, int] = {}
    try:
        root = yaml.compose(path.read_bytes(), yaml.SafeLoader)
        if not isinstance(root, yaml.MappingNode):
            raise RigError("it must hold settings such as `name: my-rig`; see docs/rigs.md")
        rig = Rig.model_validate(_settings(root, (), lines))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise RigError(f"{path}{line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise RigError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise RigError(f"{path} is nested more than {MAX_DEPTH} levels deep") from None
    except RigError as error:
        raise RigError(f"{path}: {error}") from None
    except ValidationError as error:
        problems = [f"{path}{_explain(problem, lines)}" for problem in error.errors()]
        raise RigError("\n".join(problems)) from None
    return _anchor_paths(rig, path.parent)


def _find(file_or_name: str | None) -> Path:
    built_in = {path.stem: path for path in sorted(BUILT_IN_FOLDER.glob("*.yaml"))}
    if not file_or_name:
        if default_rig_path().is_file():
            return default_rig_path()
        raise RigError(
            f"No rig is set up. Describe yours in {default_rig_path()} (docs/rigs.md shows how), "
            "or try the simulated one: rig:=sim-piperx with ros2 launch, "
            "--rig sim-piperx with evorl collect."
        )
    path = built_in.get(file_or_name.lower(), Path(file_or_name).expanduser())
    if not path.is_file():
        raise RigError(f"There is no rig file {path}. Built-in rigs: {', '.join(built_in)}.")
    return path


def _settings(node: yaml.Node, place: Place, lines: dict[Place, int]) -> Any:
    """Mappings of text. The schema types each value, so YAML's guesses (`no`, `048`) never do."""
    if len(place) > MAX_DEPTH or len(lines) > MAX_ENTRIES:
        raise RigError(f"over {MAX_DEPTH} levels or {MAX_ENTRIES} settings")
    if isinstance(node, yaml.ScalarNode):
        return None if node.tag.endswith(":null") else node.value
    if not isinstance(node, yaml.MappingNode):
        raise RigError(f"line {node.start_mark.line + 1}: no setting takes a list")
    settings = {}
    for key, value in node.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise RigError(f"line {line}: a key must be a plain name")
        name = key.value if place == ("cameras",) else key.value.lower()
        if (*place, name) in lines:
            raise RigError(f"line {line}: {name} is already set on line {lines[(*place, name)]}")
        lines[(*place, name)] = line
        if (setting := _settings(value, (*place, name), lines)) is not None:
            settings[name] = setting
    return settings


def _explain(problem: Any, lines: dict[Place, int]) -> str:
    place = tuple(str(part) for part in problem["loc"] if part != "[key]")
    cause = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        known: Sequence[str] = [name for section in _SECTIONS for name in section.model_fields]
        close = difflib.get_close_matches(place[-1], known, n=1)
        if close == [place[-1]]:
            cause = "this setting belongs in another section; check its indentation"
        else:
            cause = "unknown setting" + (f"; did you mean {close[0]}?" if close else "")
    elif problem["type"] == "missing":
        cause = "this setting is required"
    elif problem["type"] == "string_pattern_mismatch":
        cause = (
            f"{problem['input']!r} must be ASCII letters and digits, joined by single underscores"
        )
    elif isinstance(problem["input"], str):
        cause += f", not {problem['input']!r}"
    line = lines.get(place) or lines.get(place[:-1])
    return (
        (f", line {line}" if line else "")
        + (f": {'.'.join(place)}" if place else "")
        + f": {cause}"
    )


def _anchor_paths(rig: Rig, folder: Path) -> Rig:
    """Paths in a rig file are relative to the file."""

    def anchored(path: Path | None) -> Path | None:
        return path and (folder / path.expanduser()).resolve()

    cameras = {
        name: camera.model_copy(update={"path": anchored(camera.path)})
        for name, camera in rig.cameras.items()
    }
    scene = rig.sim.model_copy(update={"log": anchored(rig.sim.log)})
    return rig.model_copy(update={"cameras": cameras, "sim": scene})
