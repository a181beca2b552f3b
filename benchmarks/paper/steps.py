"""Work that waits for other work, a few pieces at a time."""

from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple


class Made(NamedTuple):
    """A folder that a step has made, or will."""

    path: Path
    steps: "Steps"

    def result(self) -> Path:
        self.steps.run_until(self.path)
        return self.path


class Steps:
    """Of those whose inputs are there, the one that was added first runs first."""

    def __init__(self, jobs: int) -> None:
        self._jobs, self._pool = jobs, ThreadPoolExecutor(jobs)
        self._waiting: dict[Path, tuple[set[Path], Callable[[Path], None]]] = {}
        self._running: dict[Future[None], Path] = {}
        self._done: set[Path] = set()

    def add(self, path: Path, needs: Iterable[Made], work: Callable[[Path], None]) -> Made:
        self._waiting[path] = {it.path for it in needs}, work
        return Made(path, self)

    def run_until(self, wanted: Path) -> None:
        while wanted not in self._done:
            ready = [path for path, (needs, _) in self._waiting.items() if needs <= self._done]
            for path in ready[: self._jobs - len(self._running)]:
                self._running[self._pool.submit(self._waiting.pop(path)[1], path)] = path
            for future in wait(self._running, return_when=FIRST_COMPLETED).done:
                future.result()
                self._done.add(self._running.pop(future))

    def close(self) -> None:
        self._pool.shutdown()
