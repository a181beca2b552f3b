"""The PiperX's kinematics and masses. The figures are from AgileX's agx_arm_urdf (MIT).

The flange's offset is pyAgxArm's, which the URDF rounds to the millimetre.
"""

from dataclasses import dataclass
from math import pi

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


def gravity_torques_nm(angles_rad: Vector) -> Vector:
    """The joint torques that carry the weight of an upright arm."""
    poses = link_poses(angles_rad)
    carried = np.cumsum((poses @ _MOMENTS[:, :, None])[::-1, :, 0], axis=0)[::-1]
    lever = carried[:, :3] - carried[:, 3:] * poses[:, :3, 3]
    axes = poses[:, :3, 2]
    torques: Vector = GRAVITY_M_S2 * (axes[:, 0] * lever[:, 1] - axes[:, 1] * lever[:, 0])
    return torques
