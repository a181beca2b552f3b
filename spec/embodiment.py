"""Joints: their names, units and limits, and the kinds of arm that they make up."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evorl.spec.arrays import Mask, Vector

# ROS messages and MuJoCo use radians and metres. A percentage becomes a fraction.
SI_PER_UNIT = {"deg": np.pi / 180, "mm": 1e-3, "percent": 1e-2}

Ranges = Mapping[str, tuple[float, float]]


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
        self.is_gripper: Mask = np.array([joint.is_gripper for joint in joints])
        self.si_per_unit: Vector = np.array([SI_PER_UNIT[joint.unit] for joint in joints])

    def __len__(self) -> int:
        return len(self._joints)

    def __iter__(self) -> Iterator[Joint]:
        return iter(self._joints)

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return {joint.name: (joint.lower, joint.upper) for joint in self}

    def with_ranges(self, ranges: Ranges) -> "Joints":
        pairs = zip(self, (self.ranges | dict(ranges)).values(), strict=True)
        return Joints([replace(joint, lower=low, upper=high) for joint, (low, high) in pairs])

    def worst_gap(self, a: Vector, b: Vector) -> tuple[str, float]:
        """The joint in which two poses differ most, and by how many degrees. Not grippers."""
        gaps = np.where(self.is_gripper, 0.0, np.abs(a - b))
        worst = int(gaps.argmax())
        return self.names[worst].removesuffix(".pos"), float(gaps[worst])


def side_by_side(arms: Mapping[str, Joints]) -> Joints:
    """Named as LeRobot names them: `left_joint_1.pos`, or `joint_1.pos` for a lone arm."""
    return Joints(
        [
            replace(joint, name=f"{f'{side}_' if len(arms) > 1 else ''}{joint.name}.pos")
            for side, joints in arms.items()
            for joint in joints
        ]
    )


@dataclass(frozen=True)
class Embodiment:
    """One kind of arm. Its gripper is its last joint."""

    title: str
    robot_type: str  # as datasets name one such arm
    joints: Joints
    cycle_hz: int  # how often it gets a setpoint
    slack_deg: float  # how far from its target a sound joint may stand, under load
    leader_floats: bool  # a free leader carries its own weight, and needs no hand on it
    drooping: tuple[str, ...]  # joints that settle anywhere, in an arm at rest
    cameras: tuple[str, str, str]  # RW-RL's names: the fixed one, the left and the right wrist's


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

# Zero is the middle of each range. These are the design's; an arm's own are in its calibration.
SO101 = Joints(
    [
        Joint("shoulder_pan", "deg", -110, 110),
        Joint("shoulder_lift", "deg", -100, 100),
        Joint("elbow_flex", "deg", -90, 90),
        Joint("wrist_flex", "deg", -95, 95),
        Joint("wrist_roll", "deg", -157, 157),
        Joint("gripper", "percent", 0, 100, is_gripper=True),
    ]
)

EMBODIMENTS = {
    "piperx": Embodiment(
        title="PiperX",
        robot_type="piperx",
        joints=PIPERX,
        cycle_hz=200,
        slack_deg=3.0,
        leader_floats=True,
        drooping=("joint_4", "joint_5", "joint_6"),
        cameras=("camera_top", "camera_wrist_left", "camera_wrist_right"),
    ),
    "so101": Embodiment(
        title="SO-101",
        robot_type="so_follower",
        joints=SO101,
        cycle_hz=100,
        slack_deg=6.0,
        leader_floats=False,
        drooping=("wrist_flex",),
        cameras=("right_front", "left_wrist", "right_wrist"),
    ),
}
