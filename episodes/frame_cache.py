"""Episodes' images at a model's size, so that a random frame costs no video decoding.

An episode's file is its images one after another, frame by frame, and then where each one ends.
"""

import hashlib
import os
from collections.abc import Sequence
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import cast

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
        self._table_at = path.stat().st_size - 8 * (frames * cameras + 1)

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

    def open(self, dataset: Dataset, card: EpisodeCard) -> CachedEpisode | None:
        path = self._path(dataset, card)
        return (
            CachedEpisode(path, card.frames, len(self._cameras), self._view)
            if path.exists()
            else None
        )

    def fill(self, dataset: Dataset, card: EpisodeCard) -> None:
        if (path := self._path(dataset, card)).exists():
            return
        staged, edges = path.with_suffix(f".{os.getpid()}.{id(card)}"), [0]
        videos = [dataset.images(card.episode_index, camera) for camera in self._cameras]
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with staged.open("wb") as file:
                for _, *images in zip_longest(range(card.frames), *videos):
                    for camera, image in zip(self._cameras, images, strict=True):
                        if image is None or len(edges) > card.frames * len(videos):
                            video = dataset.layout.video(camera, card.episode_index)
                            raise DatasetError(f"{video} does not have {card.frames} frames")
                        edges.append(edges[-1] + file.write(self._view.pack(cast(Image, image))))
                file.write(np.array(edges, "<i8").tobytes())
            install(staged, path)
        except OSError as error:
            raise DatasetError(
                f"Cannot cache frames in {self._folder}: {error.strerror}."
            ) from error
        finally:
            staged.unlink(missing_ok=True)

    def _path(self, dataset: Dataset, card: EpisodeCard) -> Path:
        """Named for the videos themselves, so that it can never stand for others."""
        videos = [dataset.layout.video(camera, card.episode_index) for camera in self._cameras]
        stats = [video.stat() for video in videos if video.exists()]
        facts = (
            card.take_id,
            self._cameras,
            self._view,
            [(it.st_size, it.st_mtime_ns) for it in stats],
        )
        return self._folder / f"{hashlib.sha256(repr(facts).encode()).hexdigest()[:32]}.frames"
