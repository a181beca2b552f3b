"""The PiperX's kinematics and masses. The figures are from AgileX's agx_arm_urdf (MIT).

The flange's offset is pyAgxArm's, which the URDF rounds to the millimetre.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import cos, pi, sin

import numpy as np

from evorl.spec.arrays import Vector
from evorl.spec.geometry import turn

GRAVITY_M_S2 = 9.81
Triple = tuple[float, float, float]


@dataclass(frozen=True)
class Link:
    """A link in its parent's frame. It turns about its own z axis."""

    origin_m: Triple
    rpy_rad: Triple
    mass_kg: float
    centre_m: Triple


LINKS = (
    Link((0, 0, 0.123), (0, 0, pi), 0.71, (0.00053, -0.00039, -0.00315)),
    Link((0, 0, 0), (-pi / 2, -3.005806, -pi), 1.16, (0.21856, -0.00859, 0.00227)),
    Link((0.28503, 0, 0), (0, 0, 2.8380798), 0.67, (0.2014, -0.00418, -0.00141)),
    Link((0.27364, 0, 0), (0, 0, 0.0806342), 0.39, (0.059, -0.05831, 0.002)),
    Link((0.07466, 0, 0), (-pi / 2, pi / 2, 0), 0.35, (0.00005, -0.01282, -0.00429)),
    Link((0, -0.03526, 0), (pi / 2, 0, 0), 0.007, (0, 0, -0.0035)),
)
GRIPPER_BASE = Link((0, 0, 0), (0, 0, pi / 2), 0.45, (-0.00018, 0.00008, 0.03214))
FINGER_MASS_KG = 0.025
FINGER_REACH_M = 0.1358


def mount(link: Link) -> Vector:
    roll, pitch, yaw = link.rpy_rad
    matrix = turn(2, yaw) @ turn(1, pitch) @ turn(0, roll)
    matrix[:3, 3] = link.origin_m
    return matrix


_MOUNTS = [mount(link) for link in LINKS]
# Mass × (centre, 1) of each link in its own frame, with the gripper counted as part of the last.
_MOMENTS = np.array([link.mass_kg * np.array([*link.centre_m, 1]) for link in LINKS])
_MOMENTS[-1] += GRIPPER_BASE.mass_kg * mount(GRIPPER_BASE) @ [*GRIPPER_BASE.centre_m, 1]
_MOMENTS[-1] += 2 * FINGER_MASS_KG * np.array([0, 0, FINGER_REACH_M, 1])


def link_poses(angles_rad: Vector) -> Vector:
    """Each link's 4×4 pose in the base frame. The last is the flange."""
    poses = [np.eye(4)]
    for mount, angle in zip(_MOUNTS, angles_rad, strict=True):
        poses.append(poses[-1] @ mount @ turn(2, angle))
    return np.array(poses[1:])


_ROWS = [mount[:3].tolist() for mount in _MOUNTS]
_OWN_MOMENTS = _MOMENTS.tolist()


def gravity_torques_nm(angles_rad: Iterable[float]) -> list[float]:
    """The joint torques that carry the weight of an upright arm.

    In plain floats: at this size, and 200 times a second, numpy takes five times as long.
    """
    links, (x, y, z) = [], (0.0, 0.0, GRAVITY_M_S2)
    for rows, angle in zip(_ROWS, angles_rad, strict=True):  # "up", in each link's own frame
        (a, b, c), turn_cos, turn_sin = rows, cos(angle), sin(angle)
        u, v = a[0] * x + b[0] * y + c[0] * z, a[1] * x + b[1] * y + c[1] * z
        z = a[2] * x + b[2] * y + c[2] * z
        x, y = turn_cos * u + turn_sin * v, turn_cos * v - turn_sin * u
        links.append((rows, turn_cos, turn_sin, x, y))
    torques_nm, x, y, z, mass = [], 0.0, 0.0, 0.0, 0.0
    # Then mass × centre of all that each joint carries, from the wrist inwards.
    for (rows, turn_cos, turn_sin, up_x, up_y), own in zip(
        links[::-1], _OWN_MOMENTS[::-1], strict=True
    ):
        x, y, z, mass = x + own[0], y + own[1], z + own[2], mass + own[3]
        torques_nm.append(x * up_y - y * up_x)
        u, v = turn_cos * x - turn_sin * y, turn_sin * x + turn_cos * y
        x, y, z = [row[0] * u + row[1] * v + row[2] * z + row[3] * mass for row in rows]
    return torques_nm[::-1]
