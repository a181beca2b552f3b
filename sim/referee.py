"""Marking a simulated trial's attempts, as a person watching would."""

from evorl.sim.world import Progress, World
from evorl.spec.control import Event
from evorl.spec.tick import Take

SETTLED_S = 0.4  # for which a stage must stay done
RECOVERED_S = 1.0  # without a miss, before another counts
PRESS_PERIOD_S = 0.9  # the arbiter takes quicker marks for a bounce


class Referee:
    def __init__(self, world: World) -> None:
        self._world, self._fps = world, world.rig.fps
        self._calls: list[bool] = []
        self._done_frames = 0
        self._missed_frame = self._pressed_frame = -10 * self._fps

    def call(self, take: Take, progress: Progress | None) -> Event | None:
        """Call once per tick. A mark is asked for again until the take shows it."""
        is_ahead = self._world.repeats_done() > sum(self._calls)
        self._done_frames = self._done_frames + 1 if is_ahead else 0
        if self._done_frames > SETTLED_S * self._fps:
            self._calls.append(True)
            self._done_frames = 0
        elif progress and progress.has_missed and not is_ahead:
            self._calls += [False] * (take.frame - self._missed_frame > RECOVERED_S * self._fps)
            self._missed_frame = take.frame
        is_free = take.frame - self._pressed_frame > PRESS_PERIOD_S * self._fps
        if is_free and len(take.marks) < len(self._calls):
            self._pressed_frame = take.frame
            return Event.SUCCESS if self._calls[len(take.marks)] else Event.FAILURE
        return None
