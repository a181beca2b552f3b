"""The scripted operator's hands: they move the leaders so that the followers do the task.

Each skill is a generator that advances by one tick per `next`.
"""

from collections.abc import Callable, Generator, Sequence

import numpy as np

from evorl.sim.layout import Layout, table_spot
from evorl.sim.poses import Pose, Reach, difference, inverse, pose, swung
from evorl.sim.scene import HEADING_RAD, SCREW_TIP_M, SLEEVE_MOUTH_M
from evorl.sim.world import CLOSED_MM, World
from evorl.spec.arrays import Vector
from evorl.spec.rig import SIDES

Skill = Generator[None, None, None]
Goals = Callable[[], dict[str, Pose]]

OPEN_MM = 46.0
SPEED_M_S, INSERT_SPEED_M_S, TURN_SPEED_RAD_S = 0.08, 0.03, 1.2
GAIN_PER_S, SMOOTHING_S = 4.0, 0.06
ARRIVED_M, ARRIVED_RAD = 0.002, 0.03
PATIENCE_S = 6.0
HOVER = pose(z_m=0.06)
MEETING = pose(-0.06, 0, 0.11)
STANDOFF_M, FULL_DEPTH_M = 0.012, 0.032


class Hands:
    def __init__(self, world: World, fps: int) -> None:
        self._world, self._period_s = world, 1 / fps
        self._reach: dict[str, Reach] = {}
        self._velocity: dict[str, Vector] = {}
        self._opening_mm: dict[str, float] = {}

    def take_hold(self, command: Vector) -> None:
        """Start from what the followers are being told."""
        for side, arm in zip(SIDES, np.split(command, len(SIDES)), strict=True):
            self._reach[side], self._opening_mm[side] = Reach(side, arm[:6]), arm[6]
            self._velocity[side] = np.zeros(6)

    def push_leaders(self, offset: Vector) -> None:
        """`offset` is how far the followers' command lies from the leaders, which one can see."""
        for side, arm_offset in zip(SIDES, np.split(offset, len(SIDES)), strict=True):
            angles_deg = self._reach[side].angles_deg - arm_offset[:6]
            self._world.bodies[f"{side}_leader"].guide(
                np.append(angles_deg, self._opening_mm[side])
            )

    def let_go(self) -> None:
        for side in SIDES:
            self._world.bodies[f"{side}_leader"].guide(None)

    def set_up(self, layout: Layout) -> Skill:
        """Put the arms and the parts in their starting places."""
        yield from self._set_grippers(SIDES, OPEN_MM)
        yield from self._go(lambda: layout.grips, speed_m_s=3 * SPEED_M_S)
        yield from self.wait(0.2)
        self._world.pin_parts(layout)
        try:
            if self._world.scene.parts_start == "grippers":
                yield from self._set_grippers(SIDES, CLOSED_MM)
            yield
        finally:
            self._world.pin_parts(None)
        yield from self.wait(0.1)

    def do_task(self) -> Skill:
        """Carry on from any state, until every screw is in its sleeve."""
        world = self._world
        while (pair := world.next_pair()) is not None:
            for other in range(world.scene.pairs):
                if other != pair and world.holds("left", other):
                    yield from self._put_down(other)
            if empty := [side for side in SIDES if not world.holds(side, pair)]:
                yield from self._pick_up(pair, empty)
            self._opening_mm = dict.fromkeys(SIDES, CLOSED_MM)
            yield from self._insert(pair)

    def wait(self, duration_s: float) -> Skill:
        for _ in range(round(duration_s / self._period_s)):
            yield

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
        """Line the screw up in front of the mouth, and push only while it is lined up."""
        world = self._world
        lined_up_m = 0.5 * world.scene.clearance_mm / 1000
        yield
        while all(world.holds(side, pair) for side in SIDES):
            depth_m, miss_m = world.fit(pair)
            entered = world.is_entered(pair)
            if entered and depth_m > FULL_DEPTH_M - 0.004:
                return
            sleeve = MEETING @ pose(*self._in_hand("left", pair)[:3, 3])
            left = self._grip_for("left", pair, sleeve)
            settled = np.linalg.norm(difference(world.grip_pose("left"), left)[:3]) < 0.004
            pushing = entered or (miss_m < lined_up_m and settled)
            aim_m = FULL_DEPTH_M if pushing else -STANDOFF_M
            screw = sleeve @ pose(SLEEVE_MOUTH_M + SCREW_TIP_M - aim_m, yaw_rad=np.pi)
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

    def _set_grippers(self, sides: Sequence[str], opening_mm: float) -> Skill:
        self._opening_mm.update(dict.fromkeys(sides, opening_mm))
        yield from self.wait(0.4)

    def _shift(self, sides: Sequence[str], by: Pose) -> Skill:
        goals = {side: self._reach[side].grip @ by for side in sides}
        yield from self._go(goals.copy, tolerance_m=0.012)

    def _go(
        self, goals: Goals, speed_m_s: float = SPEED_M_S, tolerance_m: float = ARRIVED_M
    ) -> Skill:
        for _ in self.wait(PATIENCE_S):
            targets = goals()
            self._steer(targets, speed_m_s)
            yield
            gaps = [difference(self._world.grip_pose(side), goal) for side, goal in targets.items()]
            if all(_norm(gap[:3]) < tolerance_m and _norm(gap[3:]) < ARRIVED_RAD for gap in gaps):
                return

    def _steer(self, goals: dict[str, Pose], speed_m_s: float) -> None:
        blend = self._period_s / (self._period_s + SMOOTHING_S)
        for side, goal in goals.items():
            wish = GAIN_PER_S * difference(self._reach[side].grip, goal)
            wish[:3] /= max(1, _norm(wish[:3]) / speed_m_s)
            wish[3:] /= max(1, _norm(wish[3:]) / TURN_SPEED_RAD_S)
            self._velocity[side] += blend * (wish - self._velocity[side])
            self._reach[side].move(self._velocity[side] * self._period_s)


def _norm(vector: Vector) -> float:
    return float(np.sqrt(vector @ vector))
