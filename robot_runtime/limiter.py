"""The limits that every command passes, whoever is driving."""

import numpy as np

from evorl.spec.arrays import Vector
from evorl.spec.embodiment import Joints
from evorl.spec.rig import Rig


class Limiter:
    def __init__(self, joints: Joints, rig: Rig) -> None:
        self._joints = joints
        self.speed_per_s: Vector = np.array(rig.control.speed_limits(joints))
        self._slack = np.where(joints.is_gripper, np.inf, rig.embodiment.slack_deg)

    def within_range(self, previous: Vector, target: Vector) -> Vector:
        """A joint found outside its range may stay there, but go no further out."""
        lower = np.minimum(self._joints.lower, previous)
        upper = np.maximum(self._joints.upper, previous)
        return np.minimum(np.maximum(target, lower), upper)

    def step(self, previous: Vector, target: Vector, duration_s: float) -> Vector:
        """As far towards the target as the limits allow. A non-finite target goes nowhere."""
        if not np.isfinite(target).all():
            return previous
        reach = self.speed_per_s * duration_s
        target = self.within_range(previous, target)
        return np.minimum(np.maximum(target, previous - reach), previous + reach)

    def hold_target(self, command: Vector, measured: Vector) -> Vector:
        """The last command, clamped near the pose where that is known. Grippers keep squeezing."""
        return np.fmin(np.fmax(command, measured - self._slack), measured + self._slack)

    def restart_target(self, command: Vector, measured: Vector) -> Vector:
        """Where to carry on from after a pause, in which an arm may have been moved."""
        return np.where(np.abs(command - measured) > self._slack, measured, command)
