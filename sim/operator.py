"""The scripted operator, who has only what a person has: eyes, two leaders, a pedal and keys."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from evorl.sim.habits import REACTION_S, Habits
from evorl.sim.hands import Skill
from evorl.sim.referee import Referee
from evorl.sim.robots import new_hands
from evorl.sim.world import Progress, World
from evorl.spec.control import Event, Mode
from evorl.spec.errors import RigError
from evorl.spec.tick import Ending, Steering, Tick
from evorl.spec.trials import Trials

STALL_S = 2.5
PROGRESS_M = 0.004
SECONDS_PER_REPEAT = 30.0
UNAIDED_SECONDS_PER_REPEAT = 10.0
GIVE_UP_S = 60.0
KEY_PERIOD_S = 0.5
WISH_S = 0.5


class Job(NamedTuple):
    take: int
    is_recorded: bool
    is_steered: bool


class Helper:
    """Resets the scene between takes, and moves the leaders whenever a human has control.

    With only this, the user decides everything else from the keyboard.
    """

    def __init__(self, world: World, scene_seed: Callable[[Tick], int]) -> None:
        self._world, self._scene_seed = world, scene_seed
        self._wish: Steering | None = None
        self._wish_ticks = 0
        self._hands = new_hands(world)
        self._job: Job | None = None
        self._skill: Skill | None = None
        self._offset = np.zeros(len(world.rig.joints))
        self.pedal_down = False
        self.job_done = False
        self.scene_is_set = True

    def steer(self, wish: Steering) -> None:
        """A person has the leaders, from now until this spell of control ends."""
        self._wish, self._wish_ticks = wish, round(WISH_S * self._world.rig.fps)

    def step(self, tick: Tick) -> Event | None:
        """Call once per tick. Returns the key to press, if any."""
        take = tick.last_ending.take + 1 if tick.last_ending else 0
        self._wish_ticks = max(0, self._wish_ticks - 1)
        is_steered = bool(tick.take and (self._wish_ticks or (self._job and self._job.is_steered)))
        job = Job(take, tick.take is not None, is_steered) if tick.mode is Mode.HUMAN else None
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

    def _begin(self, job: Job | None, tick: Tick) -> None:
        if self._skill:
            self._skill.close()
        self._job, self._skill, self.job_done = job, None, False
        if job is None or not tick.action or not tick.leader_state:
            self._hands.let_go()
            return
        self._hands.take_hold(np.array(tick.action))
        self._offset = np.subtract(tick.action, tick.leader_state)
        if job.is_steered:
            self._skill = self._hands.obey(lambda: self._wish if self._wish_ticks else None)
        elif job.is_recorded:
            self._skill = self._hands.work(self._habits(tick))
        else:
            self._skill = self._hands.set_up(self._world.draw_layout(self._scene_seed(tick)))

    def _habits(self, tick: Tick) -> Habits:
        seed = self._scene_seed(tick), 1 + (tick.take.frame if tick.take else 0)
        return Habits(seed if self._world.rig.sim.fallible_operator else None)


class ScriptedOperator(Helper):
    """Also starts and marks each take, and takes over when the policy goes wrong."""

    def __init__(
        self,
        world: World,
        scene_seed: Callable[[Tick], int],
        *,
        has_policy: bool,
        corrects: bool = True,
        trials: Trials | None = None,
    ) -> None:
        super().__init__(world, scene_seed)
        self._fps, self._has_policy, self._is_a_trial = world.rig.fps, has_policy, bool(trials)
        self._corrects = trials.is_assisted if trials else corrects
        seconds = SECONDS_PER_REPEAT if self._corrects else UNAIDED_SECONDS_PER_REPEAT
        self._limit_frames = seconds * world.repeats * self._fps
        self._stuck_ticks = 0
        self._has_started = self._was_paused = False
        self._last_ending: Ending | None = None
        self._key_free_at: dict[Event, float] = {}
        self._forget_take()

    def _forget_take(self) -> None:
        self.pedal_down = self._took_over_inside = False
        self._referee = Referee(self._world)
        self._done_ticks = self._stalled_ticks = self._guest_ticks = 0
        self._best_progress_m = -np.inf
        self._pedal_due_at: int | None = None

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
        if tick.last_ending != self._last_ending:  # a take's end may pause the rig, too
            self._last_ending, self._has_started = tick.last_ending, self._was_paused
        self._was_paused = tick.mode is Mode.PAUSED
        # It resumes after a fault has gone, but respects a pause that a person asked for.
        if tick.fault or (tick.mode is Mode.PAUSED and not self._has_started):
            return None if tick.waiting_for else Event.RESUME
        self._has_started = True
        if tick.take is None:
            return Event.START if self.job_done and not tick.waiting_for else None
        progress = self._world.progress()
        self._done_ticks = 0 if progress else self._done_ticks + 1
        # Somebody else who has taken over may be as slow as they like.
        is_theirs = self._has_policy and not self.pedal_down
        self._guest_ticks += tick.mode is Mode.HUMAN and (is_theirs or bool(self._wish_ticks))
        if self._is_a_trial:
            if mark := self._referee.call(tick.take, progress):
                return mark
        elif self._done_ticks > 2 * REACTION_S * self._fps:
            return Event.SUCCESS
        elif tick.take.frame > self._limit_frames + self._guest_ticks:
            return Event.FAILURE
        if progress and self._has_policy and self._corrects:
            self._supervise(tick, progress)
        return None

    def _supervise(self, tick: Tick, progress: Progress) -> None:
        if self.pedal_down:
            # Hand back once, past the hard part. If the policy fails after that, finish it.
            may_hand_back = progress.is_past_hard_part and not self._took_over_inside
            if tick.mode is Mode.HUMAN and may_hand_back:
                self.pedal_down = False
                self._best_progress_m, self._stalled_ticks = -np.inf, 0
                self._pedal_due_at = None
        elif tick.mode is Mode.POLICY:
            if self._pedal_due_at is None and self._is_going_wrong(progress):
                self._pedal_due_at = tick.index + round(self._habits(tick).reaction_s * self._fps)
            if self._pedal_due_at is not None and tick.index + 1 >= self._pedal_due_at:
                self.pedal_down = True
                self._took_over_inside = progress.is_in_hard_part

    def _is_going_wrong(self, progress: Progress) -> bool:
        if progress.score_m > self._best_progress_m + PROGRESS_M:
            self._best_progress_m, self._stalled_ticks = progress.score_m, 0
        self._stalled_ticks += 1
        has_stalled = self._stalled_ticks > STALL_S * self._fps
        return progress.is_about_to_miss or progress.has_missed or has_stalled
