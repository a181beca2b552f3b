"""How much longer the disk lets a run record."""

import shutil
from collections.abc import Callable
from pathlib import Path

# Kept free for the take's ending, the logs, and the rest of the computer.
RESERVE_BYTES = 300_000_000
# A journal stays until its videos are whole, and they are up to this share of its size.
VIDEO_SHARE = 0.6
ROW_BYTES = 1500
LEAST_TO_START_S = 20.0
WARN_AT_S = (3600, 600, 60)


class DiskWatch:
    def __init__(self, folder: Path, fps: int, say: Callable[[str], None]) -> None:
        self._folder, self._fps, self._say = folder, fps, say
        self._told_s: float | None = None
        self.seconds_left: float | None = None
        self.problem = ""

    def look(self, jpeg_bytes: int, take_frames: int) -> None:
        """`jpeg_bytes` is one image from each camera, and `take_frames` the open take's length."""
        frame_bytes = jpeg_bytes + ROW_BYTES
        owed_bytes = RESERVE_BYTES + VIDEO_SHARE * frame_bytes * take_frames
        free_bytes = shutil.disk_usage(self._folder).free - owed_bytes
        self.seconds_left = left_s = max(
            free_bytes / (1 + VIDEO_SHARE) / frame_bytes / self._fps, 0
        )
        is_full = left_s <= (0 if take_frames and not self.problem else LEAST_TO_START_S)
        self.problem = f"the disk of {self._folder} is full; make room on it" * is_full
        told_s = self._told_s
        if told_s is None or any(left_s <= limit_s < told_s for limit_s in WARN_AT_S):
            self._told_s = left_s
            self._say(f"The disk has room for at least {_duration(left_s)} of recording.")
        elif left_s > 2 * told_s:  # room was made, so warn again on the way down
            self._told_s = left_s


def _duration(seconds: float) -> str:
    if seconds >= 2 * 3600:
        return f"{seconds // 3600:.0f} hours"
    return f"{seconds // 60:.0f} minutes" if seconds >= 120 else f"{seconds:.0f} seconds"
