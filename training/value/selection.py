"""The frames with the best advantages, ranked across all episodes together."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from math import ceil

import numpy as np
from numpy.typing import NDArray

from evorl.episodes import subsets
from evorl.episodes.annotations import EpisodeCard
from evorl.episodes.scores import EpisodeScores
from evorl.episodes.spans import mask_of
from evorl.spec.control import ControlSource
from evorl.spec.record import Record
from evorl.training.settings import ScoredMethod
from evorl.training.value.rewards import Costs, advantages

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

RANKED: dict[ScoredMethod, subsets.Subset] = {
    "evorl": lambda card: subsets.demonstrations(card) or subsets.rollouts(card),
    "rl": subsets.demonstrations,
    "recap": subsets.driven,
}


class Rule(Record):
    method: ScoredMethod
    costs: Costs
    scale: float
    lookahead: int
    top: float
    keep: int


class Ranking:
    """`episodes` each have their dataset's place, their card, and a value for each kept frame."""

    def __init__(self, episodes: Sequence[tuple[int, EpisodeCard, Floats]], rule: Rule) -> None:
        self._episodes, self._rule = episodes, rule
        ranked, self.candidates = np.empty(sum(len(it[2]) for it in episodes), np.float32), 0
        for _, card, values in episodes:
            if (eligible := self._eligible(card)).any():
                found = self._advantages(card, values)[1][:-1][eligible[:-1]]
                ranked[self.candidates : self.candidates + len(found)] = found
                self.candidates += len(found)
        ranked, places = ranked[: self.candidates], ceil(Fraction(str(rule.top)) * self.candidates)
        self.cut, self._ties = np.float32(np.inf), 0
        if places:
            ranked.partition(-places)
            self.cut, self._ties = ranked[-places], int((ranked[-places:] == ranked[-places]).sum())
        if rule.method != "recap" and self.cut <= 0:
            self.cut, self._ties = np.float32(0), 0

    def __iter__(self) -> Iterator[EpisodeScores]:
        """Of the starts that tie for the last places, the earliest get them."""
        rule, ties_left = self._rule, self._ties
        for place, card, values in self._episodes:
            (rewards, advantage), eligible = self._advantages(card, values), self._eligible(card)
            starts = eligible & (advantage >= self.cut)
            starts[-1] = False
            tied = np.flatnonzero(starts & (advantage == self.cut))
            starts[tied[ties_left:]], ties_left = False, max(0, ties_left - len(tied))
            if rule.method == "recap":
                human = mask_of(card.usable([ControlSource.HUMAN]), card.frames)
                selected = starts | human[slice(*card.kept)]
            else:
                selected = _each_and_its_followers(starts, rule.keep)
            values = np.append(values[:-1], np.float32(rewards[-1] / rule.scale))
            frames = np.arange(*card.kept, dtype=np.int32)
            columns = rewards, values, advantage, starts, selected & eligible
            yield EpisodeScores(place, card.episode_index, frames, *columns)

    def _eligible(self, card: EpisodeCard) -> Mask:
        return mask_of(RANKED[self._rule.method](card), card.frames)[slice(*card.kept)]

    def _advantages(self, card: EpisodeCard, values: Floats) -> tuple[Floats, Floats]:
        rewards = self._rule.costs.rewards(card)
        advantage = advantages(rewards / self._rule.scale, values, self._rule.lookahead)
        return rewards.astype(np.float32), advantage.astype(np.float32)


def _each_and_its_followers(starts: Mask, frames: int) -> Mask:
    if not starts.any():
        return starts
    so_far = starts.cumsum(dtype=np.int32)
    is_near = so_far > 0
    is_near[frames:] = so_far[frames:] > so_far[:-frames]
    return is_near
