"""What a person does to an arm by hand while setting up. Each advances one step per `next`."""

from collections.abc import Iterator

import mujoco
import numpy as np

from evorl.sim.world import World
from evorl.spec.arrays import Vector

SPEED_PER_S = 150.0
PRESS = 5.0  # how far past its stop a joint is pushed
TURN_DEG = 25.0

Chore = Iterator[None]


class Chores:
    def __init__(self, world: World, step_s: float) -> None:
        self._world, self._step_s = world, step_s

    def wait(self, duration_s: float) -> Chore:
        yield from [None] * round(duration_s / self._step_s)

    def carry(self, arm: str, goal: Vector, speed_per_s: float = SPEED_PER_S / 2) -> Chore:
        """The hand stays on the arm afterwards."""
        body = self._world.arms[arm].body
        start = body.position
        steps = max(1, round(np.abs(goal - start).max() / speed_per_s / self._step_s))
        for position in np.linspace(start, goal, steps + 1):
            body.guide(position)
            yield
        yield from self.wait(0.15)

    def turn(self, arm: str) -> Chore:
        """Its base, there and back."""
        start = self._world.arms[arm].body.position
        yield from self.carry(arm, start + TURN_DEG * np.eye(len(start))[0])
        yield from self.carry(arm, start)

    def lay_down(self, arm: str) -> Chore:
        yield from self.carry(arm, self._world.rest(arm), SPEED_PER_S)
        self._world.arms[arm].body.guide(None)
        yield from self.wait(0.3)

    def sweep(self, arm: str) -> Chore:
        """Every joint to both its stops, with the arm over the table's edge."""
        joints, options = self._world.rig.arm_joints, self._world.model.opt
        options.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
        layout = self._world.draw_layout(0)
        self._world.pin_parts(layout)
        for end in (joints.lower - PRESS, joints.upper + PRESS, self._world.HOME):
            yield from self.carry(arm, end, SPEED_PER_S)
        options.disableflags &= ~int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
        self._world.pin_parts(None)
        yield from self.lay_down(arm)
