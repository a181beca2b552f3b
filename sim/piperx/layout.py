"""Where the arms and the parts start, drawn from a seed."""

import numpy as np

from evorl.sim.piperx.scene import HEADING_RAD, PART_HALF_M
from evorl.sim.poses import Pose, pose
from evorl.sim.world import Layout
from evorl.spec.rig import SIDES, Scene

_OUTWARD = {"left": -1, "right": 1}
PAIR_SPACING_M = 0.075


def table_spot(side: str, pair: int, pairs: int) -> Pose:
    y_m = (pair - (pairs - 1) / 2) * PAIR_SPACING_M
    return pose(0.11 * _OUTWARD[side], y_m, PART_HALF_M, HEADING_RAD[side])


def draw_layout(scene: Scene, seed: int) -> Layout:
    random = np.random.default_rng(seed)
    grips: dict[str, Pose] = {}
    parts: dict[str, list[Pose]] = {}
    for side in SIDES:
        x_m, y_m, z_m = random.uniform((0.09, -0.04, 0.09), (0.13, 0.04, 0.14))
        grips[side] = pose(x_m * _OUTWARD[side], y_m, z_m, HEADING_RAD[side])
        parts[side] = []
        for pair in range(scene.pairs):
            x_m, y_m, yaw_rad = random.uniform((-0.015, -0.004, -0.15), (0.015, 0.004, 0.15))
            parts[side].append(table_spot(side, pair, scene.pairs) @ pose(x_m, y_m, 0, yaw_rad))
        if scene.parts_start == "grippers":
            # Only the cameras show how a part sits in the fingers.
            along_m, up_m = random.uniform((-0.005, -0.009), (0.005, 0.009))
            parts[side][0] = grips[side] @ pose(along_m, 0, up_m)
    return Layout(grips, parts)
