"""Finding and reading rig files, with errors that name the line."""

import difflib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

import evorl
from evorl.spec.errors import RigError
from evorl.spec.rig import ArmPair, Arms, Camera, ClashError, Control, Pedal, Rig, Scene

BUILT_IN_FOLDER = Path(evorl.__file__).parent / "rigs"
MAX_BYTES = 64 * 1024
MAX_DEPTH = 8
MAX_ENTRIES = 2000

_SECTIONS = (Rig, Arms, ArmPair, Camera, Pedal, Control, Scene)
Place = tuple[str, ...]


def config_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser() / "evorl"


def default_rig_path() -> Path:
    return config_folder() / "rig.yaml"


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
            f"No rig is set up. Run `evorl setup`, which writes {default_rig_path()}, "
            "or try a simulated one: rig:=sim-piperx with ros2 launch, "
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
    if isinstance(clash := problem.get("ctx", {}).get("error"), ClashError):
        place += clash.place
    elif problem["type"] == "extra_forbidden":
        known: Sequence[str] = [name for section in _SECTIONS for name in section.model_fields]
        with_unit = [name for name in known if name.startswith(f"{place[-1]}_")]
        close = difflib.get_close_matches(place[-1], known, n=1)
        close = close if place[-1] in known else with_unit[:1] or close
        if close == [place[-1]]:
            cause = "this setting belongs in another section; check its indentation"
        else:
            cause = "unknown setting" + (f"; did you mean {close[0]}?" if close else "")
    elif problem["type"] == "missing":
        cause = "this setting is required"
    elif problem["type"] in ("float_parsing", "int_parsing") and re.match(
        r"[\d.]+ *[^\d\s.,]", problem["input"]
    ):
        cause = f"write the number alone, in the unit that the name gives, not {problem['input']!r}"
    elif problem["type"] == "string_pattern_mismatch" and not place[-1].endswith("_id"):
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
