"""Everything that the arbiter saw and did in a run, from which the run can be replayed."""

import gzip
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

from evorl.robot_runtime.run import Run
from evorl.spec.record import Record
from evorl.spec.tick import Inputs, Tick

FILE_NAME = "arbiter.jsonl.gz"
FLUSH_EVERY_TICKS = 30
CLOSE_TIMEOUT_S = 5.0


class Entry(Record):
    due_ns: int
    inputs: Inputs
    tick: Tick


class FlightLog:
    """A thread does the writing, so that the tick never waits for the disk."""

    def __init__(self, folder: Path) -> None:
        self._lines: SimpleQueue[str] = SimpleQueue()
        self._thread = threading.Thread(target=self._write, args=[folder / FILE_NAME], daemon=True)
        self._thread.start()

    def add(self, entry: Entry) -> None:
        self._lines.put(entry.model_dump_json())

    def close(self) -> None:
        self._lines.put("")
        self._thread.join(CLOSE_TIMEOUT_S)

    def _write(self, path: Path) -> None:
        lines = iter(self._lines.get, "")
        with suppress(OSError), gzip.open(path, "wb", compresslevel=1) as file:
            for count, line in enumerate(lines, 1):
                file.write(f"{line}\n".encode())
                if count % FLUSH_EVERY_TICKS == 0:
                    file.flush()
        for _ in lines:  # a full disk ends the log, and the recorder says so
            pass


def read_flight_log(folder: Path) -> Iterator[Entry]:
    """Up to the end, or to where a kill cut it off."""
    with suppress(EOFError), gzip.open(folder / FILE_NAME) as file:
        yield from map(Entry.model_validate_json, file)


def replay(folder: Path) -> Iterator[tuple[Tick, Tick]]:
    """Each tick of the run logged in this folder: as it was, and as a new arbiter makes it."""
    run = Run.model_validate_json((folder / "run.json").read_bytes())
    arbiter = run.new_arbiter()
    for entry in read_flight_log(folder):
        yield entry.tick, arbiter.step(entry.inputs)[0]
