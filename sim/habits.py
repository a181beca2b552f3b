"""How the scripted operator falls short of a machine, in one spell of control."""

from math import cos, sin, tau

import numpy as np

from evorl.spec.arrays import Vector

REACTION_S, SLOWEST_REACTION_S = 0.2, 0.4
PACES = (0.7, 1.3)
HESITATIONS_PER_S, HESITATION_S = 0.3, (0.3, 1.0)
MISJUDGED_SHARE, MISJUDGED_BY_TOLERANCES = 0.3, (1.3, 2.7)


class Habits:
    """Without a seed, those of an operator who never hesitates or misjudges."""

    def __init__(self, seed: tuple[int, ...] | None = None) -> None:
        self._random = random = np.random.default_rng(seed) if seed else None
        self.pace = random.uniform(*PACES) if random else 1.0
        self.reaction_s = random.uniform(REACTION_S, SLOWEST_REACTION_S) if random else REACTION_S

    def hesitation_s(self, period_s: float) -> float:
        """For how long it stops after this much work. Mostly, not at all."""
        if self._random and self._random.random() < HESITATIONS_PER_S * period_s:
            return self._random.uniform(*HESITATION_S)
        return 0.0

    def misjudgement(self) -> Vector:
        """By how many tolerances it is wrong about a target, in the two directions across it."""
        if self._random and self._random.random() < MISJUDGED_SHARE:
            angle_rad = self._random.uniform(0, tau)
            size = self._random.uniform(*MISJUDGED_BY_TOLERANCES)
            return np.array([size * cos(angle_rad), size * sin(angle_rad)])
        return np.zeros(2)
