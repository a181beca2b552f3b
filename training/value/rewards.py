"""Rewards, returns and advantages, over the frames that an episode's trim keeps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evorl.episodes.annotations import EpisodeCard
from evorl.spec.arrays import Vector
from evorl.spec.control import Outcome
from evorl.spec.record import Record


class Costs(Record):
    """In frames, each of which costs 1."""

    takeover: float
    failure: float | None = None

    def covers(self, card: EpisodeCard) -> bool:
        """With no cost of its own, a failure would look like a success."""
        return card.may_teach and (card.outcome is Outcome.SUCCESS or self.failure is not None)

    def rewards(self, card: EpisodeCard) -> Vector:
        first, end = card.kept
        rewards = np.full(end - first, -1.0)
        for policy_frame, human_frame in card.takeover_frames:
            if first <= policy_frame and human_frame < end - 1:
                rewards[policy_frame - first] -= self.takeover
        rewards[-1] = 0 if card.outcome is Outcome.SUCCESS else -(self.failure or 0)
        return rewards


def returns(rewards: Vector) -> Vector:
    return rewards[::-1].cumsum()[::-1]


def advantages(rewards: Vector, values: NDArray[Any], lookahead: int) -> Vector:
    """The rewards are scaled as the values are. The last frame's value is its reward."""
    surplus = values - returns(rewards)  # what the model promises beyond what happened
    surplus[-1] = 0
    advantage: Vector = -surplus
    advantage[:-lookahead] += surplus[lookahead:]
    return advantage
