"""Batches from a mixture, in the robot's units, for any policy."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evorl.policy.prompt import with_advantage
from evorl.spec.arrays import Image, Vector
from evorl.training.settings import Schedule
from evorl.training.tuning.augmentation import augmented
from evorl.training.tuning.mixture import Mixture

UNTAGGED_SHARE = 0.3


class Samples(NamedTuple):
    images: Image
    states: Vector
    tasks: list[str]
    actions: Vector  # past the end of its run, a chunk repeats its last step
    clean: NDArray[np.bool_]  # the steps that stand for an earlier chunk's
    weights: Vector  # each step's part in the whole batch's loss
    randoms: list[np.random.Generator]  # each row's own


@dataclass(frozen=True)
class Sampler:
    mixture: Mixture
    schedule: Schedule
    chunk_steps: int
    max_delay_steps: int = 0
    augments: bool = False
    is_advantage_conditioned: bool = False

    def __call__(self, step: int, rows: slice) -> Samples:
        """The whole batch is drawn, and only these rows are read."""
        reader, count, seed = self.mixture.reader, self.schedule.batch_size, self.schedule.seed
        random, ahead = np.random.default_rng([seed, step]), np.arange(self.chunk_steps)
        sources, frames, left = self.mixture.draw(random, count)
        delays = np.minimum(random.integers(self.max_delay_steps + 1, size=count), left - 1)
        clean = ahead < delays[:, None]
        supervised = (ahead < left[:, None]) & ~clean
        randoms = [np.random.default_rng([seed, step, 1 + row]) for row in range(count)[rows]]
        images, tasks = reader.images(frames[rows]), reader.tasks(frames[rows])
        for row, (source, own) in enumerate(zip(sources[rows], randoms, strict=True)):
            if self.is_advantage_conditioned and own.random() >= UNTAGGED_SHARE:
                tasks[row] = with_advantage(tasks[row], self.mixture.sources[source].is_positive)
            for at, camera in enumerate(reader.interface.cameras if self.augments else ()):
                images[row, at] = augmented(images[row, at], camera, own)
        states = reader.states(frames[rows]).astype(float)
        actions = reader.actions(frames[rows], self.chunk_steps, left[rows]).astype(float)
        weights = supervised[rows] / supervised.sum()
        return Samples(images, states, tasks, actions, clean[rows], weights, randoms)
