"""Somebody else's LeRobot v2.x or v3.0 folder, which is only ever read."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from evorl.episodes.clips import Footage
from evorl.episodes.layout import describe_unreadable
from evorl.episodes.parquet import read_table, to_numpy
from evorl.spec.errors import DatasetError
from evorl.spec.record import first_problem

_PLACEHOLDER = re.compile(r"\{(\w+)(:0?\d?d)?\}")


class SourceFeature(BaseModel):
    dtype: str
    shape: list[int] = [1]
    names: Any = None
    info: dict[str, Any] | None = None

    @property
    def listed_names(self) -> list[str] | None:
        """They come as a list, a list in a list, or under a key such as `motors`."""
        names = self.names
        if isinstance(names, dict) and all(isinstance(it, list) for it in names.values()):
            names = list(names.values())
        if not isinstance(names, list):
            return None
        flat = [str(it) for part in names for it in (part if isinstance(part, list) else [part])]
        return flat if [len(flat)] == self.shape else None


class _Info(BaseModel):
    codebase_version: str
    robot_type: str | None = None
    total_episodes: NonNegativeInt | None = None
    fps: Annotated[int, Field(ge=1, le=1000)]
    chunks_size: Annotated[int, Field(ge=1)] = 1000
    data_path: str
    video_path: str | None = None
    features: dict[str, SourceFeature]


@dataclass(frozen=True)
class SourceEpisode:
    index: int
    length: int
    meta: dict[str, Any]
    meta_path: Path


class Rows:
    """One episode's rows."""

    def __init__(self, path: Path, table: pa.Table) -> None:
        self.path, self._table = path, table

    def __contains__(self, name: str) -> bool:
        return name in self._table.column_names

    def __len__(self) -> int:
        return int(self._table.num_rows)

    def __getitem__(self, name: str) -> NDArray[Any]:
        """A list of one counts as that one."""
        if name not in self:
            raise DatasetError(f"{self.path} has no column {name}, which meta/info.json promises")
        try:
            if self._table[name].null_count:
                raise ValueError("it has empty cells")
            values = to_numpy(self._table[name])
        except (ValueError, pa.ArrowException) as error:
            raise DatasetError(f"{self.path}: column {name} cannot be used: {error}") from error
        values = values.astype(str) if values.dtype == object else values
        return values[:, 0] if values.shape[1:] == (1,) else values


