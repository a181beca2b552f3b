"""A value model's error on episodes that it has not seen, beside two that look at no image."""

import hashlib
from collections.abc import Iterable, Sequence
from math import ceil

import numpy as np

from evorl.episodes.annotations import EpisodeCard
from evorl.spec.arrays import Vector
from evorl.spec.record import Record

MAX_HELD_OUT_EPISODES = 200

Frames = Sequence[int] | np.ndarray


class Report(Record):
    """The errors are root mean squares, in units of value."""

    episodes: int
    frames: int
    clipped_frames: int  # whose returns lie below the scale
    error: float
    constant_error: float
    elapsed_time_error: float

    @property
    def beats_constant(self) -> bool:
        return self.error < self.constant_error

    def describe(self, scale_s: float) -> str:
        errors = {
            "the value model": self.error,
            "elapsed time alone": self.elapsed_time_error,
            "a constant": self.constant_error,
        }
        return "\n".join(
            [
                f"RMS error on {self.episodes:,} held-out episodes ({self.frames:,} frames, "
                f"{self.clipped_frames:,} of them clipped to −1):",
                *(f"  {name:19} {it:.4f}  ({it * scale_s:.2f} s)" for name, it in errors.items()),
            ]
        )


def held_out(cards: Sequence[EpisodeCard], share: float) -> set[str]:
    """Their takes' ids. A hash chooses, so that much the same ones are held out in each round."""
    takes = sorted(
        {it.take_id for it in cards}, key=lambda it: hashlib.sha256(it.encode()).digest()
    )
    return set(
        takes[: min(ceil(round(share * len(takes), 6)), len(takes) - 1, MAX_HELD_OUT_EPISODES)]
    )


def judge(
    training: Iterable[tuple[Frames, Vector]], unseen: Sequence[tuple[Frames, Vector, Vector]]
) -> Report:
    """An episode has its elapsed frames and scaled returns, and an unseen one its values too."""
    elapsed, targets, values = (np.concatenate(column) for column in zip(*unseen, strict=True))
    totals, counts = np.zeros(0), np.zeros(0)
    for frames, returns in training:
        if (more := frames[-1] + 1 - len(totals)) > 0:
            totals, counts = np.pad(totals, (0, more)), np.pad(counts, (0, more))
        totals[frames] += returns.clip(-1, 0)
        counts[frames] += 1
    known = np.flatnonzero(counts)

    def error(guess: Vector | float) -> float:
        return float(np.sqrt(np.mean((guess - targets.clip(-1, 0)) ** 2)))

    return Report(
        episodes=len(unseen),
        frames=len(targets),
        clipped_frames=int((targets < -1).sum()),
        error=error(values),
        constant_error=error(totals.sum() / counts.sum()),
        elapsed_time_error=error(np.interp(elapsed, known, totals[known] / counts[known])),
    )
