"""Success rates and throughputs, and how sure they are. Whole trials are the unit of chance."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from evorl.episodes.annotations import EpisodeCard
from evorl.spec.arrays import Vector
from evorl.spec.control import Outcome
from evorl.spec.errors import DatasetError
from evorl.spec.record import Record

RESAMPLES, AT_ONCE = 10_000, 250
LEVEL = 0.05

Pair = tuple[float, float]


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
    stages = len(card.trial.task.stages)
    attempts, done = list(card.stage_attempts), card.stages_done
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
    # Help that ends a trial early must not raise the policy's throughput.
    time_s = card.trial.task.limit_s if card.human_frames else card.frames / fps
    return Tally([1] * done + [0] * (stages - done), attempts, time_s / 3600)


class Ratio:
    """One figure's sum over trials, divided by another's. `best` is a perfect trial's pair."""

    def __init__(self, pairs: Sequence[Pair], best: Pair) -> None:
        self._pairs, self._best = np.array(pairs, float), best

    @property
    def value(self) -> float:
        return float(_divided(self._pairs.sum(axis=0)))

    def estimate(self) -> Estimate:
        """Trials are resampled by random weights, with one more: a failure, or a perfect one.

        Without it, trials that are all alike would give certainty. With it, successes and failures
        alone give Clopper and Pearson's interval.
        """

        def bound(extra: Pair, level: float) -> float:
            pairs = np.vstack([self._pairs, extra])
            drawn = _repeated(
                lambda it: _divided(it.exponential(size=(AT_ONCE, len(pairs))) @ pairs)
            )
            return float(np.quantile(drawn, level))

        low, high = bound((0, self._pairs[:, 1].max()), LEVEL / 2), bound(self._best, 1 - LEVEL / 2)
        return Estimate(value=self.value, low=min(low, self.value), high=max(high, self.value))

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
    stages, quickest = len(trials[0].successes), min(it.hours for it in trials)
    return {
        "asr": Ratio([(sum(it.successes), sum(it.attempts)) for it in trials], (stages, stages)),
        "stages_per_hour": Ratio(
            [(sum(it.successes), it.hours) for it in trials], (stages, quickest)
        ),
        "tasks_per_hour": Ratio([(it.successes[-1], it.hours) for it in trials], (1, quickest)),
    }


def _divided(sums: Vector) -> Vector:
    quotients: Vector = sums[..., 0] / np.maximum(sums[..., 1], 1e-12)
    return quotients


def _repeated(draw: Callable[[np.random.Generator], Vector]) -> Vector:
    """Seeded, so that the same trials give the same report."""
    random = np.random.default_rng(0)
    return np.concatenate([draw(random) for _ in range(RESAMPLES // AT_ONCE)])
