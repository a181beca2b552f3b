"""The MJCF that every scene shares. Arms are primitives: meshes render ten times slower."""

from collections.abc import Iterable

from evorl.spec.embodiment import Joints
from evorl.spec.rig import ROLES, SIDES, Rig

ARMS = [f"{side}_{role}" for role in ROLES for side in SIDES]
VISUAL = 'contype="0" conaffinity="0" mass="0"'
FINGER = 'contype="2" conaffinity="1" friction="1.5 0.02" condim="4" priority="1" mass="0"'


def numbers(values: Iterable[float]) -> str:
    return " ".join(f"{value:.8g}" for value in values)


def scene_xml(rig: Rig, bodies: str, equalities: str = "") -> str:
    """A lit table with these bodies on it, and a motor and a hand on each arm's joints."""
    width_px = max(camera.width_px for camera in rig.cameras.values())
    height_px = max(camera.height_px for camera in rig.cameras.values())
    return f"""
    <mujoco>
      <compiler angle="radian" eulerseq="XYZ"/>
      <option integrator="implicitfast" cone="elliptic" impratio="20"/>
      <visual>
        <global offwidth="{width_px}" offheight="{height_px}"/>
        <quality shadowsize="0" offsamples="0" numslices="10" numstacks="4" numquads="1"/>
        <headlight ambient="0.45 0.45 0.45" diffuse="0.3 0.3 0.3" specular="0 0 0"/>
        <map znear="0.005"/>
      </visual>
      <!-- Softer contacts would let an arm force a light screw past the sleeve's rim. -->
      <default><geom solref="0.006 1" solimp="0.99 0.999 0.001" friction="0.6"/></default>
      <worldbody>
        <light directional="true" dir="0.2 0.3 -1" diffuse="0.4 0.4 0.4" specular="0 0 0"
               castshadow="false"/>
        <geom type="plane" size="1.5 1.5 0.1" rgba="0.62 0.6 0.55 1"/>
        {bodies}
      </worldbody>
      <equality>{equalities}</equality>
      <actuator>{_actuators(rig.arm_joints)}</actuator>
    </mujoco>"""


def _actuators(joints: Joints) -> str:
    """Their gains are set at run time, by the arm's mode or the operator's hand."""
    return "".join(
        f"""<general name="{arm}_{kind}_{joint}" joint="{arm}_{joint}" biastype="affine"
             forcerange="-1 1"/>"""
        for kind in ("motor", "hand")
        for arm in ARMS
        for joint in joints.names
    )
