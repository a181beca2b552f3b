"""What each method trains on, and in which shares."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from evorl.episodes import subsets
from evorl.episodes.annotations import EpisodeCard
from evorl.episodes.dataset import Dataset
from evorl.episodes.reader import FrameReader, Indices, Selection
from evorl.episodes.scores import Scores
from evorl.episodes.spans import Span, common, without
from evorl.spec.errors import DatasetError, EvorlError
from evorl.training.settings import Method
from evorl.training.value.selection import RANKED

# The first source's size sets the number of steps. RECAP takes every frame alike.
SHARES: dict[Method, dict[str, float]] = {
    "sft": {"demonstrations": 1},
    "intervention": {"corrections": 0.5, "demonstrations": 0.5},
    "rl": {"selected": 0.5, "demonstrations": 0.5},
    "evorl": {"corrections": 0.5, "selected": 0.25, "demonstrations": 0.25},
    "recap": {},
}
REMEDIES = {
    "demonstrations": "no successful demonstration has any motion. Record some with "
    "`evorl collect` and no --policy, and mark them as successes",
    "corrections": "no successful episode has a takeover. Collect with --policy, and correct it",
    "selected": "the scores select no frame of these datasets. Look at their pictures",
    "positive": "the scores cover no frame of these datasets",
}


class Source(NamedTuple):
    name: str
    share: float
    starts: Selection
    runs: Selection  # a chunk stops where its run does
    is_positive: bool = True


class Draw(NamedTuple):
    sources: Indices  # places in the mixture
    frames: Indices
    frames_left: Indices


class Mixture:
    def __init__(
        self,
        reader: FrameReader,
        method: Method,
        scores: Scores | None = None,
        shares: Mapping[str, float] | None = None,
    ) -> None:
        self.reader, self.method, self.unscored_episodes = reader, method, 0
        self.demonstrations = reader.select(subsets.demonstrations)
        wanted = _shares(method, shares or {})
        _require_fitting_scores(method, scores, is_needed=method == "recap" or "selected" in wanted)
        self._chosen = self._read(scores) if scores else {}
        self.sources = [self._source(*it) for it in wanted.items()] or self._by_advantage()

    @property
    def epoch_samples(self) -> float:
        """How many it takes to pass once over the first source."""
        return len(self.sources[0].starts) / self.sources[0].share

    def require_no_empty_source(self) -> None:
        for name, _, starts, *_ in self.sources:
            if not len(starts):
                raise _empty(name, has_others=len(self.sources) > 1)

    def draw(self, random: np.random.Generator, count: int) -> Draw:
        """Each source gets its share of every batch, to within one sample."""
        edges = np.cumsum([source.share for source in self.sources])[:-1]
        places = edges.searchsorted((np.arange(count) + random.random()) / count, side="right")
        frames, left = np.zeros((2, count), np.int64)
        for place, source in enumerate(self.sources):
            rows = np.flatnonzero(places == place)
            frames[rows] = source.starts.draw(random, len(rows))
            left[rows] = source.runs.frames_left(frames[rows])
        return Draw(places, frames, left)

    def describe(self, samples: int) -> str:
        lines = [f"{'Source':15} {'Share':>6} {'Episodes':>9} {'Frames':>12} {'Passes':>7}"]
        for name, share, starts, *_ in self.sources:
            passes = f"{samples * share / len(starts):.1f}" if len(starts) else "EMPTY"
            episodes = len(self.reader.episodes_in(starts))
            lines.append(f"{name:15} {share:6.0%} {episodes:9,} {len(starts):12,} {passes:>7}")
        if self.unscored_episodes:
            lines.append(f"Not in the scores: {self.unscored_episodes:,} of the episodes.")
        return "\n".join(lines)

    def _source(self, name: str, share: float) -> Source:
        if name == "selected":
            ranked = RANKED["rl" if self.method == "rl" else "evorl"]
            starts = self._scored(lambda card, chosen: common(chosen, ranked(card)))
            return Source(name, share, starts, self.reader.select(ranked))
        frames = self.reader.select(getattr(subsets, name))
        return Source(name, share, frames, frames)

    def _by_advantage(self) -> list[Source]:
        runs = self.reader.select(subsets.driven)
        good = self._scored(lambda card, chosen: common(subsets.driven(card), chosen))
        bad = self._scored(lambda card, chosen: without(subsets.driven(card), chosen))
        share = len(good) / (len(good) + len(bad)) if len(good) else 1
        sources = (
            Source("positive", share, good, runs),
            Source("negative", 1 - share, bad, runs, False),
        )
        return [source for source in sources if source.share]

    def _scored(self, choose: Callable[[EpisodeCard, list[Span]], list[Span]]) -> Selection:
        return self.reader.select(
            lambda card: choose(card, self._chosen[id(card)]) if id(card) in self._chosen else []
        )

    def _read(self, scores: Scores) -> dict[int, list[Span]]:
        """The selected frames, by the identity of each scored episode's card."""
        opened: dict[Dataset, tuple[int, subsets.Subset]] = {}
        chosen = {}
        for dataset, card in self.reader.episodes:
            if dataset not in opened:
                count = scores.scored_episodes(dataset)
                opened[dataset] = count, scores.selected(dataset) if count else subsets.everything
            count, selected = opened[dataset]
            if card.episode_index < count:
                chosen[id(card)] = selected(card)
        self.unscored_episodes = len(self.reader.episodes) - len(chosen)
        return chosen


