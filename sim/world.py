"""The physics of a simulated rig: four emulated arms, and the parts of a task."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import mujoco
import numpy as np

from evorl.sim.body import ArmBody
from evorl.sim.emulator import ArmEmulator
from evorl.sim.poses import Kinematics, Pose, Reach, quaternion
from evorl.spec.arrays import Vector
from evorl.spec.calibration import ArmCalibration, Calibration
from evorl.spec.rig import Rig

PHYSICS_STEP_S = 0.0028


@dataclass(frozen=True)
class Layout:
    """Where the arms and the parts start, by the side that handles them."""

    grips: dict[str, Pose]
    parts: dict[str, list[Pose]]


class Progress(NamedTuple):
    """What an operator sees of a task that is not done."""

    score_m: float  # it rises as the task goes well
    has_missed: bool
    is_in_hard_part: bool  # or past it
    is_past_hard_part: bool
    is_about_to_miss: bool = False


class World(ABC):
    """The arms start as an earlier run leaves them: calibrated, and holding their poses.

    A rig with one side still has both sides' arms in its scene, and the other is not wired up.
    """

    KINEMATICS: ClassVar[Kinematics]
    REST: ClassVar[dict[str, Vector]]  # where an arm lies when it is off, by role
    HOME: ClassVar[Vector]

    def __init__(self, rig: Rig, xml: str) -> None:
        self.rig = rig
        self.model = mujoco.MjModel.from_xml_string(xml)
        self.data = mujoco.MjData(self.model)
        self.arms: Mapping[str, ArmEmulator] = {}
        self._pinned: Layout | None = None

    @classmethod
    def calibration(cls, rig: Rig) -> Calibration:
        arms = {
            name: ArmCalibration(rest=cls.rest(name).tolist(), home=cls.HOME.tolist())
            for name in rig.arm_ports
        }
        return Calibration(arms=arms)

    @classmethod
    def rest(cls, arm: str) -> Vector:
        return cls.REST[arm.split("_")[1]]

    @property
    def bodies(self) -> dict[str, ArmBody]:
        return {name: arm.body for name, arm in self.arms.items()}

    @property
    def repeats(self) -> int:
        """How many times over the task must be done."""
        return 1

    def repeats_done(self) -> int:
        return int(self.progress() is None)

    @abstractmethod
    def draw_layout(self, seed: int) -> Layout: ...

    @abstractmethod
    def progress(self) -> Progress | None:
        """None means that the task is done."""

    def unbox(self) -> None:
        """Make the arms new: switched off, at rest, and never calibrated."""
        for name, arm in self.arms.items():
            arm.body.place(self.rest(name))
            arm.power_cycle()
        self.advance(1.0)

    def advance(self, duration_s: float) -> None:
        """In whole physics steps, whatever the duration."""
        steps = max(1, round(duration_s / PHYSICS_STEP_S))
        self.model.opt.timestep = duration_s / steps
        for arm in self.arms.values():
            arm.advance(duration_s)
        for _ in range(steps):
            if self._pinned:
                self._place_parts(self._pinned)
            mujoco.mj_step(self.model, self.data)

    def pin_parts(self, layout: Layout | None) -> None:
        """Hold the parts where the layout has them, as a person resetting would, or let go."""
        self._pinned = layout

    def grip_pose(self, side: str) -> Pose:
        return self._pose(f"{side}_grip")

    def part_pose(self, side: str, index: int = 0) -> Pose:
        return self._pose(f"{side}_part_{index}")

    def _set_up(self, seed: int, opening: float, squeeze: float | None = None) -> None:
        layout = self.draw_layout(seed)
        for name, arm in self.arms.items():
            side, role = name.split("_")
            position = np.append(Reach(self.KINEMATICS, side).solve(layout.grips[side]), opening)
            arm.body.place(position)
            if squeeze is not None and role == "follower":
                position[-1] = squeeze
            arm.hold(position)
        self.pin_parts(layout)
        self.advance(0.1)
        self.pin_parts(None)
        self.advance(0.1)

    def _pose(self, name: str) -> Pose:
        body, matrix = self.data.body(name), np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = body.xmat.reshape(3, 3), body.xpos
        return matrix

    def _place_parts(self, layout: Layout) -> None:
        for side, poses in layout.parts.items():
            for index, part in enumerate(poses):
                joint = self.data.joint(f"{side}_part_{index}")
                joint.qpos[:3], joint.qpos[3:], joint.qvel[:] = part[:3, 3], quaternion(part), 0
