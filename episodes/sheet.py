"""Labels as a spreadsheet keeps them: a CSV file with a row for each episode, or each subtask."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from itertools import zip_longest
from pathlib import Path
from typing import IO, Any, NamedTuple

from evorl.episodes.annotations import DatasetLabels, EpisodeCard, EpisodeLabels, Subtask
from evorl.episodes.dataset import Dataset
from evorl.episodes.edits import Values, plan_change
from evorl.episodes.spans import parse_span, show_spans
from evorl.spec.errors import DatasetError

MAX_BYTES = 256 << 20
MAX_TITLE_LINES = 50
FACTS = ("kind", "frames", "takeovers", "checkpoint", "recorded_at")  # shown, and never changed
CLEAR = "(clear)"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_YES, _NO = (
    {"true", "yes", "y", "x", "1", "wahr", "vrai"},
    {"false", "no", "n", "0", "falsch", "faux"},
)
_ALIASES = {"episode_index": "episode", "discard": "discarded", "notes": "note"}


def _whole_number(text: str) -> int:
    if re.fullmatch(r"\d{1,3}[.,]\d{3}", text):
        raise ValueError(
            f"{text!r} has a separator that may mean thousands or decimals; leave it out"
        )
    if not (match := re.fullmatch(r"\+?(\d{1,9})([.,]0*)?", text)):
        raise ValueError(f"it must be a whole number, not {text!r}")
    return int(match[1])


def _flag(text: str) -> bool:
    if text.lower() not in _YES | _NO:
        raise ValueError(f"it must be yes or no, not {text!r}")
    return text.lower() in _YES


def words(text: str) -> list[str]:
    return [word.strip() for word in re.split("[,;]", text) if word.strip()]


def outcome_in(text: str) -> str | None:
    return None if text.lower() in ("unlabelled", "unlabeled") else text.lower()


def counts(text: str) -> list[int]:
    return [_whole_number(word) for word in re.split(r"[\s,;]+", text.strip())]


_EPISODE_CELLS: dict[str, Callable[[str], Any]] = {
    "outcome": outcome_in,
    "discarded": _flag,
    "evaluation": _flag,
    "quality": _whole_number,
    "mistakes": _whole_number,
    "round": _whole_number,
    "trim": parse_span,
    "excluded": lambda text: [parse_span(it) for it in re.split(r"(?<=\d)[\s,;]+(?=\d)", text)],
    "stage_attempts": counts,
    "stages_done": _whole_number,
    "instruction": str,
    "scene": str,
    "note": str,
}
_SUBTASK_CELLS: dict[str, Callable[[str], Any]] = {
    "start_frame": _whole_number,
    "end_frame": _whole_number,
    "subtask": str,
    "objects": words,
    "active_arm": str.lower,
    "attributes": words,
}
_DATASET_CELLS = dict.fromkeys(DatasetLabels.model_fields, str) | {"objects": words}
_CHECKED_FACTS = {"kind": str.lower, "frames": lambda text: int(re.sub(r"\D", "", text) or 0)}
_CELLS = (
    {"episode": _whole_number} | _EPISODE_CELLS | _SUBTASK_CELLS | _DATASET_CELLS | _CHECKED_FACTS
)


class Sheet(NamedTuple):
    labels: dict[int | None, Values]
    left_as_they_were: int  # labels that have a value, and an empty cell
    other_columns: list[str]


def write_sheet(episodes: Iterable[EpisodeCard], file: IO[str]) -> None:
    """`read_sheet` takes it back. The mark at its start tells Excel that it is UTF-8."""
    file.write("\ufeff")
    writer = csv.writer(file)
    writer.writerow(["episode", *FACTS, *_EPISODE_CELLS])
    for card in (it for it in episodes if not it.is_lost):  # or it would come back as discarded
        shown = {
            "outcome": card.outcome or "unlabelled",
            "discarded": "yes" if card.discarded else "no",
            "evaluation": "yes" if card.evaluation else "no",
            "trim": show_spans([card.trim] if card.trim else []),
            "excluded": show_spans(card.excluded),
            "stage_attempts": " ".join(map(str, card.stage_attempts)),
        }
        cells = [shown.get(name, getattr(card, name)) for name in (*FACTS, *_EPISODE_CELLS)]
        writer.writerow([card.episode_index, *map(as_text, cells)])


def read_sheet(path: Path, dataset: Dataset) -> Sheet:
    """An empty cell changes nothing. An episode's subtask rows replace all its subtasks."""
    cards, card = dataset.episodes(), dataset.card
    labels: dict[int | None, Values] = defaultdict(dict)
    subtasks: dict[int, list[Values]] = defaultdict(list)
    empty: set[tuple[int, str]] = set()
    unknown: set[str] = set()
    for line, cells in _rows(path):
        unknown |= cells.keys() - {*_CELLS, *FACTS}
        try:
            values = {it: _parsed(it, text) for it, text in cells.items() if text and it in _CELLS}
            if (episode := values.pop("episode", None)) is not None:
                dataset.require_episode(episode, len(cards))
                _take_facts(values, cards[episode])
                empty |= {(episode, it) for it in _EPISODE_CELLS.keys() & cells.keys()}
                subtask = {name: values.pop(name) for name in _SUBTASK_CELLS if name in values}
            elif "episode" in cells and values.keys() - _DATASET_CELLS.keys():
                raise DatasetError("its episode is empty.")
            for name, value in values.items():
                if labels[episode].setdefault(name, value) != value:
                    whom = "the dataset" if episode is None else f"episode {episode}"
                    raise DatasetError(f"an earlier row gives {whom} another {name}.")
            if episode is not None and subtask:
                values["subtasks"] = [_subtask(subtask)]
                if values["subtasks"][0] not in subtasks[episode]:
                    subtasks[episode] += values["subtasks"]
            plan_change(card, values) if episode is None else plan_change(cards[episode], values)
        except DatasetError as error:
            raise DatasetError(f"{path}, line {line}: {error}") from None
    for episode, listed in subtasks.items():
        labels[episode]["subtasks"] = sorted(listed, key=lambda it: it["start_frame"])
    empty -= {(episode, name) for episode, _ in empty for name in labels.get(episode, ())}
    kept = sum(getattr(cards[it], name) != empty_label(name) for it, name in empty)
    return Sheet(labels, kept, sorted(unknown))


