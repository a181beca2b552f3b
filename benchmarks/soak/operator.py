"""A scripted operator at the keys and the pedal. Outcomes and takeovers are drawn by lot."""

import random
import time
from collections.abc import Callable, Iterator

from benchmarks.soak.commands import Collect
from evorl.spec.control import Mode

Script = Iterator[None]  # one step for each turn of the soak's loop

ENDINGS = {"s": "success", "f": "failure", "d": "discarded"}
START, RESUME, PAUSE, HOME, QUIT = "\nrphq"
REST_S = 2.0  # for which stopped arms are left alone, to show whether they stay still


def wait(seconds: float, unless: Callable[[], object] = bool) -> Script:
    end_s = time.monotonic() + seconds
    while time.monotonic() < end_s and not unless():
        yield


class Operator:
    def __init__(self, collect: Collect, do: Callable[[str], None], chance: random.Random) -> None:
        self._collect, self._do, self._chance = collect, do, chance
        self.is_wanted = True

    @property
    def is_going(self) -> bool:
        tick = self._collect.tick
        is_fresh = tick and time.monotonic_ns() - tick.stamp_ns < 3e8
        return bool(is_fresh and tick.mode is not Mode.PAUSED and not tick.fault)

    @property
    def _is_in_take(self) -> bool:
        return self.is_going and bool(self._collect.tick.take)

    def work(self) -> Script:
        while self.is_wanted or self._is_in_take or not self.is_going:
            if self._is_in_take:
                yield from self._take()
            elif self.is_going:
                yield from wait(self._chance.uniform(2, 3), lambda: not self.is_going)
                if self.is_going and self.is_wanted:
                    yield from self._press(START, lambda: self._is_in_take)
            else:
                yield from self._recover()
        yield from self._press(HOME, bool)
        yield from wait(20, lambda: not self.is_going)
        self._collect.type(QUIT)

    def _recover(self) -> Script:
        yield from wait(REST_S, lambda: self.is_going)
        if (tick := self._collect.tick) and not self.is_going:
            if not tick.waiting_for:
                yield from self._press(RESUME, lambda: self.is_going)
            elif tick.take and self._chance.random() < 0.3:
                yield from self._press("f", lambda: self.is_going)

    def _take(self) -> Script:
        def spell() -> Script:
            return wait(self._chance.uniform(0.2, 2.5), lambda: not self._is_in_take)

        yield from spell()
        for _ in range(self._chance.randint(0, 3)):
            if self._is_in_take:
                self._do("press 1")
                yield from spell()
                self._do("release 1")
                yield from spell()
        if self._is_in_take:
            key = self._chance.choice(["s", "s", "s", "f", "f", "d", PAUSE])
            yield from self._press(key, lambda: not self._is_in_take)

    def _press(self, key: str, has_worked: Callable[[], bool]) -> Script:
        self._collect.type(key)
        yield from wait(1.0, has_worked)
