"""Joints: their names, units and limits, and the vectors that they make up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from evorl.spec.arrays import Vector

# ROS messages and MuJoCo use radians and metres.
SI_PER_UNIT = {"deg": np.pi / 180, "mm": 1e-3}


@dataclass(frozen=True)
class Joint:
    name: str
    unit: str
    lower: float
    upper: float
    is_gripper: bool = False


class Joints:
    """An ordered set of joints, with their properties as arrays."""

    def __init__(self, joints: Sequence[Joint]) -> None:
        self._joints = tuple(joints)
        self.names = [joint.name for joint in joints]
        self.units = {joint.name: joint.unit for joint in joints}
        self.lower: Vector = np.array([joint.lower for joint in joints], dtype=float)
        self.upper: Vector = np.array([joint.upper for joint in joints], dtype=float)
        self.is_gripper = np.array([joint.is_gripper for joint in joints])
        self.si_per_unit: Vector = np.array([SI_PER_UNIT[joint.unit] for joint in joints])

    def __len__(self) -> int:
        return len(self._joints)

    def on_sides(self, sides: Sequence[str]) -> "Joints":
        """This arm once per side, named as datasets name it: `left_joint_1.pos`."""
        return Joints(
            [
                replace(joint, name=f"{side}_{joint.name}.pos")
                for side in sides
                for joint in self._joints
            ]
        )


PIPERX = Joints(
    [
        Joint("joint_1", "deg", -150, 150),
        Joint("joint_2", "deg", 0, 180),
        Joint("joint_3", "deg", -170, 0),
        Joint("joint_4", "deg", -89, 89),
        Joint("joint_5", "deg", -89, 89),
        Joint("joint_6", "deg", -170, 170),
        Joint("gripper", "mm", 0, 100, is_gripper=True),
    ]
)
