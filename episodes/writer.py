"""Adding one episode to a dataset. Any step may be cut short, and the whole run again."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from evorl.episodes import lerobot_meta
from evorl.episodes.annotations import EpisodeCard, Provenance
from evorl.episodes.columns import TableWriter, features
from evorl.episodes.dataset import Dataset
from evorl.episodes.layout import video_key
from evorl.episodes.spans import runs_of
from evorl.episodes.totals import update_totals
from evorl.spec.arrays import Columns
from evorl.spec.control import ControlSource, EpisodeKind
from evorl.spec.files import install

FIRST_MOTION = {"deg": 0.2, "mm": 0.2, "percent": 0.2}
FIRST_MOTION_IN_OTHER_UNITS = 0.003


@contextmanager
def adding_to(dataset: Dataset) -> Iterator[None]:
    """One process at a time. The others wait."""
    dataset.layout.journals.mkdir(exist_ok=True)
    with (dataset.layout.journals / "publishing.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # A failed attempt may still hold its files open, and write to them when it is collected.
        shutil.rmtree(dataset.layout.staging, ignore_errors=True)
        update_totals(dataset)
        yield


class NewEpisode:
    """Write each video to its `video_path`, add the rows, then `commit`."""

    def __init__(self, dataset: Dataset, provenance: Provenance) -> None:
        self._dataset, self._layout, self._card = dataset, dataset.layout, dataset.recorded_card
        self._provenance, totals = provenance, dataset.totals()
        self.index, self._first_index = totals.total_episodes, totals.total_frames
        self._old_tasks = dataset.tasks()
        self._tasks = list(dict.fromkeys([*self._old_tasks, provenance.instruction]))
        self.table = TableWriter(
            self._layout.staged(self._layout.data(self.index)),
            features(self._card),
            self._card.interface.fps,
            (self.index, self._first_index, self._tasks.index(provenance.instruction)),
        )
        self._control: list[tuple[ControlSource, int, int]] = []
        self._first_action: Any = None
        self._idle_frames: int | None = None

    @property
    def first_human_frame(self) -> int | None:
        return next((start for it, start, _ in self._control if it is ControlSource.HUMAN), None)

    def video_path(self, camera: str) -> Path:
        return self._layout.staged(self._layout.video(camera, self.index))

    def add_rows(self, columns: Columns) -> None:
        self._note_control(columns["control_source"])
        self._note_motion(columns["action"])
        self.table.add(columns)

    def commit(self, **labels: Any) -> None:
        """Nothing may point at a file that is not there yet."""
        layout, index, frames = self._layout, self.index, self.table.frames
        self.table.close()
        stats = self.table.statistics | {
            video_key(camera): lerobot_meta.video_statistics(self.video_path(camera), frames)
            for camera in self._card.interface.cameras
        }
        card = self._episode_card(labels)
        videos = [layout.video(camera, index) for camera in self._card.interface.cameras]
        for path in videos:
            install(layout.staged(path), path)
        if self._tasks != self._old_tasks:
            self._write_table(layout.tasks, lerobot_meta.tasks_table(self._tasks))
        install(layout.staged(layout.data(index)), layout.data(index))
        layout.write(layout.episode_card(index), card.model_dump_json(indent=2).encode())
        row = lerobot_meta.episode_row(
            self._card, index, self._first_index, frames, card.instruction, stats
        )
        self._write_table(layout.episode_row(index), pa.Table.from_pylist([row]))
        update_totals(self._dataset)

    def _note_control(self, sources: Any) -> None:
        for name, start, end in runs_of(sources):
            source, start, end = (
                ControlSource(name),
                start + self.table.frames,
                end + self.table.frames,
            )
            if self._control and self._control[-1][0] is source:
                start = self._control.pop()[1]
            self._control.append((source, start, end))

    def _note_motion(self, actions: Any) -> None:
        if self._first_action is None:
            self._first_action = actions[0]
        units = self._card.interface.joint_units.values()
        least = [FIRST_MOTION.get(unit, FIRST_MOTION_IN_OTHER_UNITS) for unit in units]
        has_moved = (np.abs(actions - self._first_action) > least).any(axis=1)
        if self._idle_frames is None and has_moved.any():
            self._idle_frames = self.table.frames + int(has_moved.argmax()) - 1

    def _episode_card(self, labels: dict[str, Any]) -> EpisodeCard:
        kind = EpisodeKind.DEMONSTRATION
        if self._provenance.has_policy:
            has_human = any(source is ControlSource.HUMAN for source, _, _ in self._control)
            kind = EpisodeKind.INTERVENTION if has_human else EpisodeKind.AUTONOMOUS
        return EpisodeCard(
            **self._provenance.model_dump() | labels,
            episode_index=self.index,
            frames=self.table.frames,
            kind=kind,
            control=tuple(self._control),
            idle_frames=self.table.frames if self._idle_frames is None else self._idle_frames,
        )

    def _write_table(self, path: Path, table: pa.Table) -> None:
        staged = self._layout.staged(path)
        pq.write_table(table, staged)
        install(staged, path)
