"""The insertion scene as MJCF: two followers facing each other, their leaders, and the parts.

The left arm handles sleeves and the right arm screws. A part's frame has its origin where it
is gripped, and its x axis points at its partner.
"""

from math import cos, pi, radians, sin

import numpy as np

from evorl.drivers.piperx.model import (
    FINGER_MASS_KG,
    FINGER_REACH_M,
    GRIPPER_BASE,
    LINKS,
    Link,
    link_poses,
    mount,
)
from evorl.sim.mjcf import ARMS, FINGER, VISUAL, numbers, scene_xml
from evorl.sim.poses import Kinematics, pose
from evorl.spec.embodiment import PIPERX
from evorl.spec.geometry import turn
from evorl.spec.rig import SIDES, Rig

HEADING_RAD = {"left": 0.0, "right": pi}
BASE_X_M = {"left": -0.42, "right": 0.42}
GEAR_FRICTION_NM = 0.08

PART_HALF_M = 0.014  # both parts are square where they are gripped, so they do not roll
SCREW_RADIUS_M = 0.005
SCREW_TIP_M = 0.054
SLEEVE_MOUTH_M = 0.036
SLEEVE_BACK_M = -0.014
GRIP_DEPTH_M = FINGER_REACH_M - 0.007
TOOL_TILT_RAD = radians(30)  # forward from straight down, when a held part is level

KINEMATICS = Kinematics(
    joints=PIPERX,
    bases={side: pose(BASE_X_M[side], yaw_rad=HEADING_RAD[side]) for side in SIDES},
    link_poses=link_poses,
    grip_on_last_link=mount(GRIPPER_BASE) @ pose(z_m=GRIP_DEPTH_M) @ turn(1, TOOL_TILT_RAD - pi),
    ready_deg=np.array([0.0, 75, -45, 25, 0, 0]),
)


def insertion_xml(rig: Rig) -> str:
    camera = '<camera name="camera_top" pos="0 -0.3 0.5" euler="0.58 0 0" fovy="45"/>'
    arms = "".join(_arm(*arm.split("_")) for arm in ARMS)
    clearance_m = rig.sim.clearance_mm / 1000
    parts = "".join(_sleeve(i, clearance_m) + _screw(i) for i in range(rig.sim.pairs))
    return scene_xml(rig, camera + arms + parts, "".join(map(_finger_coupling, ARMS)))


def _link(name: str, link: Link, content: str) -> str:
    inertia = numbers([max(link.mass_kg * 2e-3, 1e-5)] * 3)
    return f"""
    <body name="{name}" pos="{numbers(link.origin_m)}" euler="{numbers(link.rpy_rad)}"
          gravcomp="1">
      <inertial pos="{numbers(link.centre_m)}" mass="{link.mass_kg}" diaginertia="{inertia}"/>
      {content}
    </body>"""


def _arm(side: str, role: str) -> str:
    """Leaders have no shapes: nothing sees or touches them."""
    name, solid = f"{side}_{role}", role == "follower"
    xml = _link(f"{name}_gripper", GRIPPER_BASE, _gripper(side, name, solid=solid))
    for i in reversed(range(len(LINKS))):
        limits = numbers(np.radians([PIPERX.lower[i] - 2, PIPERX.upper[i] + 2]))
        content = f"""<joint name="{name}_{PIPERX.names[i]}" range="{limits}" armature="0.02"
                       damping="0.3" frictionloss="{0 if solid else GEAR_FRICTION_NM}"/>"""
        if solid:
            content += f'<geom type="cylinder" size="0.03 0.032" rgba="0.15 0.15 0.17 1" {VISUAL}/>'
            if i + 1 < len(LINKS) and any(LINKS[i + 1].origin_m):
                content += f"""<geom type="capsule" size="0.024" rgba="0.85 0.86 0.88 1" {VISUAL}
                                fromto="0 0 0 {numbers(LINKS[i + 1].origin_m)}"/>"""
        xml = _link(f"{name}_link_{i + 1}", LINKS[i], content + xml)
    pillar = (
        f'<geom type="cylinder" size="0.04 0.05" pos="0 0 0.05" rgba="0.2 0.2 0.22 1" {VISUAL}/>'
    )
    return f"""<body name="{name}" pos="{BASE_X_M[side]} 0 0" euler="0 0 {HEADING_RAD[side]}">
                 {pillar if solid else ""}{xml}</body>"""