def empty_label(name: str) -> Any:
    """None for a label that must have a value, and is then refused."""
    field = (EpisodeLabels.model_fields | DatasetLabels.model_fields).get(name)
    return field.default if field and not field.is_required() else None


def _take_facts(values: Values, card: EpisodeCard) -> None:
    for name in _CHECKED_FACTS:
        if values.pop(name, recorded := getattr(card, name)) != recorded:
            raise DatasetError(
                f"episode {card.episode_index} has {name} {recorded}, which no label can change. "
                "Is this another dataset's sheet?"
            )


def as_text(value: object) -> object:
    """So that no spreadsheet takes it for a formula."""
    is_risky = isinstance(value, str) and value.lstrip("'").startswith(_FORMULA_STARTS)
    return f"'{value}" if is_risky else value


def _parsed(name: str, text: str) -> Any:
    if text.lower() == CLEAR and name != "episode":
        return empty_label(name)
    if text.startswith("'") and text.lstrip("'").startswith(_FORMULA_STARTS):
        text = text[1:]
    try:
        return _CELLS[name](text)
    except ValueError as error:
        raise DatasetError(f"{name}: {error}.") from None


def _subtask(cells: Values) -> Values:
    if absent := [name for name in ("start_frame", "end_frame", "subtask") if name not in cells]:
        raise DatasetError(f"a subtask needs its {' and '.join(absent)}.")
    cells["instruction"] = cells.pop("subtask")
    return {name: cells[name] for name in Subtask.model_fields if name in cells}


def _column(heading: str) -> str:
    name = re.sub(r"[\s_-]+", "_", heading.strip().lower())
    return _ALIASES.get(name, name)


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row below the header: its line, and its cells."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise DatasetError(f"{path} is over {MAX_BYTES >> 20} MiB.")
        text = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise DatasetError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise DatasetError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    lines = io.StringIO(text, newline="").readlines()
    skipped, separator = _find_header(path, lines)
    reader = csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        names = _checked_header(f"{path}, line {skipped + 1}", next(reader))
        for row in reader:
            place, cells = skipped + reader.line_num, [cell.strip() for cell in row]
            if any(cell for column, cell in enumerate(cells) if not (names[column:] or [""])[0]):
                raise DatasetError(
                    f"{path}, line {place}: a cell has no heading. Is a {separator!r} in a text "
                    "unquoted?"
                )
            named = {it: cell for it, cell in zip_longest(names, cells, fillvalue="") if it}
            if any(named.values()) and list(map(_column, cells))[: len(names)] != names:
                yield place, named
    except csv.Error as error:
        raise DatasetError(f"{path}, line {skipped + reader.line_num}: {error}.") from None


def _find_header(path: Path, lines: list[str]) -> tuple[int, str]:
    """The first line with `episode` and another heading, or with two of a dataset's labels."""
    for number, line in enumerate(lines[:MAX_TITLE_LINES]):
        for separator in ",;\t|":
            names = [_column(cell.strip().strip('"')) for cell in line.split(separator)]
            has_episodes = "episode" in names and sum(map(bool, names)) > 1
            if has_episodes or len(_DATASET_CELLS.keys() & names) > 1:
                return number, separator
    raise DatasetError(
        f"{path} has no header with `episode` and a label, such as: episode,outcome,quality"
    )


def _checked_header(place: str, headings: list[str]) -> list[str]:
    names = list(map(_column, headings))
    for name in filter(None, names):
        if names.count(name) > 1:
            raise DatasetError(f"{place}: there are two columns {name}.")
        close = get_close_matches(name, [*_CELLS, *FACTS], n=1, cutoff=0.75)
        if close and close != [name]:
            raise DatasetError(f"{place}: there is no label {name}. Did you mean {close[0]}?")
    return names
