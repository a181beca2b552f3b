"""The history of a dataset's labels: a file that only grows, with one line for each edit."""

import fcntl
import os
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timezone
from difflib import get_close_matches
from pathlib import Path
from typing import IO, Any, TypeVar

from pydantic import ValidationError

from evorl.episodes.annotations import DatasetCard, DatasetLabels, EpisodeCard, EpisodeLabels
from evorl.spec.errors import DatasetError
from evorl.spec.files import sync
from evorl.spec.record import Record, first_problem

Values = dict[str, Any]
Card = TypeVar("Card", DatasetCard, EpisodeCard)
_catching_up = threading.Lock()


class Change(Record):
    episode: int | None  # None is the dataset itself
    old: Values
    new: Values


class Edit(Record):
    """All of it counts, or none."""

    at: str
    changes: list[Change]
    undoes: int | None = None  # edits are numbered from 1


class EditLog:
    def __init__(self, path: Path) -> None:
        self._path, self._bytes_read = path, 0
        self._edits: list[Edit] = []
        self._newest: dict[int | None, Values] = defaultdict(dict)

    def edits(self) -> list[Edit]:
        self._catch_up()
        return list(self._edits)

    def newest(self) -> Mapping[int | None, Values]:
        """The last word on each label that has been edited."""
        self._catch_up()
        return self._newest

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        """The folder is the lock, so that a refused edit leaves no file behind."""
        folder = os.open(self._path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)

    def append(self, changes: list[Change], undoes: int | None = None) -> Edit:
        self._catch_up()
        now = datetime.now(timezone.utc).isoformat(timespec="seconds")
        edit = Edit(at=now, changes=changes, undoes=undoes)
        try:
            with self._path.open("ab") as file:
                self._write(file, edit)
            sync(self._path.parent)
        except OSError as error:
            raise DatasetError(f"Cannot write {self._path}: {error.strerror}.") from error
        return edit

    def _write(self, file: IO[bytes], edit: Edit) -> None:
        file.truncate(self._bytes_read)  # of a line that a crash cut off
        file.write(edit.model_dump_json().encode())
        file.flush()
        # The line counts once it is ended, which must not reach the disk before the rest.
        os.fsync(file.fileno())
        file.write(b"\n")
        file.flush()
        os.fsync(file.fileno())

    def _catch_up(self) -> None:
        if not self._path.exists():
            return
        with _catching_up, self._path.open("rb") as file:
            file.seek(self._bytes_read)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                try:
                    edit = Edit.model_validate_json(line)
                except ValidationError as error:
                    place = f"{self._path}, line {len(self._edits) + 1}"
                    raise DatasetError(f"{place} is damaged: {first_problem(error)}") from None
                self._edits.append(edit)
                self._bytes_read += len(line)
                for change in edit.changes:
                    self._newest[change.episode] |= change.new


def edited(card: Card, values: Values | None) -> Card:
    return card.model_validate(card.__dict__ | values) if values else card


def plan_change(card: Card, values: Mapping[str, Any]) -> Change:
    """What these values would really change. Raises DatasetError if one is not allowed."""
    episode = card.episode_index if isinstance(card, EpisodeCard) else None
    subject = "The dataset" if episode is None else f"Episode {episode}"
    allowed = list((DatasetLabels if episode is None else EpisodeLabels).model_fields)
    for name in values:
        if name not in allowed:
            close = get_close_matches(name, allowed, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"It has {', '.join(allowed)}."
            raise DatasetError(f"{subject} has no label {name}. {hint}")
    try:
        after = edited(card, dict(values))
    except ValidationError as error:
        given = error.errors()[0]["input"]
        raise DatasetError(f"{subject}: {first_problem(error)}, not {given!r}.") from None
    if isinstance(after, EpisodeCard):
        _require_spans_inside(after)
    names = {name for name in values if getattr(card, name) != getattr(after, name)}
    old, new = (it.model_dump(mode="json", include=names) for it in (card, after))
    return Change(episode=episode, old=old, new=new)


def _require_spans_inside(card: EpisodeCard) -> None:
    spans = {
        "trim": [card.trim] if card.trim else [],
        "excluded": card.excluded,
        "a subtask": [(it.start_frame, it.end_frame) for it in card.subtasks],
    }
    for name, listed in spans.items():
        for start, end in listed:
            if not 0 <= start < end <= card.frames:
                raise DatasetError(
                    f"Episode {card.episode_index}: {name} is {start}..{end}, "
                    f"which is empty or outside its frames, 0..{card.frames}."
                )
