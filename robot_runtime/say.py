"""Lines for the operator."""

import os
from contextlib import suppress

from evorl.spec.control import Outcome
from evorl.spec.tick import Ending


def say(line: str) -> None:
    """One write, so that processes do not mix their lines. A lost terminal stops nothing."""
    with suppress(OSError):
        os.write(1, f"{line}\n".encode())


def verdict(outcome: Outcome | None, is_discarded: bool) -> str:
    return "discarded" if is_discarded else str(outcome or "unlabelled")


def say_saved(ending: Ending) -> None:
    saved_as = verdict(ending.outcome, ending.discarded)
    reason = f" ({ending.reason})" if ending.reason else ""
    say(f"Take {ending.take + 1} saved: {saved_as}{reason}, {ending.frames} frames.")
