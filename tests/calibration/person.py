"""A new emulated rig on a simulated clock, and a scripted person who answers its prompts."""

import re

from evorl.calibration.calibrate import Calibrator
from evorl.calibration.dialog import Dialog
from evorl.calibration.handling import Stage
from evorl.calibration.store import Store
from evorl.sim.chores import Chores
from evorl.sim.direct import DirectWiring
from evorl.sim.robots import new_world
from tests.drivers.arms import Watch
from tests.rigs import sim_rig

STEP_S = 0.01
STEPS = ("ranges", "rest", "commissioning", "home")


class Person(Dialog):
    """`habits` maps a prompt's pattern to a function of its match, which yields while the hands
    are busy and returns the answer. Any other prompt gets Enter.
    """

    def __init__(self, robot, *, is_new=True, **sections):
        self.rig = sim_rig(robot=robot, **{"arms": {"left": None}} | sections)
        self.world = new_world(self.rig, 0)
        if is_new:
            self.world.unbox()
        self.wiring, self.watch = DirectWiring(self.world), Watch(self.world)
        self.stage, self.chores = Stage(self.wiring, self.clock), Chores(self.world, STEP_S)
        self.heard, self.shown = [], []
        self._doing = self._answer = None
        self.habits = {
            r"Move each joint of (\w+)": self._sweep,
            r"Take hold of (\w+)": self._take_hold,
            "Move it (about|to home)": self._lift,
            "Did it stay": lambda _: says("yes"),
            r"Let go of (\w+)": self._let_go,
        }

    @property
    def calibration(self):
        return Store(self.rig).load()

    def calibrate(self, *steps):
        Calibrator(self.wiring, self.clock, Store(self.rig), self).run(steps or STEPS)

    def clock(self):
        if self._doing:
            try:
                next(self._doing)
            except StopIteration as end:
                self._doing, self._answer = None, end.value or ""
        return self.wiring.advance(STEP_S)

    def say(self, text):
        self.heard.append(text)

    def show(self, lines):
        self.shown = lines

    def prompt(self, text):
        self.say(text)
        assert len(self.heard) < 60, self.heard
        fitting = ((re.search(pattern, text), habit) for pattern, habit in self.habits.items())
        self._doing = next((habit(match) for match, habit in fitting if match), says(""))

    def answer(self, timeout_s=0):
        while timeout_s is None and self._doing:
            self.clock()
        answer, self._answer = self._answer, None
        return answer

    def close(self):
        self.wiring.close()

    def _sweep(self, match):
        self.watch.excused.add(match[1])
        yield from self.chores.sweep(match[1])
        self.watch.forget(match[1])

    def _take_hold(self, match):
        self._held = match[1]
        yield

    def _lift(self, _match):
        yield from self.chores.wait(0.1)
        self.watch.excused.add(self._held)
        yield from self.chores.carry(self._held, self.world.HOME)
        self.watch.forget(self._held)

    def _let_go(self, match):
        self.world.arms[match[1]].body.guide(None)
        yield


def says(answer):
    yield
    return answer
