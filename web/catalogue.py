"""A dataset as the review page asks about it."""

import hashlib
import re
from collections.abc import Callable, Mapping
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

from evorl.episodes.annotations import EpisodeCard
from evorl.episodes.dataset import Dataset
from evorl.episodes.edits import Edit
from evorl.episodes.scores import TABLE, Scores
from evorl.episodes.spans import spans_where
from evorl.spec.errors import DatasetError

Json = dict[str, Any]

PAGE_EPISODES = 50
MAX_POINTS = 1500  # of each plotted line
FILTERS: dict[str, Callable[[EpisodeCard], object]] = {
    "kind": lambda it: it.kind.value,
    "outcome": lambda it: it.outcome.value if it.outcome else "unlabelled",
    "use": lambda it: (
        "discarded" if it.discarded else "evaluation" if it.evaluation else "training"
    ),
    "quality": lambda it: it.quality or "none",
    "round": lambda it: "none" if it.round is None else it.round,
    "checkpoint": lambda it: it.checkpoint or "none",
}


class Catalogue:
    """It follows new episodes, and edits from anywhere, without reading the rest again."""

    def __init__(self, root: Path, scores: Path | None = None) -> None:
        self._dataset = dataset = Dataset(root)
        self.id = hashlib.sha256(bytes(dataset.layout.root.resolve())).hexdigest()[:16]
        self._edits_seen = len(dataset.history())
        self._cards = dataset.episodes()
        self._facts = {
            name: [str(fact(it)) for it in self._cards] for name, fact in FILTERS.items()
        }
        self._scores = Scores(scores) if scores else _workspace_scores(dataset)

    def describe(self) -> Json:
        self._catch_up()
        card, note = self._dataset.card, ""
        try:
            if self._scores and not self._scores.scored_episodes(self._dataset):
                note = f"{self._scores.path} does not cover this dataset."
        except DatasetError as error:
            note = str(error)
        return {
            "id": self.id,
            "name": self._dataset.layout.root.resolve().name,
            "task": card.task,
            **card.interface.model_dump(),
            "choices": {
                name: sorted(set(it), key=lambda it: it.zfill(9) if it.isdecimal() else it)
                for name, it in self._facts.items()
            },
            "scores_note": note,
        }

    def page(self, query: Mapping[str, str], first: int) -> Json:
        """The episodes that match every filter in the query, and its `words`."""
        self._catch_up()
        found: Any = range(len(self._cards))
        for name in FILTERS.keys() & query.keys():
            facts, wanted = self._facts[name], query[name]
            found = [it for it in found if facts[it] == wanted]
        if re.fullmatch("[0-9]{1,9}", words := query.get("words", "").strip().casefold()):
            found = [int(words)] if int(words) in found else []
        elif words:
            found = [it for it in found if words in _text(self._cards[it])]
        first = max(0, min(first, len(found) - 1)) // PAGE_EPISODES * PAGE_EPISODES
        rows = [self._row(self._cards[it]) for it in found[first : first + PAGE_EPISODES]]
        return {"first": first, "matches": len(found), "size": PAGE_EPISODES, "rows": rows}

    def card(self, index: int) -> Json:
        self._catch_up()
        self._dataset.require_episode(index, len(self._cards))
        card = self._cards[index]
        return card.model_dump(mode="json") | self._row(card)

    def curves(self, index: int) -> Json:
        if not (step := ceil(self.card(index)["frames"] / MAX_POINTS)):
            raise DatasetError(f"{self._dataset.layout.episode_card(index)} is missing or damaged.")
        if not self._holds(table := self._dataset.layout.data(index)):
            raise DatasetError(f"{table} is missing, or links out of the dataset.")
        columns = self._dataset.columns(index, ["observation.state", "action"])
        state, action = (
            _plotted(columns[it][::step].T, 2) for it in ("observation.state", "action")
        )
        scores = self._scores and self._scores.of_episode(self._dataset, index)
        drawn = None
        if scores:
            first = scores["frame_index"][0]
            drawn = {
                name: _plotted(np.array(scores[name][::step]), 4) for name in ("value", "advantage")
            }
            drawn["first"] = first
            drawn["selected"] = [
                (first + a, first + b) for a, b in spans_where(np.array(scores["selected"]))
            ]
        return {"step": step, "state": state, "action": action, "scores": drawn}

    def video(self, index: int, camera: str) -> Path | None:
        path = self._dataset.layout.video(camera, index)
        is_known = camera in self._dataset.recorded_card.interface.cameras
        return path if is_known and self._holds(path) else None

    def label(self, index: int, values: Mapping[str, Any]) -> Json:
        self._dataset.label_many({index: values})
        return self.card(index)

    def undo(self) -> Edit:
        return self._dataset.undo()

    def _holds(self, path: Path) -> bool:
        return path.is_file() and path.resolve().is_relative_to(self._dataset.layout.root.resolve())

    def _catch_up(self) -> None:
        edits, known = self._dataset.history(), len(self._cards)
        edited = {it.episode for edit in edits[self._edits_seen :] for it in edit.changes}
        changed = [it for it in edited if it is not None and it < known]
        for index in (*changed, *range(known, len(self._dataset))):
            self._cards[index : index + 1] = [card := self._dataset.episode(index)]
            for name, fact in FILTERS.items():
                self._facts[name][index : index + 1] = [str(fact(card))]
        self._edits_seen = len(edits)

    def _row(self, card: EpisodeCard) -> Json:
        shown = {"episode_index", "frames", "kind", "outcome", "discarded", "evaluation", "quality"}
        return card.model_dump(mode="json", include=shown) | {"takeovers": card.takeovers}


def _text(card: EpisodeCard) -> str:
    subtasks = "\n".join(it.instruction for it in card.subtasks) if card.subtasks else ""
    return f"{card.instruction}\n{card.note or ''}\n{subtasks}".casefold()


def _plotted(values: Any, decimals: int) -> Any:
    """JSON has no NaN."""
    return np.ma.masked_invalid(values.astype(float).round(decimals)).tolist()


def _workspace_scores(dataset: Dataset) -> Scores | None:
    folder = dataset.layout.root.absolute().parent
    tables = folder.parent.glob(f"rounds/*/scores/{TABLE}") if folder.name == "datasets" else []
    newest = max(tables, key=lambda it: it.parents[1].name.zfill(9), default=None)
    return Scores(newest) if newest else None
