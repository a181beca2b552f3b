"""The scripted operator's skills for insertion."""

from collections.abc import Sequence

import numpy as np

from evorl.sim.hands import SPEED_M_S, Goals, Hands, Skill
from evorl.sim.piperx.layout import table_spot
from evorl.sim.piperx.scene import HEADING_RAD, SCREW_TIP_M, SLEEVE_MOUTH_M
from evorl.sim.piperx.world import CLOSED_MM, Insertion
from evorl.sim.poses import Pose, difference, inverse, pose, swung
from evorl.sim.world import Layout
from evorl.spec.rig import SIDES

OPEN_MM = 46.0
INSERT_SPEED_M_S = 0.03
HOVER = pose(z_m=0.06)
MEETING = pose(-0.06, 0, 0.11)
STANDOFF_M, FULL_DEPTH_M = 0.012, 0.032


class InsertionHands(Hands[Insertion]):
    def set_up(self, layout: Layout) -> Skill:
        yield from self._set_grippers(SIDES, OPEN_MM)
        yield from self._go(lambda: layout.grips, speed_m_s=3 * SPEED_M_S)
        yield from self.wait(0.2)
        grasps = self._world.scene.parts_start == "grippers"
        closing = self._set_grippers(SIDES, CLOSED_MM) if grasps else self.wait(0)
        yield from self._lay_out(layout, closing)

    def do_task(self) -> Skill:
        world = self._world
        while (pair := world.next_pair()) is not None:
            for other in range(world.scene.pairs):
                if other != pair and world.holds("left", other):
                    yield from self._put_down(other)
            if empty := [side for side in SIDES if not world.holds(side, pair)]:
                yield from self._pick_up(pair, empty)
            self._opening = dict.fromkeys(SIDES, CLOSED_MM)
            yield from self._insert(pair)

    def _pick_up(self, pair: int, sides: list[str]) -> Skill:
        def grasps(height: Pose) -> Goals:
            return lambda: {side: self._grasp(side, pair) @ height for side in sides}

        yield from self._set_grippers(sides, OPEN_MM)
        yield from self._go(grasps(HOVER), tolerance_m=0.004)
        yield from self._go(grasps(pose()))
        yield from self._set_grippers(sides, CLOSED_MM)
        yield from self._shift(sides, HOVER)

    def _grasp(self, side: str, pair: int) -> Pose:
        part = self._world.part_pose(side, pair)
        return pose(*part[:3, 3]) @ pose(yaw_rad=np.arctan2(part[1, 0], part[0, 0]))

    def _put_down(self, pair: int) -> Skill:
        yield from self._set_grippers(["right"], OPEN_MM)
        yield from self._shift(["right"], pose(-0.03, 0, 0.04))
        spot = table_spot("left", pair, self._world.scene.pairs)
        for height in (HOVER, pose(z_m=0.002)):
            goal = {"left": self._grip_for("left", pair, spot @ height)}
            yield from self._go(goal.copy, tolerance_m=0.003)
        yield from self._set_grippers(["left"], OPEN_MM)
        yield from self._shift(["left"], HOVER)

    def _insert(self, pair: int) -> Skill:
        """Line the screw up in front of the mouth, and push only while it looks lined up.

        A miss shows where the mouth really is, so a try from close by is never misjudged.
        """
        world = self._world
        clearance_m = world.scene.clearance_mm / 1000
        is_at_mouth = world.fit(pair).depth_m > -2 * STANDOFF_M
        error_m, blocked_s = self._habits.misjudgement() * clearance_m * (not is_at_mouth), 0.0
        yield
        while all(world.holds(side, pair) for side in SIDES):
            (depth_m, across_m), entered = world.fit(pair), world.is_entered(pair)
            blocked_s += self._period_s * (depth_m > -0.001)
            if blocked_s > self._habits.reaction_s:
                error_m = np.zeros(2)
            miss_m = np.abs(across_m - error_m).max()
            if entered and depth_m > FULL_DEPTH_M - 0.004:
                return
            sleeve = MEETING @ pose(*self._in_hand("left", pair)[:3, 3])
            left = self._grip_for("left", pair, sleeve)
            settled = np.linalg.norm(difference(world.grip_pose("left"), left)[:3]) < 0.004
            pushing = entered or (miss_m < clearance_m / 2 and settled)
            aim_m = FULL_DEPTH_M if pushing else -STANDOFF_M
            out_m, (sideways_m, up_m) = SLEEVE_MOUTH_M + SCREW_TIP_M - aim_m, error_m
            screw = sleeve @ pose(out_m, sideways_m, up_m, yaw_rad=np.pi)
            right = self._grip_for("right", pair, screw)
            if not pushing and depth_m > -0.003:  # back away before moving across
                right = pose(2 * STANDOFF_M) @ self._reach["right"].grip
                left = self._reach["left"].grip
            self._steer({"left": left, "right": right}, INSERT_SPEED_M_S if pushing else SPEED_M_S)
            yield

    def _in_hand(self, side: str, pair: int) -> Pose:
        return inverse(self._world.grip_pose(side)) @ self._world.part_pose(side, pair)

    def _grip_for(self, side: str, pair: int, part: Pose) -> Pose:
        """The grip's pose that puts the held part's origin and axis where `part` has them."""
        in_hand = self._in_hand(side, pair)
        level = pose(yaw_rad=HEADING_RAD[side])
        grip = swung(level, (level @ in_hand)[:3, 0], part[:3, 0])
        grip[:3, 3] = part[:3, 3] - grip[:3, :3] @ in_hand[:3, 3]
        return grip

    def _shift(self, sides: Sequence[str], by: Pose) -> Skill:
        goals = {side: self._reach[side].grip @ by for side in sides}
        yield from self._go(goals.copy, tolerance_m=0.012)
