"""A dataset as it was at one moment, so that long work neither drifts nor goes stale unnoticed."""

import hashlib
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt

from evorl.episodes.annotations import EpisodeCard
from evorl.episodes.dataset import Dataset
from evorl.spec.record import Record

SCORED_LABELS = ("outcome", "discarded", "evaluation", "trim", "excluded")
TRAINED_LABELS = (*SCORED_LABELS, "instruction")
EPISODES_NAMED = 5


class Snapshot(Record):
    dataset: str  # its path from the folder that keeps this record
    episodes: NonNegativeInt
    edits: NonNegativeInt
    takes: str  # a hash of the episodes' ids

    def is_of(self, dataset: Dataset) -> bool:
        """Wherever it has moved to, and however it has grown."""
        return _hash(dataset, self.episodes) == self.takes

    def changes_in(self, dataset: Dataset, labels: Collection[str]) -> str:
        """In words, or nothing. Later episodes are no change, nor is an edit that was undone."""
        edits, root = dataset.history(), dataset.layout.root
        if len(edits) < self.edits or not self.is_of(dataset):
            return f"{root} no longer has the episodes and labels that it had"
        then: dict[tuple[int, str], Any] = {}
        now: dict[tuple[int, str], Any] = {}
        for change in (change for edit in edits[self.edits :] for change in edit.changes):
            if change.episode is not None and change.episode < self.episodes:
                for name in change.new.keys() & labels:
                    then.setdefault((change.episode, name), change.old[name])
                    now[change.episode, name] = change.new[name]
        changed = [f"{it[0]} ({it[1]})" for it in sorted(now) if now[it] != then[it]]
        more = " and more" * (len(changed) > EPISODES_NAMED)
        listed = ", ".join(changed[:EPISODES_NAMED])
        return listed and f"{root} has been relabelled, in episode {listed}{more}"


class FrozenDataset(Dataset):
    """Its episodes and their labels are read once, and stay so while recording goes on."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._edits = len(self.history())  # first, so that an edit made meanwhile is noticed
        self._cards = Dataset(root).episodes()

    def __len__(self) -> int:
        return len(self._cards)

    def episodes(self) -> list[EpisodeCard]:
        return list(self._cards)

    def keep_first(self, episodes: int) -> None:
        del self._cards[episodes:]

    def snapshot(self, kept_in: Path) -> Snapshot:
        path = path_from(kept_in, self)
        return Snapshot(
            dataset=path, episodes=len(self), edits=self._edits, takes=_hash(self, len(self))
        )


def path_from(folder: Path, dataset: Dataset) -> str:
    return os.path.relpath(dataset.layout.root.resolve(), folder.resolve())


def _hash(dataset: Dataset, episodes: int) -> str:
    return hashlib.sha256(" ".join(dataset.take_ids(episodes)).encode()).hexdigest()[:16]
