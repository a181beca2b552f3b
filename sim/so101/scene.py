"""The pick-and-place scene as MJCF: two followers side by side, their leaders, cubes and a tray.

The links' places, ranges and masses are those of MuJoCo Menagerie's `robotstudio_so101`
(Apache-2.0).
"""

from math import cos, sin
from typing import NamedTuple

import mujoco
import numpy as np

from evorl.sim.body import Build
from evorl.sim.mjcf import ARMS, FINGER, VISUAL, numbers, scene_xml
from evorl.sim.poses import Kinematics, Pose, pose
from evorl.spec.arrays import Vector
from evorl.spec.embodiment import SO101
from evorl.spec.geometry import turn
from evorl.spec.rig import SIDES, Rig


class Link(NamedTuple):
    origin_m: tuple[float, float, float]
    quaternion: tuple[float, float, float, float]  # wxyz, unnormalised
    range_rad: tuple[float, float]
    mass_kg: float


LINKS = (
    Link((0.0388353, 0, 0.0624), (0, 0, -1, 0), (-1.91986, 1.91986), 0.100),
    Link((-0.0303992, -0.0182778, -0.0542), (1, -1, -1, -1), (-1.74533, 1.74533), 0.103),
    Link((-0.11257, -0.028, 0), (1, 0, 0, 1), (-1.69, 1.45), 0.104),
    Link((-0.1349, 0.0052, 0), (1, 0, 0, -1), (-1.65806, 1.65806), 0.079),
    Link(
        (0, -0.0611, 0.0181),
        (0.0172091, -0.0172091, 0.706897, 0.706897),
        (-2.74385, 2.84121),
        0.087,
    ),
    Link((0.0202, 0.0188, -0.0234), (1, 1, 0, 0), (-0.17453, 1.74533), 0.012),
)
BASE_Y_M = {"left": 0.14, "right": -0.14}
CUBE_HALF_M = 0.012
CUBE_COLOUR = {"left": "0.1 0.35 0.9 1", "right": "0.95 0.25 0.1 1"}
TRAY_X_M, TRAY_HALF_M, TRAY_WALL_M = 0.19, (0.045, 0.075), 0.012
FIXED_FINGER_X_M = -0.008
# Where a cube's centre lies in the last wrist body, with 4 mm to spare beside the fixed finger.
GRIP_M = (FIXED_FINGER_X_M + CUBE_HALF_M + 0.004, 0.0, -0.093)
JAW_ON_CUBE_RAD = 0.12
_YELLOW = 'rgba="0.95 0.8 0.15 1"'

# A calibration puts zero at the middle of each range, but for the roll and the gripper.
_RANGES_RAD = np.array([link.range_rad for link in LINKS])
BUILD = Build(
    SO101,
    qpos_per_unit=np.append(SO101.si_per_unit[:5], np.ptp(_RANGES_RAD[5]) / 100),
    qpos_at_zero=np.array([*_RANGES_RAD[:4].mean(axis=1), 0, _RANGES_RAD[5, 0]]),
    hand_stiffness=np.full(6, 60.0),
    hand_force=np.full(6, 4.0),
)


def _mount(link: Link) -> Pose:
    matrix, rotation = pose(*link.origin_m), np.zeros(9)
    mujoco.mju_quat2Mat(rotation, np.divide(link.quaternion, np.linalg.norm(link.quaternion)))
    matrix[:3, :3] = rotation.reshape(3, 3)
    return matrix


_MOUNTS = [_mount(link) for link in LINKS[:5]]


def _link_poses(angles_rad: Vector) -> Vector:
    poses = [np.eye(4)]
    for mount, angle in zip(_MOUNTS, angles_rad + BUILD.qpos_at_zero[:5], strict=True):
        poses.append(poses[-1] @ mount @ turn(2, angle))
    return np.array(poses[1:])


KINEMATICS = Kinematics(
    joints=SO101,
    bases={side: pose(y_m=BASE_Y_M[side]) for side in SIDES},
    link_poses=_link_poses,
    grip_on_last_link=pose(*GRIP_M),
    ready_deg=np.array([0.0, -10, 20, 85, 0]),
)


