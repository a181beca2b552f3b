"""Successful demonstrations as training samples, with their images decoded once."""

import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evorl.episodes.annotations import EpisodeCard
from evorl.episodes.dataset import Dataset
from evorl.spec.arrays import Image, Vector
from evorl.spec.control import ControlSource, EpisodeKind, Outcome
from evorl.spec.errors import DatasetError
from evorl.spec.images import fit_square
from evorl.spec.interface import Interface

Frames = NDArray[np.int64]

FIRST_MOTION = 0.2  # degrees or mm


class Chunks(NamedTuple):
    actions: Vector  # (samples, steps, joints); invalid steps repeat the last valid one
    valid: NDArray[np.bool_]


class Demonstrations:
    """Frames are numbered through all the episodes. Vectors are in `interface`'s order."""

    def __init__(self, datasets: Sequence[Dataset], interface: Interface) -> None:
        self.interface = interface
        self.episodes: list[tuple[Dataset, EpisodeCard]] = []
        self.tasks: list[str] = []  # by frame
        states, actions, human, moving = [], [], [], []
        for dataset in datasets:
            if problems := interface.unmet_by(dataset.card.interface, str(dataset.layout.root)):
                raise DatasetError(f"A dataset does not fit the policy: {'; '.join(problems)}.")
            order = interface.columns_in(dataset.card.interface)
            for episode in _successful_demonstrations(dataset):
                columns = dataset.columns(episode.episode_index)
                self.episodes.append((dataset, episode))
                self.tasks += [episode.instruction] * episode.frames
                states.append(columns["observation.state"][:, order])
                actions.append(columns["action"][:, order])
                human.append(columns["control_source"] == ControlSource.HUMAN.value)
                moved = (np.abs(actions[-1] - actions[-1][0]) > FIRST_MOTION).any(axis=1)
                # The frame before the first motion is the one that shows how to begin.
                moving.append(np.logical_or.accumulate(np.append(moved[1:], moved[-1])))
        self.states: Vector = np.concatenate(states, dtype=float)
        self._actions: Vector = np.concatenate(actions, dtype=float)
        self._steps_left: Frames = np.concatenate([_steps_left(driven) for driven in human])
        self.starts: Frames = np.flatnonzero(np.concatenate(human) & np.concatenate(moving))
        if not len(self.starts):
            raise DatasetError("The arms never move in these demonstrations.")

    def chunks(self, starts: Frames, steps: int) -> Chunks:
        """A chunk stops at the end of its episode, or at a hold."""
        ahead, left = np.arange(steps), self._steps_left[starts, None]
        return Chunks(self._actions[starts[:, None] + np.minimum(ahead, left - 1)], ahead < left)

    def empty_images(self, size_px: int, scratch: Path) -> Image:
        """Room on disk for every frame, so that memory does not limit the data."""
        shape = (len(self.states), len(self.interface.cameras), size_px, size_px, 3)
        with tempfile.TemporaryFile(dir=scratch) as file:
            try:
                os.posix_fallocate(file.fileno(), 0, math.prod(shape))
            except OSError as error:
                gigabytes = math.prod(shape) / 1e9
                raise DatasetError(
                    f"The decoded frames need {gigabytes:.1f} GB in {scratch}: {error.strerror}."
                ) from error
            return np.asarray(np.memmap(file, np.uint8, "r+", shape=shape))

    def decode_into(self, images: Image) -> Iterator[None]:
        """Yields once per episode."""
        parts = np.split(images, np.cumsum([episode.frames for _, episode in self.episodes])[:-1])
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            yield from pool.map(self._decode, self.episodes, parts)

    def _decode(self, source: tuple[Dataset, EpisodeCard], images: Image) -> None:
        dataset, episode = source
        for view, camera in enumerate(self.interface.cameras):
            frames = [
                fit_square(it, images.shape[2])
                for it in dataset.images(episode.episode_index, camera)
            ]
            if len(frames) != len(images):
                path = dataset.layout.video(camera, episode.episode_index)
                raise DatasetError(f"{path} has {len(frames)} frames for {len(images)} rows.")
            images[:, view] = frames


def _successful_demonstrations(dataset: Dataset) -> list[EpisodeCard]:
    everything = dataset.episodes()
    wanted = (EpisodeKind.DEMONSTRATION, Outcome.SUCCESS, False)
    chosen = [it for it in everything if (it.kind, it.outcome, it.discarded) == wanted]
    if not chosen:
        raise DatasetError(
            f"{dataset.layout.root} has no successful demonstration among its {len(everything)} "
            "episodes. Record some with evorl collect and no --policy, and mark them as successes."
        )
    return chosen


def _steps_left(driven: NDArray[np.bool_]) -> Frames:
    """For each frame, how many driven frames run on from it, itself included."""
    frames = np.arange(len(driven))
    stops = np.append(np.flatnonzero(~driven), len(driven))
    left: Frames = stops[np.searchsorted(stops, frames)] - frames
    return left
