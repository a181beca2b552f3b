"""When a process should end, and how much of the CPU it may claim until then."""

import os
import signal
from collections.abc import Iterable
from contextlib import suppress
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# Ctrl-Z and Ctrl-\ would freeze or kill every node at once, with none left to hold the arms.
RIG_STOP_SIGNALS = (*STOP_SIGNALS, signal.SIGTSTP, signal.SIGQUIT)


class StopFlag:
    """Call it to learn whether this process was told to stop. A signal interrupts nothing."""

    def __init__(self, signals: Iterable[int] = STOP_SIGNALS, *, with_parent: bool = False) -> None:
        self._signalled = False
        self._parent = os.getppid() if with_parent else None
        for number in signals:
            signal.signal(number, self._set)

    def __call__(self) -> bool:
        return self._signalled or self._parent not in (None, os.getppid())

    def _set(self, _number: int, _frame: FrameType | None) -> None:
        self._signalled = True


def claim_real_time(priority: int) -> None:
    """Where the user's limits allow it. Threads started later inherit it."""
    with suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(priority))


def yield_to_everything() -> None:
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