def pick_and_place_xml(rig: Rig) -> str:
    camera = '<camera name="right_front" pos="0.6 -0.2 0.4" xyaxes="0.42 0.9 0 -0.56 0.26 0.79"/>'
    arms = "".join(_arm(*arm.split("_")) for arm in ARMS)
    return scene_xml(rig, camera + arms + _tray() + "".join(map(_cube, rig.sides)))


def _arm(side: str, role: str) -> str:
    """Leaders have no shapes: nothing sees or touches them."""
    name, solid, xml = f"{side}_{role}", role == "follower", ""
    ends_m = [link.origin_m for link in LINKS[1:5]] + [(0, 0, -0.05), (0, -0.04, 0.0188)]
    for i, (link, end_m) in reversed(list(enumerate(zip(LINKS, ends_m, strict=True)))):
        shapes = f"""<geom type="box" size="0.02 0.013 0.018" rgba="0.12 0.12 0.13 1" {VISUAL}/>
            <geom type="capsule" size="0.014" fromto="0 0 0 {numbers(end_m)}"
                  {_YELLOW} {VISUAL}/>"""
        shapes = {4: _hand(side), 5: _jaw()}.get(i, shapes)
        xml = f"""
        <body name="{name}_link_{i + 1}" pos="{numbers(link.origin_m)}"
              quat="{numbers(link.quaternion)}">
          <inertial pos="{numbers(np.divide(end_m, 2))}" mass="{link.mass_kg}"
                    diaginertia="{numbers([link.mass_kg * 1e-3] * 3)}"/>
          <joint name="{name}_{SO101.names[i]}" range="{numbers(link.range_rad)}"
                 armature="0.028" damping="0.6" frictionloss="0.05" solreflimit="0.006 1"/>
          {shapes if solid else ""}{xml}
        </body>"""
    base = f'<geom type="box" size="0.04 0.04 0.03" pos="0.02 0 0.03" {_YELLOW} {VISUAL}/>'
    return f'<body name="{name}" pos="0 {BASE_Y_M[side]} 0">{base if solid else ""}{xml}</body>'


def _hand(side: str) -> str:
    return f"""
    <geom type="box" size="0.025 0.02 0.018" pos="0.004 0 -0.022" {_YELLOW} {VISUAL}/>
    <geom type="box" size="0.004 0.009 0.03" pos="{FIXED_FINGER_X_M - 0.004} 0 -0.07"
          {_YELLOW} {FINGER}/>
    <body name="{side}_grip" pos="{numbers(GRIP_M)}">
      <camera name="{side}_wrist" pos="0 -0.06 0.06" xyaxes="1 0 0 0 0.85 0.53" fovy="70"/>
    </body>"""


def _jaw() -> str:
    """Its pad is turned so as to lie flat on a cube. The jaw runs along its own −y."""
    x_m = FIXED_FINGER_X_M + 2 * CUBE_HALF_M + 0.004 - LINKS[5].origin_m[0]
    y_m, angle = -0.07 - LINKS[5].origin_m[2], -JAW_ON_CUBE_RAD
    at = (x_m * cos(angle) - y_m * sin(angle), x_m * sin(angle) + y_m * cos(angle), 0.0188)
    return f"""<geom type="box" size="0.004 0.03 0.009" pos="{numbers(at)}" euler="0 0 {angle}"
                {_YELLOW} {FINGER}/>"""


def _tray() -> str:
    (half_x, half_y), half_z = TRAY_HALF_M, TRAY_WALL_M / 2
    walls = [((0.002, half_y, half_z), (sign * half_x, 0.0, half_z)) for sign in (1, -1)]
    walls += [((half_x, 0.002, half_z), (0.0, sign * half_y, half_z)) for sign in (1, -1)]
    colour = 'rgba="0.15 0.55 0.3 1"'
    shapes = "".join(
        f'<geom type="box" size="{numbers(size)}" pos="{numbers(at)}" {colour}/>'
        for size, at in walls
    )
    floor = f'<geom type="box" size="{half_x} {half_y} 0.0005" {colour} {VISUAL}/>'
    return f'<body name="tray" pos="{TRAY_X_M} 0 0">{floor}{shapes}</body>'


def _cube(side: str) -> str:
    return f"""<body name="{side}_part_0"><freejoint name="{side}_part_0"/>
      <geom type="box" size="{numbers([CUBE_HALF_M] * 3)}" mass="0.015"
            rgba="{CUBE_COLOUR[side]}"/></body>"""
