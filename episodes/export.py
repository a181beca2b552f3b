"""Writing parts of episodes as a plain LeRobot v3.0 dataset, each part an episode of its own."""

import json
import os
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from evorl.episodes import lerobot_meta
from evorl.episodes.annotations import EpisodeCard
from evorl.episodes.clips import Footage
from evorl.episodes.columns import TableWriter, plain_features
from evorl.episodes.dataset import Dataset
from evorl.episodes.layout import EPISODES_PER_CHUNK, Layout, video_key
from evorl.episodes.statistics import Json, merge_statistics
from evorl.spec.arrays import Columns
from evorl.spec.errors import DatasetError

QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
NORMALISED = ("action", "observation.state")


class Part(NamedTuple):
    card: EpisodeCard
    start: int
    end: int


def export(dataset: Dataset, parts: Sequence[Part], folder: Path) -> Iterator[None]:
    """Yields once for each part. The folder appears whole, or not at all."""
    if folder.is_file() or (folder.exists() and any(folder.iterdir())):
        raise DatasetError(f"{folder} already exists. Name a new folder.")
    if folder.resolve().is_relative_to(dataset.layout.root.resolve()):
        raise DatasetError(f"{folder} is inside the dataset. Name a folder beside it.")
    if not parts:
        raise DatasetError(f"No frame of {dataset.layout.root} is in that subset.")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent) as scratch:
            yield from _Export(dataset, parts, Path(scratch)).run()
            os.sync()
            Path(scratch, "dataset").rename(folder)
    except (OSError, av.FFmpegError) as error:
        raise DatasetError(f"Cannot write {folder}: {error.strerror or error}.") from error


class _Export:
    def __init__(self, dataset: Dataset, parts: Sequence[Part], scratch: Path) -> None:
        self._dataset, self._card, self._parts, self._scratch = (
            dataset,
            dataset.card,
            parts,
            scratch,
        )
        self._layout, self._features = Layout(scratch / "dataset"), plain_features(self._card)
        tasks = dict.fromkeys(part.card.instruction for part in parts)
        self._tasks = {task: index for index, task in enumerate(tasks)}
        self._first_indices = [0, *accumulate(part.end - part.start for part in parts)]

    def run(self) -> Iterator[None]:
        rows: list[Json] = []
        totals: Json = {}
        for number, (stats, columns) in enumerate(self._written_parts()):
            rows.append(self._row(number, stats))
            totals = {it: merge_statistics(totals[it], stats[it]) for it in totals} or stats
            self._spool(columns)
            if len(rows) == EPISODES_PER_CHUNK or number + 1 == len(self._parts):
                path = _made(self._layout.episode_row(number + 1 - len(rows)))
                pq.write_table(pa.Table.from_pylist(rows), path)
                rows.clear()
            yield
        for name in NORMALISED:
            totals[name] = totals[name] | self._quantiles(name)
        counts = len(self._parts), self._first_indices[-1], len(self._tasks)
        info = lerobot_meta.info(self._card, self._features, *counts)
        pq.write_table(lerobot_meta.tasks_table(list(self._tasks)), self._layout.tasks)
        self._layout.stats.write_text(json.dumps(totals), encoding="utf-8")
        self._layout.info.write_text(json.dumps(info, indent=2), encoding="utf-8")

    def _written_parts(self) -> Iterator[tuple[Json, Columns]]:
        """In order, with only a few at work or waiting at a time."""
        workers = len(os.sched_getaffinity(0))
        with ThreadPoolExecutor(workers) as pool:
            ahead: deque[Future[tuple[Json, Columns]]] = deque()
            for number in range(len(self._parts)):
                ahead.append(pool.submit(self._write_part, number))
                if len(ahead) > 2 * workers:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def _write_part(self, number: int) -> tuple[Json, Columns]:
        (card, start, end), fps = self._parts[number], self._card.interface.fps
        columns = self._dataset.columns(card.episode_index, list(self._features))
        columns = {name: values[start:end] for name, values in columns.items()}
        indices = number, self._first_indices[number], self._tasks[card.instruction]
        with closing(
            TableWriter(_made(self._layout.data(number)), self._features, fps, indices)
        ) as table:
            table.add(columns)
        stats = table.statistics
        for camera in self._card.interface.cameras:
            footage = Footage(self._dataset.layout.video(camera, card.episode_index))
            if len(footage) != card.frames:
                raise DatasetError(
                    f"{footage.path} has {len(footage)} frames for {card.frames} rows"
                )
            footage.cut(start, end, path := _made(self._layout.video(camera, number)), fps)
            stats[video_key(camera)] = lerobot_meta.video_statistics(path, end - start)
        return stats, columns

    def _row(self, number: int, stats: Json) -> Json:
        card, start, end = self._parts[number]
        first_index = self._first_indices[number]
        row = lerobot_meta.episode_row(
            self._card, number, first_index, end - start, card.instruction, stats
        )
        outcome, has_the_ending = str(card.outcome or "unlabelled"), end == card.kept[1]
        return row | {
            "meta/episodes/file_index": 0,
            "episode_success": outcome if has_the_ending else "unlabelled",
            "source_outcome": outcome,
            "source_episode": card.episode_index,
            "source_start_frame": start,
        }

    def _spool(self, columns: Columns) -> None:
        """A file for each joint, so that exact quantiles need only one joint in memory."""
        for name in NORMALISED:
            for joint, values in enumerate(columns[name].T):
                with (self._scratch / f"{name}.{joint}").open("ab") as file:
                    file.write(values.astype(np.float32).tobytes())

    def _quantiles(self, name: str) -> dict[str, Any]:
        by_joint = [
            np.quantile(
                np.fromfile(self._scratch / f"{name}.{joint}", np.float32),
                list(QUANTILES.values()),
                overwrite_input=True,
            )
            for joint in range(len(self._card.interface.joint_units))
        ]
        return dict(zip(QUANTILES, np.transpose(by_joint).tolist(), strict=True))


def _made(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
