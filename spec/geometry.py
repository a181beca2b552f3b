"""Rotations."""

from math import cos, sin

import numpy as np

from evorl.spec.arrays import Vector


def turn(axis: int, angle_rad: float) -> Vector:
    """A 4×4 rotation about x, y or z."""
    a, b = (axis + 1) % 3, (axis + 2) % 3
    matrix = np.eye(4)
    matrix[a, a] = matrix[b, b] = cos(angle_rad)
    matrix[a, b], matrix[b, a] = -sin(angle_rad), sin(angle_rad)
    return matrix
