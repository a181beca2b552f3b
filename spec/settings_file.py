"""A YAML file that a person has written, with errors that name the line."""

import difflib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from evorl.spec.errors import EvorlError
from evorl.spec.record import Model
from evorl.spec.rig import ClashError

MAX_BYTES = 64 * 1024
MAX_DEPTH = 8
MAX_ENTRIES = 2000
LISTS = [("stages",)]

Place = tuple[str, ...]
Sections = Sequence[type[BaseModel]]


def find_settings(file_or_name: str, folder: Path, kind: str, failure: type[EvorlError]) -> Path:
    """`folder` holds the built-in ones."""
    built_in = {path.stem: path for path in sorted(folder.glob("*.yaml"))}
    path = built_in.get(file_or_name.lower(), Path(file_or_name).expanduser())
    if not path.is_file():
        raise failure(f"There is no {kind} file {path}. Built-in {kind}s: {', '.join(built_in)}.")
    return path


def read_settings(
    path: Path, model: type[Model], kind: str, sections: Sections, failure: type[EvorlError]
) -> Model:
    """`sections` are where to look for the setting that a misspelt one stands for."""
    if path.stat().st_size > MAX_BYTES:
        raise failure(f"{path} is over {MAX_BYTES // 1024} KiB, too large for a {kind} file")
    lines: dict[Place, int] = {}
    try:
        root = yaml.compose(path.read_bytes(), yaml.SafeLoader)
        if not isinstance(root, yaml.MappingNode):
            raise failure(f"it must hold settings such as `name: my-{kind}`")
        return model.model_validate(_settings(root, (), lines))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise failure(f"{path}{line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise failure(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise failure(f"{path} is nested more than {MAX_DEPTH} levels deep") from None
    except EvorlError as error:
        raise failure(f"{path}: {error}") from None
    except ValidationError as error:
        problems = [f"{path}{_explain(problem, lines, sections)}" for problem in error.errors()]
        raise failure("\n".join(problems)) from None


def _settings(node: yaml.Node, place: Place, lines: dict[Place, int]) -> Any:
    """Mappings of text. The schema types each value, so YAML's guesses (`no`, `048`) never do."""
    if len(place) > MAX_DEPTH or len(lines) > MAX_ENTRIES:
        raise EvorlError(f"over {MAX_DEPTH} levels or {MAX_ENTRIES} settings")
    if isinstance(node, yaml.ScalarNode):
        return None if node.tag.endswith(":null") else node.value
    if isinstance(node, yaml.SequenceNode) and place in LISTS:
        lines |= {(*place, str(at)): it.start_mark.line + 1 for at, it in enumerate(node.value)}
        return [_settings(it, (*place, str(at)), lines) for at, it in enumerate(node.value)]
    if not isinstance(node, yaml.MappingNode):
        raise EvorlError(f"line {node.start_mark.line + 1}: this setting takes no list")
    settings = {}
    for key, value in node.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise EvorlError(f"line {line}: a key must be a plain name")
        name = key.value if place == ("cameras",) else key.value.lower()
        if (*place, name) in lines:
            raise EvorlError(f"line {line}: {name} is already set on line {lines[(*place, name)]}")
        lines[(*place, name)] = line
        if (setting := _settings(value, (*place, name), lines)) is not None:
            settings[name] = setting
    return settings


def _explain(problem: Any, lines: dict[Place, int], sections: Sections) -> str:
    place = tuple(str(part) for part in problem["loc"] if part != "[key]")
    cause = problem["msg"].removeprefix("Value error, ")
    if isinstance(clash := problem.get("ctx", {}).get("error"), ClashError):
        place += clash.place
    elif problem["type"] == "extra_forbidden":
        known: Sequence[str] = [name for section in sections for name in section.model_fields]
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
