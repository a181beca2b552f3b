"""Mapping leaders to followers during one spell of human control, with no jump at its start."""

import numpy as np

from evorl.spec.arrays import Vector
from evorl.spec.embodiment import Joints

FADE_PER_DEG_MOVED = 0.25
ENCODER_NOISE_DEG = 0.2
GRIP_MOVED = 5.0  # mm or percent


class Teleop:
    def __init__(self, joints: Joints, command: Vector, leader: Vector) -> None:
        self._offset = np.where(joints.is_gripper, 0.0, command - leader)
        self._last_moved = leader
        self._grip = command
        self._grip_kept = joints.is_gripper.copy()
        self._grip_side = np.sign(leader - command)
        self._closest_grip_gap = np.abs(leader - command)

    def target(self, leader: Vector) -> Vector:
        self._fade_offset(leader)
        self._hand_over_grippers(leader)
        return np.where(self._grip_kept, self._grip, leader + self._offset)

    def _fade_offset(self, leader: Vector) -> None:
        """The offset shrinks only as the operator moves, so a still hand moves nothing."""
        travel = np.abs(leader - self._last_moved)
        moved = travel > ENCODER_NOISE_DEG
        fade = FADE_PER_DEG_MOVED * travel * moved
        self._offset = self._offset - np.clip(self._offset, -fade, fade)
        self._last_moved = np.where(moved, leader, self._last_moved)

    def _hand_over_grippers(self, leader: Vector) -> None:
        """A gripper obeys once the operator's has reached its opening, or moved away from it.

        Moving part of the way towards it changes nothing: a squeeze must never open it.
        """
        gap = (leader - self._grip) * self._grip_side
        self._closest_grip_gap = np.minimum(self._closest_grip_gap, gap)
        self._grip_kept &= (gap > 0) & (gap < self._closest_grip_gap + GRIP_MOVED)
