"""A fixed-rate schedule that does not drift."""

import time

from evorl.spec.tick import NS_PER_S


class Metronome:
    def __init__(self, rate_hz: float, start_ns: int) -> None:
        self.period_ns = round(NS_PER_S / rate_hz)
        self.due_ns = start_ns
        self.beats_lost = 0

    def advance(self, now_ns: int) -> None:
        """Count the due beat as played. Beats that are already over are lost, not made up."""
        lost = max(0, now_ns - self.due_ns) // self.period_ns
        self.beats_lost += lost
        self.due_ns += (1 + lost) * self.period_ns

    def wait(self) -> int:
        """Sleep until the next beat, and return the time."""
        sleep_until(self.due_ns)
        now_ns = time.monotonic_ns()
        self.advance(now_ns)
        return now_ns


def sleep_until(stamp_ns: int) -> None:
    time.sleep(max(0, stamp_ns - time.monotonic_ns()) / NS_PER_S)
