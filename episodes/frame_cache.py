"""Episodes' images at a model's size, so that a random frame costs no video decoding.

An episode's file is its images one after another, frame by frame, and then where each one ends.
"""

import hashlib
import os
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from math import inf
from pathlib import Path
from uuid import uuid4

import numpy as np

from evorl.episodes.annotations import EpisodeCard
from evorl.episodes.dataset import Dataset
from evorl.spec.arrays import Image
from evorl.spec.errors import DatasetError
from evorl.spec.files import install
from evorl.spec.views import View


class CachedEpisode:
    def __init__(self, path: Path, frames: int, cameras: int, view: View) -> None:
        self._view = view
        self._file, self._cameras = path.open("rb", buffering=0), cameras
        self._table_at = os.fstat(self._file.fileno()).st_size - 8 * (frames * cameras + 1)

    def views(self, frame: int) -> list[Image]:
        descriptor, first = self._file.fileno(), self._table_at + 8 * frame * self._cameras
        edges = np.frombuffer(os.pread(descriptor, 8 * (self._cameras + 1), first), "<i8").tolist()
        data = os.pread(descriptor, edges[-1] - edges[0], edges[0])
        return [self._view.unpack(data[a - edges[0] : b - edges[0]]) for a, b in pairwise(edges)]

    def close(self) -> None:
        self._file.close()


class FrameCache:
    def __init__(self, folder: Path, cameras: Sequence[str], view: View) -> None:
        self._folder, self._cameras, self._view = folder, cameras, view
        self._lock = threading.Lock()
        self._room_bytes = inf
        self._spare: list[tuple[Path, int]] = []

    def open(self, dataset: Dataset, card: EpisodeCard) -> CachedEpisode | None:
        with suppress(FileNotFoundError):
            path = self._path(dataset, card)
            return CachedEpisode(path, card.frames, len(self._cameras), self._view)
        return None

    def bound(self, max_bytes: float, wanted: Iterable[tuple[Dataset, EpisodeCard]]) -> None:
        """From now on the folder stays this small. What was least recently wanted goes first."""
        keep, files = {self._path(*episode) for episode in wanted}, []
        for path in self._folder.glob("*.frames"):
            with suppress(FileNotFoundError):  # another run may share the folder
                if path in keep:
                    os.utime(path)
                stat = path.stat()
                files.append((path in keep, stat.st_mtime_ns, path, stat.st_size))
        self._room_bytes = max_bytes - sum(size for *_, size in files)
        self._spare = [(path, size) for *_, path, size in sorted(files, reverse=True)]
        self._make_room(0)
        self._spare = [(path, size) for path, size in self._spare if path not in keep]

    def fill(self, dataset: Dataset, card: EpisodeCard) -> None:
        """Once one has not fitted, no more are tried."""
        if self._room_bytes < 0 or (path := self._path(dataset, card)).exists():
            return
        staged, edges = path.with_suffix(f".{uuid4().hex}.frames"), [0]
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with staged.open("wb") as file:
                for images in dataset.views(card, self._cameras):
                    for packed in map(self._view.pack, images):
                        if not self._make_room(len(packed) + 8):
                            return
                        edges.append(edges[-1] + file.write(packed))
                file.write(np.array(edges, "<i8").tobytes())
            with suppress(FileNotFoundError):
                install(staged, path)
        except OSError as error:
            raise DatasetError(
                f"Cannot cache frames in {self._folder}: {error.strerror}."
            ) from error
        finally:
            staged.unlink(missing_ok=True)

    def _make_room(self, size_bytes: int) -> bool:
        with self._lock:
            self._room_bytes -= size_bytes
            while self._room_bytes < 0 and self._spare:
                path, freed_bytes = self._spare.pop()
                path.unlink(missing_ok=True)
                self._room_bytes += freed_bytes
            return self._room_bytes >= 0

    def _path(self, dataset: Dataset, card: EpisodeCard) -> Path:
        return self._folder / f"{footage_key(dataset, card, self._cameras, self._view)}.frames"


def footage_key(dataset: Dataset, card: EpisodeCard, cameras: Sequence[str], use: object) -> str:
    """A name for what is made from these videos, which can never stand for others."""
    videos = [dataset.layout.video(camera, card.episode_index) for camera in cameras]
    stats = [video.stat() for video in videos if video.exists()]
    facts = card.take_id, cameras, use, [(it.st_size, it.st_mtime_ns) for it in stats]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]
