"""Turning saved journals into episodes. Any step may be cut short and run again."""

import ctypes
import fcntl
import gc
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from evorl.episodes import lerobot_meta
from evorl.episodes.annotations import EpisodeCard, Provenance
from evorl.episodes.columns import Columns, count_takeovers, features, row_values, to_table
from evorl.episodes.dataset import Dataset
from evorl.episodes.journal import CameraFrame, DamagedJournalError, Entry, Row, read_journal
from evorl.episodes.layout import try_lock, video_key
from evorl.episodes.video import VideoWriter
from evorl.spec.control import ControlSource, EpisodeKind, Outcome
from evorl.spec.errors import DatasetError
from evorl.spec.files import install
from evorl.spec.tick import Ending

RECOVERED = Ending(take=0, frames=0, outcome=Outcome.ABORTED, reason="the recorder stopped")


def publish_all(dataset: Dataset) -> None:
    """Publish each journal that no recorder is writing, oldest first."""
    with (dataset.layout.journals / "publishing.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for path in dataset.layout.unpublished():
            with path.open("rb") as file:
                if not try_lock(file):
                    return
                try:
                    entries = read_journal(file)
                    if not isinstance(provenance := next(entries, None), Provenance):
                        raise DamagedJournalError(f"{path} does not say what it is")
                    _Publication(dataset, provenance).publish(entries)
                except DamagedJournalError:
                    path.rename(path.with_suffix(".damaged"))  # the summary lists these
                    continue
                except (OSError, av.FFmpegError) as error:
                    raise DatasetError(
                        f"Cannot publish {path}: {error.strerror}. It is kept for the next run."
                    ) from error
            path.unlink()
            _release_encoders()


def _release_encoders() -> None:
    """PyAV's sit in reference cycles, and glibc would keep their pages. That adds up over a day."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


class _Publication:
    def __init__(self, dataset: Dataset, provenance: Provenance) -> None:
        self._dataset, self._layout, self._provenance = dataset, dataset.layout, provenance
        self._interface = dataset.card.interface
        totals = dataset.totals()
        self._episode, self._first_index = totals.total_episodes, totals.total_frames
        self._ending = RECOVERED
        self._checkpoint: str | None = None
        self._stats: lerobot_meta.Json = {}

    def publish(self, entries: Iterator[Entry]) -> None:
        layout, episode, provenance = self._layout, self._episode, self._provenance
        if episode and self._dataset.episode(episode - 1).take_id == provenance.take_id:
            return  # published just before a crash
        columns = self._encode(entries)
        if not columns:
            return
        frames = len(columns["action"])
        tasks = list(dict.fromkeys([*self._dataset.tasks(), provenance.instruction]))
        columns |= {
            "timestamp": np.arange(frames) / self._interface.fps,
            "frame_index": np.arange(frames),
            "episode_index": np.full(frames, episode),
            "index": self._first_index + np.arange(frames),
            "task_index": np.full(frames, tasks.index(provenance.instruction)),
        }
        for name, feature in features(self._interface).items():
            if feature.dtype != "string":
                self._stats[name] = lerobot_meta.statistics(columns[name], (-1,), frames)
        card = self._card(columns)

        # Nothing may point at a file that is not there yet, and info.json makes it all count.
        for camera in self._interface.cameras:
            install(layout.staged(layout.video(camera, episode)), layout.video(camera, episode))
        self._write_table(layout.tasks, lerobot_meta.tasks_table(tasks))
        self._write_table(layout.data(episode), to_table(columns, self._interface))
        layout.write(layout.episode_card(episode), card.model_dump_json(indent=2).encode())
        row = lerobot_meta.episode_table(
            self._dataset.card,
            episode,
            self._first_index,
            frames,
            provenance.instruction,
            self._stats,
        )
        self._write_table(layout.episode_row(episode), row)
        self._add_statistics()
        info = lerobot_meta.info(
            self._dataset.card, episode + 1, self._first_index + frames, len(tasks)
        )
        layout.write(layout.info, json.dumps(info, indent=2).encode())

    def _encode(self, entries: Iterator[Entry]) -> Columns:
        """Write the videos into staging, one frame per row, and return the rows."""
        layout, fps = self._layout, self._interface.fps
        videos = {
            camera: VideoWriter(layout.staged(layout.video(camera, self._episode)), size_px, fps)
            for camera, size_px in self._dataset.card.image_sizes_px.items()
        }
        values: dict[str, list[Any]] = defaultdict(list)
        jpegs: dict[str, bytes] = {}
        start_ns = None
        for entry in entries:
            if isinstance(entry, CameraFrame):
                jpegs[entry.camera] = entry.jpeg
            elif isinstance(entry, Ending):
                self._ending = entry
            elif isinstance(entry, Row):
                start_ns = start_ns or entry.stamp_ns
                self._checkpoint = entry.checkpoint
                fresh = {name: video.write(jpegs.pop(name, None)) for name, video in videos.items()}
                row = row_values(entry, start_ns, fresh, has_policy=self._provenance.has_policy)
                for name, value in row.items():
                    values[name].append(value)
        for camera, video in videos.items():
            video.close()
            if values:
                pixels = np.reshape(video.samples, (-1, 3)) / 255
                frames = len(values["action"])
                self._stats[video_key(camera)] = lerobot_meta.statistics(pixels, (3, 1, 1), frames)
        return {name: np.array(column) for name, column in values.items()}

    def _card(self, columns: Columns) -> EpisodeCard:
        sources = columns["control_source"]
        human_frames = int((sources == ControlSource.HUMAN.value).sum())
        kind = EpisodeKind.DEMONSTRATION
        if self._provenance.has_policy:
            kind = EpisodeKind.INTERVENTION if human_frames else EpisodeKind.AUTONOMOUS
        return EpisodeCard(
            **self._provenance.model_dump(),
            episode_index=self._episode,
            frames=len(sources),
            kind=kind,
            outcome=self._ending.outcome,
            end_reason=self._ending.reason,
            discarded=self._ending.discarded,
            checkpoint=self._checkpoint,
            human_frames=human_frames,
            hold_frames=int((sources == ControlSource.HOLD.value).sum()),
            takeovers=count_takeovers(sources),
        )

    def _add_statistics(self) -> None:
        stats = self._stats
        if self._episode:
            old = json.loads(self._layout.stats.read_bytes())
            if old["action"]["count"] != [self._first_index]:
                return  # added just before a crash
            stats = {name: lerobot_meta.merge_statistics(old[name], stats[name]) for name in stats}
        self._layout.write(self._layout.stats, json.dumps(stats).encode())

    def _write_table(self, path: Path, table: pa.Table) -> None:
        staged = self._layout.staged(path)
        pq.write_table(table, staged)
        install(staged, path)