class Source:
    def __init__(self, root: Path) -> None:
        self.root, self.info_path = root, root / "meta/info.json"
        if not self.info_path.is_file():
            inner = sorted(root.glob("*/meta/info.json")) or sorted(root.glob("*/*/meta/info.json"))
            hint = f". There is one in {inner[0].parents[1]}" if inner else ""
            raise DatasetError(f"{root} is not a LeRobot dataset: it has no meta/info.json{hint}")
        try:
            self.info = _Info.model_validate(next(_json_values(self.info_path, by_line=False)))
        except ValidationError as error:
            raise DatasetError(f"{self.info_path}: {first_problem(error)}") from None
        if not re.fullmatch(r"v?[23]\.\d", version := self.info.codebase_version):
            raise DatasetError(f"{self.info_path}: format {version} is neither v2.x nor v3.x")
        self._is_packed = "3." in version
        self.episodes = self._read_episodes()
        self.tasks = self._read_tasks()
        self._table: tuple[Path, pa.Table, NDArray[Any]] | None = None
        self._footage: dict[str, Footage] = {}

    @property
    def video_keys(self) -> list[str]:
        return [
            name
            for name, it in self.info.features.items()
            if it.dtype == "video"
            and not any((it.info or {}).get(f"{at}is_depth_map") for at in ("", "video."))
        ]

    def rows(self, episode: SourceEpisode) -> Rows:
        path = self._path("data_path", episode, "data")
        if not self._table or self._table[0] != path:
            table = read_table(path)
            self._table = (
                path,
                table,
                Rows(path, table)["episode_index"] if self._is_packed else np.empty(0),
            )
        _, table, owners = self._table
        rows = Rows(path, table.filter(owners == episode.index) if self._is_packed else table)
        if len(rows) != episode.length:
            raise DatasetError(
                f"{path} has {len(rows)} rows of episode {episode.index}, "
                f"and {episode.meta_path} says {episode.length}"
            )
        if "frame_index" in rows and (np.diff(rows["frame_index"]) != 1).any():
            raise DatasetError(f"{path}: the frames of episode {episode.index} are not in order")
        return rows

    def clip(self, episode: SourceEpisode, key: str) -> tuple[Footage, int]:
        """The video that shows an episode, and the frame at which it starts there."""
        path = self._path("video_path", episode, f"videos/{key}", video_key=key)
        if key not in self._footage or self._footage[key].path != path:
            self._footage[key] = Footage(path)
        footage, period_s, length = self._footage[key], 1 / self.info.fps, episode.length
        start, end = 0, len(footage)
        if self._is_packed:
            times_s = [self._meta(episode, f"videos/{key}/{it}_timestamp") for it in ("from", "to")]
            start, end = footage.times_s.searchsorted(np.subtract(times_s, period_s / 2)).tolist()
        if end - start < length:
            raise DatasetError(
                f"{path} has {end - start} frames for the {length} rows of episode {episode.index}"
            )
        # Frames to spare at the end do no harm, unless they come of another rate.
        lasts_s = footage.times_s[start + length - 1] - footage.times_s[start]
        if end - start > length and abs(lasts_s - (length - 1) * period_s) > period_s / 2:
            raise DatasetError(f"{path} does not run at the dataset's {self.info.fps} fps")
        return footage, start

    def _meta(self, episode: SourceEpisode, name: str) -> Any:
        if not isinstance(value := episode.meta.get(name), int | float):
            raise DatasetError(f"{episode.meta_path} has no column {name}")
        return value

    def _path(self, setting: str, episode: SourceEpisode, prefix: str, **more: str) -> Path:
        values = {
            "episode_index": episode.index,
            "episode_chunk": episode.index // self.info.chunks_size,
            **more,
        }
        if self._is_packed:
            values |= {
                it: int(self._meta(episode, f"{prefix}/{it}"))
                for it in ("chunk_index", "file_index")
            }
        template = getattr(self.info, setting) or ""
        try:
            name = _PLACEHOLDER.sub(lambda it: format(values[it[1]], (it[2] or ":")[1:]), template)
        except (KeyError, ValueError):
            name = ""
        if not name or "{" in name or "\0" in name:
            raise DatasetError(f"{self.info_path}: {setting} is not a path pattern: {template!r}")
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise DatasetError(f"{self.info_path}: {setting} leads outside the folder, to {name}")
        return self.root / name

    def _read_episodes(self) -> list[SourceEpisode]:
        if self._is_packed:
            listed = []
            for path in sorted(self.root.glob("meta/episodes/*/*.parquet")):
                table = read_table(path)
                names = [name for name in table.column_names if not name.startswith("stats/")]
                listed += [(path, row) for row in table.select(names).to_pylist()]
        else:
            path = self.root / "meta/episodes.jsonl"
            listed = [(path, row) for row in _json_values(path)]
        episodes = {}
        for path, row in listed:
            for name in ("episode_index", "length"):
                if not (
                    isinstance(row, dict)
                    and isinstance(row.get(name), int)
                    and row[name] >= (name == "length")
                ):
                    raise DatasetError(f"{path} has an episode with no {name}")
            if (index := row["episode_index"]) in episodes:
                raise DatasetError(f"{path} lists episode {index} a second time")
            episodes[index] = SourceEpisode(index, row["length"], row, path)
        if not episodes or len(episodes) < (self.info.total_episodes or 0):
            raise DatasetError(
                f"{self.root}/meta lists {len(episodes)} episodes, and {self.info_path} "
                f"promises {self.info.total_episodes}"
            )
        return [episodes[index] for index in sorted(episodes)]

    def _read_tasks(self) -> dict[int, str]:
        path = self.root / f"meta/tasks.{'parquet' if self._is_packed else 'jsonl'}"
        rows = read_table(path).to_pylist() if self._is_packed else _json_values(path)
        try:
            return {it["task_index"]: str(it.get("task") or it["__index_level_0__"]) for it in rows}
        except (KeyError, TypeError, AttributeError):
            raise DatasetError(f"{path} has a task with no task_index or no text") from None


def _json_values(path: Path, *, by_line: bool = True) -> Iterator[Any]:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise DatasetError(f"{path} cannot be read: {error.strerror}") from None
    for number, part in enumerate(content.splitlines() if by_line else [content], 1):
        try:
            if part.strip() or not by_line:
                yield json.loads(part)
        except (ValueError, RecursionError) as error:
            cause = ValueError(f"line {number}: {error}") if by_line else error
            raise DatasetError(describe_unreadable(path, "JSON file", cause)) from None
