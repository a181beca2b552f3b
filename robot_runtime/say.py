"""Lines for the operator."""

import os
from contextlib import suppress

from evorl.spec.tick import Ending


def say(line: str) -> None:
    """One write, so that processes do not mix their lines. A lost terminal stops nothing."""
    with suppress(OSError):
        os.write(1, f"{line}\n".encode())


def say_saved(ending: Ending) -> None:
    verdict = "discarded" if ending.discarded else ending.outcome
    reason = f" ({ending.reason})" if ending.reason else ""
    say(f"Take {ending.take + 1} saved: {verdict}{reason}, {ending.frames} frames.")
