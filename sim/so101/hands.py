"""The scripted operator's skills for pick-and-place."""

from math import pi

import numpy as np

from evorl.sim.hands import SPEED_M_S, Hands, Skill
from evorl.sim.poses import Pose, pose
from evorl.sim.so101.scene import CUBE_HALF_M
from evorl.sim.so101.world import (
    CARRY_HEIGHT_M,
    CLOSED_PERCENT,
    OPEN_PERCENT,
    PickAndPlace,
    drop_pose,
)
from evorl.sim.world import Layout


class PickAndPlaceHands(Hands[PickAndPlace]):
    def set_up(self, layout: Layout) -> Skill:
        sides = self._world.rig.sides
        yield from self._set_grippers(sides, OPEN_PERCENT)
        goals = {side: layout.grips[side] for side in sides}
        yield from self._go(goals.copy, speed_m_s=2 * SPEED_M_S, tolerance_m=0.005)
        yield from self._lay_out(layout, self.wait(0.1))

    def do_task(self) -> Skill:
        world = self._world
        while sides := world.sides_left():
            if empty := [side for side in sides if not world.holds(side)]:
                yield from self._pick_up(empty)
            else:
                yield from self._put_down(sides)

    def _seen(self, side: str) -> Pose:
        """These arms sag by a centimetre, so the operator goes by the follower itself."""
        return self._world.grip_pose(side)

    def _pick_up(self, sides: list[str]) -> Skill:
        yield from self._set_grippers(sides, OPEN_PERCENT)
        yield from self._lift(sides)
        for height_m, tolerance_m in ((CARRY_HEIGHT_M, 0.003), (CUBE_HALF_M, 0.002)):
            goals = {side: self._grasp(side, height_m) for side in sides}
            yield from self._go(goals.copy, tolerance_m=tolerance_m)
        yield from self._set_grippers(sides, CLOSED_PERCENT)

    def _put_down(self, sides: list[str]) -> Skill:
        self._opening.update(dict.fromkeys(sides, CLOSED_PERCENT))
        yield from self._lift(sides)
        for drop_m in (0.0, CARRY_HEIGHT_M - CUBE_HALF_M - 0.008):
            goals = {side: drop_pose(side) @ pose(z_m=-drop_m) for side in sides}
            yield from self._go(goals.copy, tolerance_m=0.006)
        yield from self._set_grippers(sides, OPEN_PERCENT)

    def _lift(self, sides: list[str]) -> Skill:
        grips = {side: self._world.grip_pose(side) for side in sides}
        goals = {
            side: _upright(grip, CARRY_HEIGHT_M)
            for side, grip in grips.items()
            if grip[2, 3] < CARRY_HEIGHT_M - 0.012
        }
        if goals:
            yield from self._go(goals.copy, tolerance_m=0.01)

    def _grasp(self, side: str, height_m: float) -> Pose:
        """Across whichever pair of the cube's faces is nearest to straight ahead."""
        cube = self._world.part_pose(side)
        x, y, _ = cube[:3, int(np.abs(cube[2, :3]).argmin())]
        yaw_rad = (np.arctan2(y, x) + pi / 4) % (pi / 2) - pi / 4
        return pose(cube[0, 3], cube[1, 3], height_m, yaw_rad)


def _upright(grip: Pose, height_m: float) -> Pose:
    return pose(grip[0, 3], grip[1, 3], height_m, np.arctan2(grip[1, 0], grip[0, 0]))
