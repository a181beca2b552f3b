"""Success rates and throughputs, and how sure they are. Whole trials are the unit of chance."""

from collections.abc import Callable, Sequence
from math import log, sqrt
from typing import Literal, NamedTuple

import numpy as np

from evorl.episodes.annotations import EpisodeCard
from evorl.spec.arrays import Vector
from evorl.spec.control import Outcome
from evorl.spec.errors import DatasetError
from evorl.spec.record import Record

RESAMPLES, AT_ONCE = 10_000, 250
LEVEL, Z = 0.05, 1.96

Kind = Literal["attempts", "time", "rate"]  # a share of the attempts or of the time, or a rate


class Tally(NamedTuple):
    """Of one trial."""

    successes: list[int]  # by stage
    attempts: list[int]
    hours: float


class Estimate(Record):
    """With its 95% interval."""

    value: float
    low: float
    high: float


def counts(card: EpisodeCard) -> bool:
    """A trial that was voided, or that a fault ended, is held again."""
    return not card.discarded and card.outcome not in (None, Outcome.ABORTED)


def tally(card: EpisodeCard, fps: int) -> Tally:
    """Whatever its labels say, the last stage of a failed or assisted trial is no success."""
    assert card.trial is not None
    stages, attempts, done = (
        len(card.trial.task.stages),
        list(card.stage_attempts),
        card.stages_done,
    )
    if len(attempts) != stages or done is None or done > stages or 0 in attempts[:done]:
        raise DatasetError(
            f"episode {card.episode_index} is a trial of {stages} stages, which its "
            f"stage_attempts {attempts} and stages_done {done} do not fit"
        )
    if card.outcome is not Outcome.SUCCESS or card.human_frames:
        done = min(done, stages - 1)
    elif done < stages:
        raise DatasetError(
            f"episode {card.episode_index} is a success, but its stages_done is {done} of {stages}"
        )
    return Tally([1] * done + [0] * (stages - done), attempts, card.frames / fps / 3600)


def wilson_interval(successes: float, trials: float) -> tuple[float, float]:
    centre = successes + Z * Z / 2
    spread = Z * sqrt(successes * (trials - successes) / trials + Z * Z / 4)
    return max(0, (centre - spread) / (trials + Z * Z)), min(
        1, (centre + spread) / (trials + Z * Z)
    )


class Ratio:
    """The sum of one figure over trials, divided by that of another."""

    def __init__(self, pairs: Sequence[tuple[float, float]], kind: Kind = "rate") -> None:
        self._pairs, self._kind = np.array(pairs, float), kind

    @property
    def value(self) -> float:
        return float(_divided(self._pairs.sum(axis=0)))

    def estimate(self) -> Estimate:
        """Resampling alone is too sure of trials that are all alike, so it has a least width."""
        count, (above, below) = len(self._pairs), self._pairs.sum(axis=0)
        drawn = _repeated(
            lambda it: _divided(self._pairs[it.integers(count, size=(AT_ONCE, count))].sum(1))
        )
        low, high = np.quantile(drawn, [LEVEL / 2, 1 - LEVEL / 2])
        unseen = 1 - (LEVEL / 2) ** (1 / count)  # the share of other trials that these could miss
        if self._kind == "attempts":
            least = wilson_interval(above, max(below, 1))
        elif above:
            least = self.value * (1 - unseen), self.value
        else:
            least = 0, unseen if self._kind == "time" else -log(LEVEL / 2) / below
        return Estimate(value=self.value, low=min(low, least[0]), high=max(high, least[1]))

    def p_value(self, other: "Ratio") -> float:
        """How often shuffling the trials between the two gives as large a difference."""
        both, ours = np.concatenate([self._pairs, other._pairs]), len(self._pairs)

        def gaps(random: np.random.Generator) -> Vector:
            order = random.permuted(np.tile(np.arange(len(both)), (AT_ONCE, 1)), axis=1)
            first = both[order[:, :ours]].sum(axis=1)
            return _divided(first) - _divided(both.sum(axis=0) - first)

        as_large = np.abs(_repeated(gaps)) >= abs(self.value - other.value) * (1 - 1e-9) - 1e-12
        return float((as_large.sum() + 1) / (RESAMPLES + 1))


def ratios(trials: Sequence[Tally]) -> dict[str, Ratio]:
    return {
        "asr": Ratio([(sum(it.successes), sum(it.attempts)) for it in trials], "attempts"),
        "stages_per_hour": Ratio([(sum(it.successes), it.hours) for it in trials]),
        "tasks_per_hour": Ratio([(it.successes[-1], it.hours) for it in trials]),
    }


def _divided(sums: Vector) -> Vector:
    quotients: Vector = sums[..., 0] / np.maximum(sums[..., 1], 1e-12)
    return quotients


def _repeated(draw: Callable[[np.random.Generator], Vector]) -> Vector:
    """Seeded, so that the same trials give the same report."""
    random = np.random.default_rng(0)
    return np.concatenate([draw(random) for _ in range(RESAMPLES // AT_ONCE)])
