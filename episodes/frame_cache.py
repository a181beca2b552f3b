"""Episodes' images at a model's size, so that a random frame costs no video decoding.

An episode's file is its images one after another, frame by frame, and then where each one ends.
"""

import hashlib
import os
from collections.abc import Sequence
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import cast

import cv2
import numpy as np

from evorl.episodes.annotations import EpisodeCard
from evorl.episodes.dataset import Dataset
from evorl.spec.arrays import Image
from evorl.spec.errors import DatasetError
from evorl.spec.files import install
from evorl.spec.images import fit_square

# A small model needs every pixel as it is. At 224 px that would take 49 GB for an hour.
LOSSLESS_UP_TO_PX = 128
_JPEG = [
    cv2.IMWRITE_JPEG_QUALITY,
    95,
    cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
    cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
]


class CachedEpisode:
    def __init__(self, path: Path, frames: int, cameras: int) -> None:
        self._file, self._cameras = path.open("rb", buffering=0), cameras
        self._table_at = path.stat().st_size - 8 * (frames * cameras + 1)

    def views(self, frame: int) -> list[Image]:
        descriptor, first = self._file.fileno(), self._table_at + 8 * frame * self._cameras
        edges = np.frombuffer(os.pread(descriptor, 8 * (self._cameras + 1), first), "<i8").tolist()
        data = np.frombuffer(os.pread(descriptor, edges[-1] - edges[0], edges[0]), np.uint8)
        parts = (data[start - edges[0] : end - edges[0]] for start, end in pairwise(edges))
        images = (cast(Image, cv2.imdecode(part, cv2.IMREAD_COLOR)) for part in parts)
        return [cast(Image, cv2.cvtColor(image, cv2.COLOR_BGR2RGB)) for image in images]

    def close(self) -> None:
        self._file.close()


class FrameCache:
    def __init__(self, folder: Path, cameras: Sequence[str], size_px: int) -> None:
        self._folder, self._cameras, self._size_px = folder, cameras, size_px

    def open(self, dataset: Dataset, card: EpisodeCard) -> CachedEpisode | None:
        path = self._path(dataset, card)
        return CachedEpisode(path, card.frames, len(self._cameras)) if path.exists() else None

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
                        edges.append(edges[-1] + file.write(self._encoded(cast(Image, image))))
                file.write(np.array(edges, "<i8").tobytes())
            install(staged, path)
        except OSError as error:
            raise DatasetError(
                f"Cannot cache frames in {self._folder}: {error.strerror}."
            ) from error
        finally:
            staged.unlink(missing_ok=True)

    def _encoded(self, image: Image) -> bytes:
        bgr = cv2.cvtColor(fit_square(image, self._size_px), cv2.COLOR_RGB2BGR)
        kind, options = (".bmp", []) if self._size_px <= LOSSLESS_UP_TO_PX else (".jpg", _JPEG)
        return cv2.imencode(kind, bgr, options)[1].tobytes()

    def _path(self, dataset: Dataset, card: EpisodeCard) -> Path:
        """Named for the videos themselves, so that it can never stand for others."""
        videos = [dataset.layout.video(camera, card.episode_index) for camera in self._cameras]
        stats = [video.stat() for video in videos if video.exists()]
        facts = (
            card.take_id,
            self._cameras,
            self._size_px,
            [(it.st_size, it.st_mtime_ns) for it in stats],
        )
        return self._folder / f"{hashlib.sha256(repr(facts).encode()).hexdigest()[:32]}.frames"
