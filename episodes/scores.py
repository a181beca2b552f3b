"""A table of every frame's value and advantage, and of which are selected."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from evorl.episodes import subsets
from evorl.episodes.dataset import Dataset
from evorl.episodes.parquet import open_table
from evorl.episodes.snapshot import SCORED_LABELS, Snapshot, path_from
from evorl.episodes.spans import Span, common, merged
from evorl.spec.errors import DatasetError
from evorl.spec.record import Record, read_record

TABLE, CARD = "scores.parquet", "scores.json"
ROWS_PER_GROUP = 1 << 19
SCHEMA = pa.schema(
    {"dataset": pa.dictionary(pa.int32(), pa.string())}
    | dict.fromkeys(("episode_index", "frame_index"), pa.int32())
    | dict.fromkeys(("reward", "value", "advantage"), pa.float32())
    | dict.fromkeys(("selected_start", "selected"), pa.bool_())
)


class ScoresCard(Record):
    format_version: Literal[1] = 1
    method: str
    settings: dict[str, Any]  # for people to read
    value_model: dict[str, Any]
    inputs: list[Snapshot]


class EpisodeScores(NamedTuple):
    """The table's columns, for the frames that an episode's trim keeps."""

    dataset: int  # its place among the datasets
    episode_index: int
    frame_index: NDArray[np.int32]
    reward: NDArray[np.float32]
    value: NDArray[np.float32]
    advantage: NDArray[np.float32]
    selected_start: NDArray[np.bool_]
    selected: NDArray[np.bool_]


def write_scores(path: Path, datasets: list[str], episodes: Iterable[EpisodeScores]) -> None:
    """One group is encoded while the next is made."""
    options = {
        "use_dictionary": ["dataset", "episode_index", "reward"],
        "column_encoding": {"frame_index": "DELTA_BINARY_PACKED"},
        "write_statistics": ["dataset", "episode_index"],
        "compression": "none",
    }
    with pq.ParquetWriter(path, SCHEMA, **options) as file, ThreadPoolExecutor(1) as pool:
        writing = pool.submit(lambda: None)
        for group in _groups(episodes):
            places, indices, *columns = zip(*group, strict=True)
            rows = list(map(len, columns[0]))
            place, index = (np.repeat(np.array(it, np.int32), rows) for it in (places, indices))
            names = pa.DictionaryArray.from_arrays(place, datasets)
            table = pa.table([names, index, *map(np.concatenate, columns)], schema=SCHEMA)
            writing.result()
            writing = pool.submit(file.write_table, table)
        writing.result()


def _groups(episodes: Iterable[EpisodeScores]) -> Iterator[list[EpisodeScores]]:
    group, rows = [], 0
    for episode in episodes:
        group.append(episode)
        if (rows := rows + len(episode.reward)) >= ROWS_PER_GROUP:
            yield group
            group, rows = [], 0
    if group:
        yield group


class Scores:
    """From the table or its folder. A table that was made elsewhere has no card."""

    def __init__(self, path: Path) -> None:
        path = path.expanduser()
        self.path = path / TABLE if path.is_dir() else path
        if not self.path.is_file():
            raise DatasetError(f"There is no {self.path}. `evorl select` makes one.")
        beside = self.path.with_suffix(".json")
        self.card = read_record(ScoresCard, beside, DatasetError) if beside.exists() else None

    def scored_episodes(self, dataset: Dataset) -> int:
        """How many the dataset had then. Refuses scores that a relabel has made stale."""
        name = self._name_of(dataset)
        for snapshot in self.card.inputs if self.card else []:
            if snapshot.dataset == name:
                if changes := snapshot.changes_in(dataset, SCORED_LABELS):
                    raise DatasetError(
                        f"{self.path} is stale: {changes}. Run `evorl select` again."
                    )
                return snapshot.episodes
        return len(dataset) if name else 0

    def selected(self, dataset: Dataset) -> subsets.Subset:
        if not self.scored_episodes(dataset):
            raise DatasetError(
                f"{self.path} must name {dataset.layout.root} once, and names "
                f"{', '.join(self._names)}."
            )
        runs = self.runs[self._name_of(dataset) or ""]
        return lambda card: common(
            merged(runs.get(card.episode_index, [])), subsets.everything(card)
        )

    def of_episode(self, dataset: Dataset, episode: int) -> dict[str, list[Any]] | None:
        """Its rows, however stale, by column."""
        wanted = [("episode_index", "=", episode), ("dataset", "=", self._name_of(dataset) or "")]
        with open_table(self.path, SCHEMA.names):
            table = pq.read_table(self.path, columns=SCHEMA.names[2:], filters=wanted)
        return dict(table.to_pydict()) if len(table) else None

    @property
    def _names(self) -> list[str]:
        return [it.dataset for it in self.card.inputs] if self.card else list(self.runs)

    def _name_of(self, dataset: Dataset) -> str | None:
        """By its episodes, or else by its path, or its folder's name."""
        for snapshot in self.card.inputs if self.card else []:
            if snapshot.episodes and snapshot.is_of(dataset):
                return snapshot.dataset
        if (path := path_from(self.path.parent, dataset)) in self._names:
            return path
        alike = [it for it in self._names if Path(it).name == Path(path).name]
        return alike[0] if len(alike) == 1 else None

    @cached_property
    def runs(self) -> dict[str, dict[int, list[Span]]]:
        """The selected frames, by dataset and episode."""
        found: dict[str, dict[int, list[Span]]] = defaultdict(lambda: defaultdict(list))
        for batch in self._batches(["dataset", "episode_index", "frame_index", "selected"]):
            for name in pc.unique(batch["dataset"]).to_pylist():
                runs = found[name]
                is_ours = pc.is_in(batch["dataset"], pa.array([name]))
                rows = batch.filter(pc.and_(is_ours, batch["selected"].cast(pa.bool_())))
                episode, frame = (rows[it].to_numpy() for it in ("episode_index", "frame_index"))
                is_first = (np.diff(frame, prepend=-2) != 1) | (np.diff(episode, prepend=-1) != 0)
                edges = episode[is_first], frame[is_first], frame[np.roll(is_first, -1)] + 1
                for index, start, end in zip(*(it.tolist() for it in edges), strict=True):
                    runs[index].append((start, end))
        return found

    def _batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        with open_table(self.path, names) as file:
            for group in range(file.num_row_groups):
                yield from file.read_row_group(group, names).to_batches()
