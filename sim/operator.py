"""The scripted operator, who has only what a person has: eyes, two leaders, a pedal and keys."""

from collections import deque

import numpy as np

from evorl.sim.hands import Hands, Skill
from evorl.sim.layout import draw_layout
from evorl.sim.world import World
from evorl.spec.control import Event, Mode
from evorl.spec.errors import RigError
from evorl.spec.rig import SIDES, Rig
from evorl.spec.tick import Tick

REACTION_S = 0.2
STALL_S = 2.5
PROGRESS_M = 0.004
HAND_BACK_DEPTH_M = 0.006
SECONDS_PER_PAIR = 30.0
UNAIDED_SECONDS_PER_PAIR = 10.0
GIVE_UP_S = 60.0
KEY_PERIOD_S = 0.5


class Helper:
    """Resets the scene between takes, and moves the leaders whenever a human has control.

    With only this, the user decides everything else from the keyboard.
    """

    def __init__(self, rig: Rig, world: World, first_seed: int) -> None:
        self._world, self._first_seed = world, first_seed
        self._hands = Hands(world, rig.fps)
        self._job: tuple[int, bool] | None = None
        self._skill: Skill | None = None
        self._offset = np.zeros(len(rig.joints))
        self.pedal_down = False
        self.job_done = False
        self.scene_is_set = True

    def step(self, tick: Tick) -> Event | None:
        """Call once per tick. Returns the key to press, if any."""
        take = tick.last_ending.take + 1 if tick.last_ending else 0
        job = (take, tick.take is not None) if tick.mode is Mode.HUMAN else None
        if job != self._job:
            self._begin(job, tick)
        if self._skill and tick.action and tick.leader_state:
            self.job_done = next(self._skill, True) is True
            # An offset only ever fades. Any more is the followers' speed limit at work.
            seen = np.subtract(tick.action, tick.leader_state)
            self._offset = np.clip(seen, np.minimum(self._offset, 0), np.maximum(self._offset, 0))
            self._hands.push_leaders(self._offset)
        if job or tick.take:
            self.scene_is_set = self.job_done and not tick.take
        return None

    def _begin(self, job: tuple[int, bool] | None, tick: Tick) -> None:
        if self._skill:
            self._skill.close()
        self._job, self._skill, self.job_done = job, None, False
        if job is None or not tick.action or not tick.leader_state:
            self._hands.let_go()
            return
        self._hands.take_hold(np.array(tick.action))
        self._offset = np.subtract(tick.action, tick.leader_state)
        take, recording = job
        layout = draw_layout(self._world.scene, self._first_seed + take)
        self._skill = self._hands.do_task() if recording else self._hands.set_up(layout)


class ScriptedOperator(Helper):
    """Also starts and marks each take, and takes over when the policy goes wrong."""

    def __init__(
        self, rig: Rig, world: World, first_seed: int, *, has_policy: bool, corrects: bool = True
    ) -> None:
        super().__init__(rig, world, first_seed)
        self._fps, self._has_policy, self._corrects = rig.fps, has_policy, corrects
        seconds = SECONDS_PER_PAIR if corrects else UNAIDED_SECONDS_PER_PAIR
        self._limit_frames = seconds * rig.sim.pairs * rig.fps
        self._stuck_ticks = 0
        self._has_started = False
        self._key_free_at: dict[Event, float] = {}
        self._forget_take()

    def _forget_take(self) -> None:
        self.pedal_down = self._took_over_inside = False
        self._done_ticks = self._stalled_ticks = 0
        self._best_progress_m = -np.inf
        self._alarms: deque[bool] = deque(maxlen=round(REACTION_S * self._fps))

    def step(self, tick: Tick) -> Event | None:
        super().step(tick)
        event = self._decide(tick)
        # A key takes a tick or two to show its effect.
        if event is None or tick.index < self._key_free_at.get(event, 0):
            return None
        self._key_free_at[event] = tick.index + KEY_PERIOD_S * self._fps
        return event

    def _decide(self, tick: Tick) -> Event | None:
        held_up = tick.fault or tick.waiting_for
        self._stuck_ticks = self._stuck_ticks + 1 if held_up else 0
        if self._stuck_ticks > GIVE_UP_S * self._fps:
            raise RigError(f"The scripted operator gave up after {GIVE_UP_S:g} s: {held_up}")
        if tick.take is None:
            self._forget_take()
        # It resumes after a fault has gone, but respects a pause that a person asked for.
        if tick.fault or (tick.mode is Mode.PAUSED and not self._has_started):
            return None if tick.waiting_for else Event.RESUME
        self._has_started = True
        if tick.take is None:
            return Event.START if self.job_done and not tick.waiting_for else None
        done = self._world.next_pair() is None
        self._done_ticks = self._done_ticks + 1 if done else 0
        if self._done_ticks > 2 * REACTION_S * self._fps:
            return Event.SUCCESS
        if tick.take.frame > self._limit_frames:
            return Event.FAILURE
        if self._has_policy and self._corrects:
            self._supervise(tick)
        return None

    def _supervise(self, tick: Tick) -> None:
        pair = self._world.next_pair()
        if pair is None:
            return
        if self.pedal_down:
            # Hand back once per pair, with the screw's tip safely in. After that, finish it.
            tip_is_in = (
                self._world.is_entered(pair) and self._world.fit(pair).depth_m > HAND_BACK_DEPTH_M
            )
            if tick.mode is Mode.HUMAN and tip_is_in and not self._took_over_inside:
                self.pedal_down = False
                self._best_progress_m, self._stalled_ticks = -np.inf, 0
                self._alarms.clear()
        elif tick.mode is Mode.POLICY:
            self._alarms.append(self._is_going_wrong(pair))
            if len(self._alarms) == self._alarms.maxlen and self._alarms[0]:
                self.pedal_down = True
                self._took_over_inside = self._world.is_entered(pair)

    def _is_going_wrong(self, pair: int) -> bool:
        world = self._world
        depth_m, miss_m = world.fit(pair)
        progress_m = pair + depth_m - miss_m
        if progress_m > self._best_progress_m + PROGRESS_M:
            self._best_progress_m, self._stalled_ticks = progress_m, 0
        self._stalled_ticks += 1
        holding = all(world.holds(side, pair) for side in SIDES)
        missed = depth_m > -0.001 and miss_m > (world.scene.clearance_mm + 0.5) / 1000
        return (holding and missed and not world.is_entered(pair)) or (
            self._stalled_ticks > STALL_S * self._fps
        )
