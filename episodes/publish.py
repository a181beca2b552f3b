"""Turning saved journals into episodes, in memory that does not grow with their length."""

import ctypes
import gc
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import Any, BinaryIO

import av
import numpy as np

from evorl.episodes.annotations import Provenance
from evorl.episodes.columns import row_values
from evorl.episodes.dataset import Dataset
from evorl.episodes.journal import CameraFrame, DamagedJournalError, Entry, Row, read_journal
from evorl.episodes.layout import try_lock
from evorl.episodes.stages import stage_labels
from evorl.episodes.video import VideoWriter
from evorl.episodes.writer import NewEpisode, adding_to
from evorl.spec.control import Outcome
from evorl.spec.errors import DatasetError
from evorl.spec.files import sync
from evorl.spec.tick import Ending

RECOVERED = Ending(take=0, frames=0, outcome=Outcome.ABORTED, reason="the recorder stopped")
DAMAGED = RECOVERED.model_copy(update={"reason": "its journal is damaged from here on"})
ROWS_PER_BLOCK = 4096


def publish_all(dataset: Dataset) -> None:
    """Publish each journal that no recorder is writing, oldest first."""
    path = dataset.layout.journals
    try:
        with adding_to(dataset):
            for path in dataset.layout.unpublished():
                with path.open("rb") as file:
                    if not try_lock(file):
                        return
                    is_whole = _publish(dataset, file)
                # The summary lists damaged ones. One that came back would be published twice.
                path.unlink() if is_whole else path.rename(path.with_suffix(".damaged"))
                sync(path.parent)
                _release_encoders()
    except (OSError, av.FFmpegError) as error:
        raise DatasetError(
            f"Cannot publish {path}: {error.strerror or error}. It is kept for the next run."
        ) from error


def _publish(dataset: Dataset, file: BinaryIO) -> bool:
    """Whether the journal has nothing more in it than was published."""
    os.fsync(file.fileno())  # a dead recorder's last rows must outlast a power cut from here on
    journal = _Journal(file)
    entries = journal.entries()
    if not isinstance(provenance := next(entries, None), Provenance):
        return False
    if _is_published(dataset, provenance):
        for _ in entries:
            pass
        return journal.ending is not DAMAGED
    episode = NewEpisode(dataset, provenance)
    with closing(episode.table):
        checkpoint = _encode(dataset, episode, entries, has_policy=provenance.has_policy)
    if episode.table.frames:
        ending = journal.ending
        labels: dict[str, Any] = {"operator": "person"} if ending.was_steered else {}
        if trial := provenance.trial:
            labels |= stage_labels(trial.task, ending.marks, episode.first_human_frame)
        episode.commit(
            outcome=ending.outcome,
            end_reason=ending.reason,
            discarded=ending.discarded,
            checkpoint=checkpoint,
            **labels,
        )
    return journal.ending is not DAMAGED


def _is_published(dataset: Dataset, take: Provenance) -> bool:
    """A crash may leave its journal behind, and so does rsync without --delete."""
    for card in map(dataset.episode, reversed(range(len(dataset)))):
        if card.take_id == take.take_id:
            return True
        if card.recorded_at and take.recorded_at and card.recorded_at < take.recorded_at:
            break
    return False


class _Journal:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self.ending = file, RECOVERED

    def entries(self) -> Iterator[Entry]:
        """A power cut may leave a hole before the last blocks. All that is before it counts."""
        try:
            for entry in read_journal(self._file):
                self.ending = entry if isinstance(entry, Ending) else self.ending
                yield entry
        except DamagedJournalError:
            self.ending = DAMAGED


def _encode(
    dataset: Dataset, episode: NewEpisode, entries: Iterator[Entry], *, has_policy: bool
) -> str | None:
    """Write one frame of each video for each row. Returns the checkpoint."""
    card, checkpoint, start_ns = dataset.recorded_card, None, None
    block: dict[str, list[Any]] = defaultdict(list)
    jpegs: dict[str, bytes] = {}

    def flush() -> None:
        if block:
            episode.add_rows({name: np.array(values) for name, values in block.items()})
            block.clear()

    with ExitStack() as stack:
        videos = {
            camera: stack.enter_context(
                closing(VideoWriter(episode.video_path(camera), size_px, card.interface.fps))
            )
            for camera, size_px in card.image_sizes_px.items()
        }
        for entry in entries:
            if isinstance(entry, CameraFrame):
                jpegs[entry.camera] = entry.jpeg
            elif isinstance(entry, Row):
                start_ns, checkpoint = start_ns or entry.stamp_ns, entry.checkpoint
                fresh = {name: video.write(jpegs.pop(name, None)) for name, video in videos.items()}
                for name, value in row_values(
                    entry, start_ns, fresh, has_policy=has_policy
                ).items():
                    block[name].append(value)
                if len(block["action"]) == ROWS_PER_BLOCK:
                    flush()
    flush()
    return checkpoint


def _release_encoders() -> None:
    """PyAV's sit in reference cycles, and glibc would keep their pages. That adds up over a day."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
