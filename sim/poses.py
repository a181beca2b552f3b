"""4×4 poses in the world, and steering an arm's grip towards one."""

from collections.abc import Callable
from dataclasses import dataclass

import mujoco
import numpy as np

from evorl.spec.arrays import Vector
from evorl.spec.embodiment import Joints
from evorl.spec.geometry import turn

Pose = Vector

_DAMPING = 1e-4 * np.eye(6)


def pose(x_m: float = 0, y_m: float = 0, z_m: float = 0, yaw_rad: float = 0) -> Pose:
    matrix = turn(2, yaw_rad)
    matrix[:3, 3] = x_m, y_m, z_m
    return matrix


def inverse(matrix: Pose) -> Pose:
    result = np.eye(4)
    result[:3, :3] = matrix[:3, :3].T
    result[:3, 3] = -matrix[:3, :3].T @ matrix[:3, 3]
    return result


def quaternion(matrix: Pose) -> Vector:
    result = np.zeros(4)
    mujoco.mju_mat2Quat(result, matrix[:3, :3].flatten())
    return result


def swung(matrix: Pose, start: Vector, end: Vector) -> Pose:
    """The pose turned about its own origin, by the least rotation from one direction to another."""
    skew = np.outer(end, start) - np.outer(start, end)
    result = matrix.copy()
    rotation = np.eye(3) + skew + skew @ skew / max(1 + float(start @ end), 1e-6)
    result[:3, :3] = rotation @ matrix[:3, :3]
    return result


def difference(start: Pose, end: Pose) -> Vector:
    """Translation (m) and rotation vector (rad), in the world's axes."""
    twist = np.zeros(6)
    twist[:3] = end[:3, 3] - start[:3, 3]
    mujoco.mju_quat2Vel(twist[3:], quaternion(end @ inverse(start)), 1.0)
    return twist


@dataclass(frozen=True)
class Kinematics:
    joints: Joints
    bases: dict[str, Pose]  # by side
    link_poses: Callable[[Vector], Vector]  # in the base's frame, from angles in radians
    grip_on_last_link: Pose
    ready_deg: Vector  # a pose over the work, from which to solve for others


class Reach:
    """A follower's joint angles, and the pose of its grip at those angles."""

    def __init__(self, arm: Kinematics, side: str, angles_deg: Vector | None = None) -> None:
        self._arm, self._base = arm, arm.bases[side]
        self._set(arm.ready_deg if angles_deg is None else angles_deg)

    def move(self, twist: Vector) -> None:
        """One damped least-squares step."""
        axes, levers = self._links[:, :3, 2], self.grip[:3, 3] - self._links[:, :3, 3]
        swept = (
            axes[:, [1, 2, 0]] * levers[:, [2, 0, 1]] - axes[:, [2, 0, 1]] * levers[:, [1, 2, 0]]
        )
        jacobian = np.hstack([swept, axes]).T
        step_rad = jacobian.T @ np.linalg.solve(jacobian @ jacobian.T + _DAMPING, twist)
        lower, upper = self._arm.joints.lower[:-1], self._arm.joints.upper[:-1]
        self._set(np.clip(self.angles_deg + np.degrees(step_rad), lower, upper))

    def solve(self, goal: Pose) -> Vector:
        for _ in range(30):
            self.move(difference(self.grip, goal) / 2)
        return self.angles_deg

    def _set(self, angles_deg: Vector) -> None:
        self.angles_deg = angles_deg
        self._links = self._base @ self._arm.link_poses(np.radians(angles_deg))
        self.grip: Pose = self._links[-1] @ self._arm.grip_on_last_link