def _gripper(side: str, name: str, *, solid: bool) -> str:
    xml = ""
    for finger, sign in (("gripper", 1), ("finger", -1)):
        pad = f"""<geom type="box" size="0.009 0.004 0.035" pos="0 {sign * 0.004} -0.035"
                   rgba="0.12 0.12 0.13 1" {FINGER}/>"""
        xml += f"""
        <body name="{name}_{finger}_pad" pos="0 0 {FINGER_REACH_M}" gravcomp="1">
          <inertial pos="0 0 0" mass="{FINGER_MASS_KG}" diaginertia="1e-5 1e-5 1e-5"/>
          <joint name="{name}_{finger}" type="slide" axis="0 {sign} 0" range="0 0.05"
                 armature="0.3" damping="10"/>
          {pad if solid else ""}
        </body>"""
    if not solid:
        return xml
    # One wrist camera looks along the parts and the other across them.
    eye = {"left": "-0.03 0 0.085", "right": "0.04 -0.12 0.035"}[side]
    axes = {"left": "0 -1 0 0.77 0 0.64", "right": "1 0 0 0 0.28 0.96"}[side]
    tilt = TOOL_TILT_RAD
    return f"""{xml}
        <geom type="box" size="0.022 0.055 0.012" pos="0 0 0.054" rgba="0.3 0.3 0.33 1" {VISUAL}/>
        <geom type="cylinder" size="0.026 0.022" pos="0 0 0.022" rgba="0.85 0.86 0.88 1" {VISUAL}/>
        <body name="{side}_grip" pos="0 0 {GRIP_DEPTH_M}"
              xyaxes="{-cos(tilt)} 0 {sin(tilt)} 0 1 0">
          <camera name="camera_wrist_{side}" pos="{eye}" xyaxes="{axes}" fovy="45"/>
        </body>"""


def _finger_coupling(name: str) -> str:
    return f"""<joint joint1="{name}_finger" joint2="{name}_gripper"
                solref="0.005 1" solimp="0.99 0.999 0.001"/>"""


def _sleeve(index: int, clearance_m: float) -> str:
    """A square tube, whose bore leaves the clearance on each side of a centred screw."""
    bore, outer = SCREW_RADIUS_M + clearance_m, PART_HALF_M
    length, middle = (SLEEVE_MOUTH_M - SLEEVE_BACK_M) / 2, (SLEEVE_MOUTH_M + SLEEVE_BACK_M) / 2
    wall, offset = (outer - bore) / 2, (outer + bore) / 2
    boxes = [((length, wall, outer), (middle, sign * offset, 0.0)) for sign in (1, -1)]
    boxes += [((length, bore, wall), (middle, 0.0, sign * offset)) for sign in (1, -1)]
    walls = "".join(
        f"""<geom type="box" size="{numbers(size)}" pos="{numbers(at)}"
             mass="0.008" rgba="0.1 0.35 0.9 1"/>"""
        for size, at in boxes
    )
    return f'<body name="left_part_{index}"><freejoint name="left_part_{index}"/>{walls}</body>'


def _screw(index: int) -> str:
    colour = 'rgba="0.95 0.25 0.1 1"'
    return f"""
    <body name="right_part_{index}"><freejoint name="right_part_{index}"/>
      <geom type="box" size="{numbers([PART_HALF_M] * 3)}" mass="0.02" {colour}/>
      <geom type="cylinder" size="{SCREW_RADIUS_M}" fromto="{PART_HALF_M} 0 0 {SCREW_TIP_M} 0 0"
            mass="0.006" {colour}/>
    </body>"""
