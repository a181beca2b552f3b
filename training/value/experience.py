"""The episodes that a value model learns from, and the returns that it should give."""

import re
from collections.abc import Sequence
from math import ceil
from statistics import median

import numpy as np

from evorl.episodes.annotations import EpisodeCard
from evorl.episodes.dataset import Dataset
from evorl.episodes.reader import FrameReader, Indices
from evorl.episodes.spans import Span, mask_of, without
from evorl.spec.arrays import Vector
from evorl.spec.control import EpisodeKind, Outcome
from evorl.spec.errors import DatasetError
from evorl.training.settings import ValueSettings
from evorl.training.value.judging import held_out
from evorl.training.value.rewards import Costs, returns

# In a short task a larger cost would swamp the time, and favour a demonstration that goes astray,
# since it then looks like a policy that needs help, and gets none.
TAKEOVER_COST_S, TAKEOVER_SHARE_OF_EPISODE = 5, 0.125


class Experience:
    """`training` and `unseen` are places among the reader's episodes."""

    def __init__(self, reader: FrameReader, settings: ValueSettings) -> None:
        self.reader, cards = reader, [card for _, card in reader.episodes]
        self.costs = costs = _costs(settings, reader.interface.fps, cards)
        kinds = [EpisodeKind.DEMONSTRATION] if settings.method == "rl" else list(EpisodeKind)
        places = [
            place
            for place, card in enumerate(cards)
            if costs.covers(card) and card.kind in kinds and _seen(card)
        ]
        if not any(cards[place].outcome is Outcome.SUCCESS for place in places):
            what = "demonstration" if settings.method == "rl" else "episode"
            raise DatasetError(
                f"There is no successful {what} in which the arms move, among these {len(cards)}. "
                "Mark the successes with `evorl dataset label --outcome success`."
            )
        unseen_takes = held_out([cards[place] for place in places], settings.held_out)
        self.training = [it for it in places if cards[it].take_id not in unseen_takes]
        self.unseen = [it for it in places if cards[it].take_id in unseen_takes]
        taught = {id(cards[place]) for place in self.training}
        self.frames = reader.select(lambda card: _seen(card) if id(card) in taught else [])
        worst = max(-costs.rewards(cards[place]).sum() for place in self.training)
        self.scale = settings.scale or max(1.0, float(worst))

    def targets(self, indices: Indices) -> Vector:
        places = map(self.reader.locate, indices.tolist())
        return np.array(
            [self._returns(it)[frame - self.reader.episodes[it][1].kept[0]] for it, frame in places]
        )

    def judged(self, place: int) -> tuple[Indices, Vector]:
        """The frames that count, numbered from the trim's start, and their scaled returns."""
        card = self.reader.episodes[place][1]
        frames = np.flatnonzero(mask_of(_seen(card), card.frames)) - card.kept[0]
        return frames, self._returns(place)[frames]

    def _returns(self, place: int) -> Vector:
        return returns(self.costs.rewards(self.reader.episodes[place][1])) / self.scale


def require_task(task: str, datasets: Sequence[Dataset]) -> None:
    for dataset in datasets:
        if re.findall(r"\w+", dataset.card.task.casefold()) != re.findall(r"\w+", task.casefold()):
            raise DatasetError(
                f"A value model serves one task, {task!r}, and {dataset.layout.root} is of "
                f"{dataset.card.task!r}. If they are one, say so with `evorl dataset label --task`."
            )


def _seen(card: EpisodeCard) -> list[Span]:
    """An idle lead-in's images are all alike, while its returns are not."""
    return without(card.usable(), [(0, card.idle_frames)])


def _costs(settings: ValueSettings, fps: int, cards: Sequence[EpisodeCard]) -> Costs:
    takeover, failure = settings.takeover_cost, settings.failure_cost
    lengths = [it.kept[1] - it.kept[0] for it in cards if it.may_teach] or [0]
    if settings.method == "recap":
        return Costs(takeover=takeover or 0, failure=max(lengths) if failure is None else failure)
    usual = min(TAKEOVER_COST_S * fps, ceil(TAKEOVER_SHARE_OF_EPISODE * median(lengths)))
    return Costs(takeover=usual if takeover is None else takeover, failure=failure)
