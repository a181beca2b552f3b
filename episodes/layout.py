"""Where each file of a dataset lies, and how one is put there for good."""

import fcntl
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from evorl.spec.errors import DatasetError
from evorl.spec.files import install

EPISODES_PER_CHUNK = 1000
_NUMBERED = "chunk-{chunk_index:03d}/file-{file_index:03d}"
DATA_PATH = f"data/{_NUMBERED}.parquet"
VIDEO_PATH = f"videos/{{video_key}}/{_NUMBERED}.mp4"


def video_key(camera: str) -> str:
    return f"observation.images.{camera}"


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def info(self) -> Path:
        return self.root / "meta/info.json"

    @property
    def stats(self) -> Path:
        return self.root / "meta/stats.json"

    @property
    def tasks(self) -> Path:
        return self.root / "meta/tasks.parquet"

    @property
    def card(self) -> Path:
        return self.root / "meta/rwrl/dataset.json"

    @property
    def edits(self) -> Path:
        return self.root / "meta/rwrl/edits.jsonl"

    @property
    def journals(self) -> Path:
        return self.root / "journal"

    @property
    def staging(self) -> Path:
        return self.journals / "staging"

    def data(self, episode: int) -> Path:
        return self._numbered(DATA_PATH, episode)

    def video(self, camera: str, episode: int) -> Path:
        return self._numbered(VIDEO_PATH, episode, video_key=video_key(camera))

    def episode_row(self, episode: int) -> Path:
        return self._numbered(f"meta/episodes/{_NUMBERED}.parquet", episode)

    def episode_card(self, episode: int) -> Path:
        return self._numbered(f"meta/rwrl/episodes/{_NUMBERED}.json", episode)

    def index(self, episode: int) -> Path:
        return self.root / f"meta/rwrl/index/chunk-{episode // EPISODES_PER_CHUNK:03d}.json"

    def unpublished(self) -> list[Path]:
        """Journals, oldest first."""
        return sorted(self.journals.glob("*.mcap"))

    def write(self, path: Path, content: bytes) -> None:
        staged = self.staged(path)
        staged.write_bytes(content)
        install(staged, path)

    def staged(self, path: Path) -> Path:
        """Where to build a file. A partial one beside the others stops LeRobot from loading."""
        self.staging.mkdir(parents=True, exist_ok=True)
        return self.staging / "_".join(path.relative_to(self.root).parts)

    def _numbered(self, template: str, episode: int, **more: str) -> Path:
        chunk, file = divmod(episode, EPISODES_PER_CHUNK)
        return self.root / template.format(chunk_index=chunk, file_index=file, **more)


def datasets_in(workspace: Path) -> list[Path]:
    entries = sorted((workspace / "datasets").glob("[!.]*"))
    for entry in entries:
        if not entry.exists():
            raise DatasetError(f"{entry} links to {entry.readlink()}, which is not there.")
    return [it for it in entries if it.is_dir()]


def describe_unreadable(path: Path, kind: str, error: Exception) -> str:
    """Libraries say "invalid data" to the commonest causes, so look for those."""
    try:
        with path.open("rb") as file:
            opening = file.read(64)
    except OSError as cause:
        return f"{path} cannot be read: {cause.strerror}"
    if opening.startswith(b"version https://git-lfs"):
        return f"{path} is a Git LFS pointer, not the {kind} itself; run `git lfs pull`"
    detail = getattr(error, "strerror", None) or str(error)
    return f"{path} is cut short or damaged, and is not a whole {kind} ({detail})"


def try_lock(file: IO[Any]) -> bool:
    """The lock lasts until the file is closed or its process dies."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