def needs_scores(method: Method, shares: Mapping[str, float]) -> bool:
    return method == "recap" or "selected" in _shares(method, shares)


def require_recorded_sources(
    datasets: Sequence[Dataset], method: Method, shares: Mapping[str, float]
) -> None:
    """Those that need no scores, so that hours are not spent on scores in vain."""
    cards = [it for dataset in datasets for it in dataset.episodes()]
    wanted = _shares(method, shares)
    for name in wanted:
        if name != "selected" and not any(map(getattr(subsets, name), cards)):
            raise _empty(name, has_others=len(wanted) > 1)


def _empty(name: str, *, has_others: bool) -> DatasetError:
    way_round = f", or train without it: --share {name}=0" * has_others
    return DatasetError(f"The source `{name}` is empty: {REMEDIES[name]}{way_round}.")


def _shares(method: Method, chosen: Mapping[str, float]) -> dict[str, float]:
    """The sources that are not named divide the rest between them, as the method does."""
    usual = SHARES[method]
    if unknown := chosen.keys() - usual.keys():
        has = f"It has {', '.join(usual)}" if usual else "It takes every frame alike"
        raise EvorlError(f"--share: {method} has no source {min(unknown)}. {has}.")
    others, rest = sum(usual[it] for it in usual.keys() - chosen.keys()), 1 - sum(chosen.values())
    if usual and (rest < -1e-6 or (rest > 0.011 and not others)):
        raise EvorlError(f"--share: the shares must add up to 1, not {1 - rest:g}.")
    shares = {it: chosen[it] if it in chosen else usual[it] / others * rest for it in usual}
    return {name: it / sum(shares.values()) for name, it in shares.items() if it > 1e-6}


def _require_fitting_scores(method: Method, scores: Scores | None, *, is_needed: bool) -> None:
    if is_needed and not scores:
        raise EvorlError(f"--method {method} needs --scores, which `evorl select` makes.")
    if scores and not is_needed:
        raise EvorlError(f"This mixture of {method} uses no scores. Did you mean --method evorl?")
    made_for = scores.card.method if scores and scores.card else method
    if made_for != method and (made_for, method) != ("evorl", "rl"):
        raise EvorlError(
            f"These scores were made for {made_for}. Make others with `evorl select --method "
            f"{method}`."
        )
