"""The process that encodes saved episodes, with whatever CPU the robot leaves over."""

import os
import signal
import sys
import time
from pathlib import Path

from evorl.spec.errors import DatasetError
from evorl.spec.lifetime import RIG_STOP_SIGNALS, yield_to_everything

POLL_S = 0.5
RETRY_S = 30.0


def main() -> None:
    # Publishing is safe to cut short, and whoever ends the run takes it up again.
    for number in RIG_STOP_SIGNALS:
        signal.signal(number, lambda *_: os._exit(0))
    parent = os.getppid()
    os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"  # its own pool never gives memory back

    from evorl.episodes.dataset import Dataset
    from evorl.episodes.publish import publish_all
    from evorl.robot_runtime.say import say

    yield_to_everything()
    dataset, retry_at_s = Dataset(Path(sys.argv[1])), 0.0
    while os.getppid() == parent:
        try:
            if time.monotonic() >= retry_at_s:
                publish_all(dataset)
        except DatasetError as error:
            say(str(error))
            retry_at_s = time.monotonic() + RETRY_S
        time.sleep(POLL_S)
    os._exit(0)  # nobody is left to kill it, should a library hang on the way out


if __name__ == "__main__":
    main()
