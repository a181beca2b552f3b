"""What the soak did and saw, as JSON lines on the simulator's clock."""

import json
import time
from collections import defaultdict
from pathlib import Path


class Diary:
    def __init__(self, path: Path) -> None:
        self._file = path.open("w", buffering=1)

    def note(self, kind: str, **facts: object) -> None:
        self._file.write(json.dumps({"at_s": time.monotonic(), "kind": kind, **facts}) + "\n")


def read_diary(path: Path) -> dict[str, list[dict]]:
    """By kind."""
    notes = defaultdict(list)
    for note in map(json.loads, path.read_text().splitlines()):
        notes[note["kind"]].append(note)
    return notes
