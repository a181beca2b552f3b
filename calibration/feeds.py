"""Watching several cameras at once, none of which can hold up the rest, or the exit."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager

import numpy as np

from evorl.drivers.cameras import FrameSource
from evorl.spec.errors import DeviceError
from evorl.spec.tick import NS_PER_S, Shot

FIRST_FRAME_S = 8.0
CLOSE_S = 2.5
POLL_S = 0.02


class Feed:
    def __init__(self, open_source: Callable[[], FrameSource]) -> None:
        self.shot: Shot | None = None
        self.problem = ""
        self.stamps_ns: deque[int] = deque(maxlen=1000)
        self.should_stop = threading.Event()
        self.thread = threading.Thread(target=self._read, args=[open_source], daemon=True)
        self.thread.start()

    def rate_hz(self, since_ns: int) -> float:
        """Over the frames since then. Silence up to now counts, beyond one frame's usual wait."""
        stamps_ns = [it for it in list(self.stamps_ns) if it >= since_ns]
        if len(stamps_ns) < 2:
            return 0.0
        usual_ns = float(np.median(np.diff(stamps_ns)))
        end_ns = max(stamps_ns[-1], time.monotonic_ns() - 4 * usual_ns)
        return (len(stamps_ns) - 1) * NS_PER_S / (end_ns - stamps_ns[0])

    def _read(self, open_source: Callable[[], FrameSource]) -> None:
        try:
            with closing(open_source()) as source:
                while not self.should_stop.is_set():
                    self.shot = source.read()
                    self.stamps_ns.append(self.shot.stamp_ns)
        except DeviceError as error:
            self.problem = str(error)


@contextmanager
def watch(sources: Mapping[str, Callable[[], FrameSource]]) -> Iterator[dict[str, Feed]]:
    """Each feed has a first frame, or a problem."""
    feeds = {name: Feed(open_source) for name, open_source in sources.items()}
    try:
        deadline_s = time.monotonic() + FIRST_FRAME_S
        for feed in feeds.values():
            while not (feed.shot or feed.problem):
                time.sleep(POLL_S)
                if time.monotonic() > deadline_s and not feed.shot:
                    feed.problem = f"no frame came in {FIRST_FRAME_S:g} s; replug it"
        yield feeds
    finally:
        for feed in feeds.values():
            feed.should_stop.set()
        deadline_s = time.monotonic() + CLOSE_S
        for feed in feeds.values():
            feed.thread.join(max(0, deadline_s - time.monotonic()))
