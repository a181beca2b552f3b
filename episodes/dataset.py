"""A dataset's published episodes, and their labels.

Labels need no Arrow, so it is loaded only when a table is read.
"""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any, cast

from pydantic import BaseModel, ConfigDict, RootModel, ValidationError

from evorl.episodes.annotations import FORMAT_VERSION, DatasetCard, EpisodeCard
from evorl.episodes.edits import Change, Edit, EditLog, Values, edited, plan_change
from evorl.episodes.layout import EPISODES_PER_CHUNK, Layout, datasets_in
from evorl.episodes.video import read_video
from evorl.spec.arrays import Columns, Image
from evorl.spec.errors import DatasetError
from evorl.spec.record import Model, read_record


class Totals(BaseModel):
    """The part of info.json that says how much has been published."""

    total_episodes: int = 0
    total_frames: int = 0


class ChunkIndex(RootModel[list[EpisodeCard]]):
    """A full chunk's cards in one file. Cards never change, so it cannot go stale."""

    model_config = ConfigDict(defer_build=True)


class _Version(BaseModel):
    format_version: int


class Dataset:
    def __init__(self, root: str | PathLike[str]) -> None:
        self.layout = layout = Layout(root := Path(root).expanduser())
        if not layout.card.is_file():
            raise DatasetError(f"{root} is not an evorl dataset: {_what_else(layout)}")
        if (version := _read(_Version, layout.card).format_version) > FORMAT_VERSION:
            raise DatasetError(f"{root} has format version {version}; upgrade evorl to open it")
        self.recorded_card = _read(DatasetCard, layout.card)
        self._log = EditLog(layout.edits)
        self._take_ids: list[str] = []

    def __len__(self) -> int:
        return self.count_whole(self.totals().total_episodes)

    @property
    def card(self) -> DatasetCard:
        return edited(self.recorded_card, self._log.newest().get(None))

    def totals(self) -> Totals:
        layout = self.layout
        if not (layout.info.exists() or layout.episode_card(1).exists()):
            return Totals()
        try:
            return _read(Totals, layout.info)
        except DatasetError as error:
            raise DatasetError(
                f"{str(error).rstrip('.')}. `evorl dataset publish` makes it again."
            ) from None

    def count_whole(self, count: int) -> int:
        """A copy made while recording may lack its last episodes' files. Those do not count."""
        while count and self.missing_files(count - 1) and not self._is_given_up(count - 1):
            count -= 1
        return count

    def missing_files(self, episode: int) -> list[Path]:
        layout = self.layout
        videos = [layout.video(camera, episode) for camera in self.recorded_card.interface.cameras]
        paths = layout.episode_card(episode), layout.data(episode), *videos
        return [path for path in paths if not path.exists()]

    def recorded(self, episode: int) -> EpisodeCard:
        """Without its edits."""
        return _read(EpisodeCard, self.layout.episode_card(episode))

    def episode(self, index: int) -> EpisodeCard:
        """One whose card is lost counts as discarded, and has no frames."""
        return _with_edits(self._recorded_or_lost(index), self._log.newest())

    def episodes(self) -> list[EpisodeCard]:
        """All of them, the discarded included."""
        count, cards = len(self), []
        with _collector_paused():
            for first in range(0, count, EPISODES_PER_CHUNK):
                cards += self._chunk(range(first, min(first + EPISODES_PER_CHUNK, count)))
            edits = self._log.newest()
            return [_with_edits(card, edits) for card in cards]

    def take_ids(self, count: int) -> list[str]:
        """Of the first episodes. No edit changes them, so they are read once."""
        if len(self._take_ids) < (count := min(count, len(self))):
            self._take_ids = [card.take_id for card in self.episodes()]
        return self._take_ids[:count]

    def columns(self, episode: int, names: Sequence[str] | None = None) -> Columns:
        from evorl.episodes.parquet import read_table, to_numpy

        table = read_table(self.layout.data(episode), names)
        return {name: to_numpy(table[name]) for name in table.column_names}

    def images(self, episode: int, camera: str) -> Iterator[Image]:
        return read_video(self.layout.video(camera, episode))

    def views(self, card: EpisodeCard, cameras: Sequence[str]) -> Iterator[list[Image]]:
        """Each frame's images in turn, with every video decoded once."""
        videos = [self.images(card.episode_index, camera) for camera in cameras]
        for frame in range(card.frames + 1):
            images = [next(video, None) for video in videos]
            for camera, image in zip(cameras, images, strict=True):
                if (image is None) != (frame == card.frames):
                    path = self.layout.video(camera, card.episode_index)
                    raise DatasetError(f"{path} does not have {card.frames} frames")
            if frame < card.frames:
                yield cast(list[Image], images)

    def tasks(self) -> list[str]:
        from evorl.episodes.parquet import read_table

        path = self.layout.tasks
        return read_table(path)["task"].to_pylist() if path.exists() else []

    def label(self, episode: int | None, **values: Any) -> Edit | None:
        """Set labels of an episode or, given None, of the dataset. None if nothing changed."""
        return self.label_many({episode: values})

    def label_many(self, values: Mapping[int | None, Mapping[str, Any]]) -> Edit | None:
        """As one edit. If any value is refused, nothing changes."""
        with self._log.exclusively():
            changes = self._plan(values)
            return self._log.append(changes) if changes else None

    def history(self) -> list[Edit]:
        return self._log.edits()

    def undo(self) -> Edit:
        """Reverse the newest edit that still stands, by adding one."""
        with self._log.exclusively():
            edits = dict(enumerate(self._log.edits(), 1))
            undone = {edit.undoes for edit in edits.values()}
            standing = [n for n, edit in edits.items() if n not in undone and not edit.undoes]
            if not standing:
                raise DatasetError(f"{self.layout.root} has no edit left to undo.")
            changes = self._plan({it.episode: it.old for it in edits[standing[-1]].changes})
            return self._log.append(changes, undoes=standing[-1])

    def require_episode(self, index: int, count: int) -> None:
        if not 0 <= index < count:
            have = f"its episodes are 0 to {count - 1}" if count else "it has none yet"
            raise DatasetError(f"{self.layout.root} has no episode {index}; {have}.")

    def _plan(self, values: Mapping[int | None, Mapping[str, Any]]) -> list[Change]:
        count, changes = self.totals().total_episodes, []
        everything = self.episodes() if len(values) > EPISODES_PER_CHUNK else []
        with _collector_paused():
            for index, labels in values.items():
                if index is None:
                    changes.append(plan_change(self.card, labels))
                else:
                    self.require_episode(index, count)
                    card = everything[index] if index < len(everything) else self.episode(index)
                    plan = self._plan_for_lost if card.is_lost else plan_change
                    changes.append(plan(card, labels))
        return [change for change in changes if change.new]

    def _plan_for_lost(self, card: EpisodeCard, labels: Mapping[str, Any]) -> Change:
        """It can be given up for good. Its other labels are unknown, so no undo could return."""
        is_given_up = self._is_given_up(index := card.episode_index)
        change = plan_change(card.model_copy(update={"discarded": is_given_up}), labels)
        if change.new.keys() - {"discarded"}:
            path = self.layout.episode_card(index)
            raise DatasetError(f"Episode {index} takes no labels: {path} is missing or damaged.")
        return change

    def _is_given_up(self, episode: int) -> bool:
        return bool(self._log.newest().get(episode, {}).get("discarded"))

    def _recorded_or_lost(self, episode: int) -> EpisodeCard:
        try:
            return self.recorded(episode)
        except DatasetError as error:
            if not isinstance(error.__cause__, FileNotFoundError | ValidationError):
                raise  # it may be whole, behind a permission or a failing network
        self.require_episode(episode, self.totals().total_episodes)
        return EpisodeCard.lost(episode)

    def _chunk(self, episodes: range) -> list[EpisodeCard]:
        with suppress(DatasetError):  # it is only a shortcut
            cards = _read(ChunkIndex, self.layout.index(episodes[0])).root
            if len(cards) >= len(episodes):
                return cards[: len(episodes)]
        return list(map(self._recorded_or_lost, episodes))


def _with_edits(card: EpisodeCard, edits: Mapping[int | None, Values]) -> EpisodeCard:
    return card if card.is_lost else edited(card, edits.get(card.episode_index))


def _what_else(layout: Layout) -> str:
    if not layout.root.is_dir():
        return "there is no such folder"
    if datasets := datasets_in(layout.root):
        return f"it is a workspace. Name one of {', '.join(map(str, datasets))}"
    hint = "; `evorl dataset import` makes one from it" if layout.info.exists() else ""
    return f"it has no meta/rwrl/dataset.json{hint}"


def _read(model: type[Model], path: Path) -> Model:
    return read_record(model, path, DatasetError)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """It would walk every card again and again, and find no garbage."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
