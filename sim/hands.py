"""The scripted operator's hands: they move the leaders so that the followers do the task.

Each skill is a generator that advances by one tick per `next`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Generic, TypeVar

import numpy as np

from evorl.sim.habits import Habits
from evorl.sim.poses import Pose, Reach, difference
from evorl.sim.world import Layout, World
from evorl.spec.arrays import Vector
from evorl.spec.rig import SIDES
from evorl.spec.tick import Steering

Skill = Generator[None, None, None]
Goals = Callable[[], dict[str, Pose]]
Task = TypeVar("Task", bound=World)

SPEED_M_S, TURN_SPEED_RAD_S = 0.08, 1.2
GAIN_PER_S, SMOOTHING_S = 4.0, 0.06
ARRIVED_M, ARRIVED_RAD = 0.002, 0.03
PATIENCE_S = 6.0
STEERED_M_S, STEERED_RAD_S = 0.04, 0.5


class Hands(ABC, Generic[Task]):
    """On a rig with one side, the other side's follower is moved directly, as by a helper."""

    def __init__(self, world: Task) -> None:
        self._world, self._period_s = world, 1 / world.rig.fps
        self._reach: dict[str, Reach] = {}
        self._velocity: dict[str, Vector] = {}
        self._opening: dict[str, float] = {}
        self._habits = Habits()

    @abstractmethod
    def set_up(self, layout: Layout) -> Skill:
        """Put the arms and the parts in their starting places."""

    @abstractmethod
    def do_task(self) -> Skill:
        """Carry on from any state, until the task is done."""

    def work(self, habits: Habits) -> Skill:
        """Do the task, at this operator's pace and with its hesitations."""
        self._habits = habits
        try:
            with closing(self.do_task()) as task:
                for _ in task:
                    yield
                    for _ in self.wait(habits.hesitation_s(self._period_s)):
                        self._steer({side: self._seen(side) for side in SIDES}, SPEED_M_S)
                        yield
        finally:
            self._habits = Habits()

    def take_hold(self, command: Vector) -> None:
        """Start from what the followers are being told."""
        commands = self._by_side(command)
        for side in SIDES:
            arm = commands.get(side, self._world.arms[f"{side}_follower"].target)
            self._reach[side] = Reach(self._world.KINEMATICS, side, arm[:-1].copy())
            self._opening[side], self._velocity[side] = arm[-1], np.zeros(6)

    def push_leaders(self, offset: Vector) -> None:
        """`offset` is how far the followers' command lies from the leaders, which one can see."""
        offsets, arms = self._by_side(offset), self._world.arms
        for side in SIDES:
            position = np.append(self._reach[side].angles_deg, self._opening[side])
            if side in offsets:
                position[:-1] -= offsets[side][:-1]
                arms[f"{side}_leader"].body.guide(position)
            else:
                arms[f"{side}_follower"].hold(position)

    def let_go(self) -> None:
        for side in SIDES:
            self._world.arms[f"{side}_leader"].body.guide(None)

    def obey(self, wish: Callable[[], Steering | None]) -> Skill:
        """Move as a person asks, in the directions of the rig's first camera."""
        embodiment = self._world.rig.embodiment
        right = self._world.data.camera(embodiment.cameras[0]).xmat[::3] * (1, 1, 0)
        right, up = right / _norm(right), np.array([0.0, 0, 1])
        lowest, highest = embodiment.joints.lower[-1], embodiment.joints.upper[-1]
        while True:
            if it := wish():
                way = it.right * right + it.away * np.cross(up, right) + it.up * up
                twist = np.append(way * STEERED_M_S, up * it.turn * STEERED_RAD_S)
                self._reach[it.side].move(twist * self._period_s)
                opening = self._opening[it.side] + it.opening * (highest - lowest) * self._period_s
                self._opening[it.side] = float(np.clip(opening, lowest, highest))
            yield

    def wait(self, duration_s: float) -> Skill:
        for _ in range(round(duration_s / self._period_s)):
            yield

    def _by_side(self, vector: Vector) -> dict[str, Vector]:
        sides = self._world.rig.sides
        return dict(zip(sides, np.split(vector, len(sides)), strict=True))

    def _seen(self, side: str) -> Pose:
        """Where the operator takes this side's grip to be."""
        return self._reach[side].grip

    def _lay_out(self, layout: Layout, meanwhile: Skill) -> Skill:
        self._world.pin_parts(layout)
        try:
            yield from meanwhile
            yield
        finally:
            self._world.pin_parts(None)
        yield from self.wait(0.1)

    def _set_grippers(self, sides: Sequence[str], opening: float) -> Skill:
        self._opening.update(dict.fromkeys(sides, opening))
        yield from self.wait(0.4)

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
            wish = GAIN_PER_S * difference(self._seen(side), goal)
            wish[:3] /= max(1, _norm(wish[:3]) / (speed_m_s * self._habits.pace))
            wish[3:] /= max(1, _norm(wish[3:]) / TURN_SPEED_RAD_S)
            self._velocity[side] += blend * (wish - self._velocity[side])
            self._reach[side].move(self._velocity[side] * self._period_s)


def _norm(vector: Vector) -> float:
    return float(np.sqrt(vector @ vector))
