"""Running a run's processes without ROS's launcher."""

import os
import signal
import subprocess
import time
from contextlib import suppress

from evorl.robot_runtime.processes import (
    RESPAWN_DELAY_S,
    STOP_GRACE_S,
    Process,
    environment,
    processes,
)
from evorl.robot_runtime.run import Run
from evorl.robot_runtime.say import say
from evorl.spec.errors import EvorlError
from evorl.spec.lifetime import RIG_STOP_SIGNALS, StopFlag

POLL_S = 0.05
KILL_PATIENCE_S = 2.0


def supervise(run: Run) -> None:
    """Returns when the run is over and no process is left."""
    should_stop = StopFlag(RIG_STOP_SIGNALS)
    children: dict[str, subprocess.Popen[bytes]] = {}
    wanted = processes(run)
    start_at_s = {process.name: 0.0 for process in wanted}
    try:
        while not should_stop():
            for process in wanted:
                if process.name not in children:
                    if time.monotonic() >= start_at_s[process.name]:
                        children[process.name] = subprocess.Popen(
                            process.command,
                            stdin=subprocess.DEVNULL,
                            env=os.environ | environment(run),
                        )
                elif (code := children[process.name].poll()) is not None:
                    if should_stop() or (process.essential and code == 0):
                        return
                    if process.essential:
                        raise EvorlError(
                            f"{_death(process, code)}, so the run has ended. The arms hold."
                        )
                    say(f"{_death(process, code)}, and will be started again.")
                    del children[process.name]
                    start_at_s[process.name] = time.monotonic() + RESPAWN_DELAY_S
            time.sleep(POLL_S)
    finally:
        _stop(list(children.values()))


def _death(process: Process, code: int) -> str:
    how = (
        f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
    )
    return f"The {process.name} process {how}"


def _stop(children: list[subprocess.Popen[bytes]]) -> None:
    """All at once, as Ctrl-C and the launcher do it. Each waits for those that it needs."""
    for child in children:
        child.terminate()
    deadline_s = time.monotonic() + STOP_GRACE_S
    for child in children:
        try:
            child.wait(max(0, deadline_s - time.monotonic()))
        except subprocess.TimeoutExpired:
            child.kill()
            with suppress(subprocess.TimeoutExpired):  # one stuck in a USB driver cannot even die
                child.wait(KILL_PATIENCE_S)
