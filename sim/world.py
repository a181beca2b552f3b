"""The physics: four emulated arms and the parts."""

from typing import NamedTuple

import mujoco
import numpy as np

from evorl.drivers.piperx.driver import GRIP_EFFORT
from evorl.sim.body import ArmBody
from evorl.sim.layout import Layout, draw_layout
from evorl.sim.piperx_emulator import PiperXEmulator
from evorl.sim.poses import Pose, Reach, inverse, quaternion
from evorl.sim.scene import (
    PART,
    PART_HALF_M,
    SCREW_TIP_M,
    SLEEVE_MOUTH_M,
    scene_xml,
)
from evorl.spec.rig import SIDES, Rig

PHYSICS_STEP_S = 0.0028
INSERTED_DEPTH_M = 0.02
CLOSED_MM = 15.0
HOLDING_MM = 2000 * PART_HALF_M


class Fit(NamedTuple):
    """The screw's tip, seen from its sleeve's mouth."""

    depth_m: float  # negative in front of the mouth
    miss_m: float  # from the bore's axis, along the worse of its two sides


class World:
    def __init__(self, rig: Rig, seed: int) -> None:
        self.scene = rig.sim
        width_px = max(camera.width_px for camera in rig.cameras.values())
        height_px = max(camera.height_px for camera in rig.cameras.values())
        self.model = mujoco.MjModel.from_xml_string(scene_xml(rig.sim, width_px, height_px))
        self.data = mujoco.MjData(self.model)
        self.bodies = {name: ArmBody(self.model, self.data, name) for name in rig.arm_ports}
        self._pinned: Layout | None = None

        layout = draw_layout(rig.sim, seed)
        for name, body in self.bodies.items():
            side = name.split("_")[0]
            body.place(np.append(Reach(side).solve(layout.grips[side]), HOLDING_MM))
        self.arms = {name: PiperXEmulator(body) for name, body in self.bodies.items()}
        if rig.sim.parts_start == "grippers":
            for side in SIDES:
                self.arms[f"{side}_follower"].grip(CLOSED_MM, GRIP_EFFORT)
        self.pin_parts(layout)
        self.advance(0.1)
        self.pin_parts(None)
        self.advance(0.1)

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

    def part_pose(self, side: str, pair: int) -> Pose:
        return self._pose(f"{PART[side]}_{pair}")

    def holds(self, side: str, pair: int) -> bool:
        """Whether this side's fingers are closed on its part of the pair."""
        offset_m = self.part_pose(side, pair)[:3, 3] - self.grip_pose(side)[:3, 3]
        opening_mm = self.bodies[f"{side}_follower"].position[6]
        return bool(np.linalg.norm(offset_m) < 0.025 and abs(opening_mm - HOLDING_MM) < 3)

    def fit(self, pair: int) -> Fit:
        screw = inverse(self.part_pose("left", pair)) @ self.part_pose("right", pair)
        along_m, *across_m = (screw @ [SCREW_TIP_M, 0, 0, 1])[:3].tolist()
        return Fit(SLEEVE_MOUTH_M - along_m, max(map(abs, across_m)))

    def is_entered(self, pair: int) -> bool:
        depth_m, miss_m = self.fit(pair)
        return 0.002 < depth_m < SCREW_TIP_M and miss_m < (self.scene.clearance_mm + 1) / 1000

    def next_pair(self) -> int | None:
        """The first pair that is not inserted. None means that the task is done."""
        for pair in range(self.scene.pairs):
            if not (self.is_entered(pair) and self.fit(pair).depth_m > INSERTED_DEPTH_M):
                return pair
        return None

    def _pose(self, name: str) -> Pose:
        body, matrix = self.data.body(name), np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = body.xmat.reshape(3, 3), body.xpos
        return matrix

    def _place_parts(self, layout: Layout) -> None:
        for side, poses in layout.parts.items():
            for pair, part in enumerate(poses):
                joint = self.data.joint(f"{PART[side]}_{pair}")
                joint.qpos[:3], joint.qpos[3:], joint.qvel[:] = part[:3, 3], quaternion(part), 0
