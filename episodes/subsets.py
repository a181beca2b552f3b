"""Which frames of an episode each subset takes: never a discarded, trimmed or excluded one."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

from evorl.episodes.annotations import EpisodeCard
from evorl.episodes.columns import from_table
from evorl.episodes.dataset import Dataset, read_table
from evorl.episodes.spans import Span, merged, without
from evorl.spec.control import ControlSource, EpisodeKind, Outcome
from evorl.spec.errors import DatasetError

Subset = Callable[[EpisodeCard], list[Span]]


def everything(card: EpisodeCard) -> list[Span]:
    return [] if card.discarded else card.usable()


def successes(card: EpisodeCard) -> list[Span]:
    return everything(card) if card.outcome is Outcome.SUCCESS else []


def demonstrations(card: EpisodeCard) -> list[Span]:
    """The driven frames of successful ones, from the first motion on."""
    spans = _human_frames(card, EpisodeKind.DEMONSTRATION)
    return spans and without(spans, [(0, card.idle_frames)])


def corrections(card: EpisodeCard) -> list[Span]:
    """The human frames of successful intervention episodes."""
    return _human_frames(card, EpisodeKind.INTERVENTION)


def selected(scores: Path, dataset: Dataset) -> Subset:
    """The frames that a table of scores marks as `selected`, in its rows for this dataset."""
    names = ["dataset", "episode_index", "frame_index", "selected"]
    columns, root = from_table(read_table(scores, names)), dataset.layout.root.resolve()
    listed = np.unique(columns["dataset"]).tolist()
    ours = [it for it in listed if (scores.parent / it).resolve() == root]
    ours = ours or [it for it in listed if Path(it).name == root.name]
    if len(ours) != 1:
        raise DatasetError(f"{scores} must name {root} once, and names {', '.join(listed)}.")
    rows = (columns["dataset"] == ours[0]) & columns["selected"].astype(bool)
    frames: dict[int, list[Span]] = defaultdict(list)
    for episode, frame in zip(*(columns[it][rows].tolist() for it in names[1:3]), strict=True):
        frames[episode].append((frame, frame + 1))

    def subset(card: EpisodeCard) -> list[Span]:
        unselected = without([(0, card.frames)], merged(frames.get(card.episode_index, [])))
        return without(everything(card), unselected)

    return subset


def _human_frames(card: EpisodeCard, kind: EpisodeKind) -> list[Span]:
    is_wanted = card.kind is kind and card.outcome is Outcome.SUCCESS and not card.discarded
    return card.usable([ControlSource.HUMAN]) if is_wanted else []
