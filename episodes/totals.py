"""The files that sum up all episodes. Each can be made again from the episodes' own."""

import json
from collections import defaultdict
from contextlib import suppress

from evorl.episodes import lerobot_meta
from evorl.episodes.columns import features
from evorl.episodes.dataset import ChunkIndex, Dataset, Totals
from evorl.episodes.layout import EPISODES_PER_CHUNK
from evorl.episodes.parquet import read_table
from evorl.episodes.statistics import Json, merge_statistics
from evorl.spec.errors import DatasetError


def update_totals(dataset: Dataset) -> None:
    """Count in each further episode whose files are all there. info.json goes last."""
    layout, card, old = dataset.layout, dataset.recorded_card, Totals()
    with suppress(DatasetError):
        old = dataset.totals()
    count, frames = old.total_episodes, old.total_frames
    while layout.episode_row(count).exists() and not dataset.missing_files(count):
        count, frames = count + 1, frames + dataset.recorded(count).frames
    require_nothing_missing(dataset, count)
    _update_statistics(dataset, old, Totals(total_episodes=count, total_frames=frames))
    if count != old.total_episodes:
        info = lerobot_meta.info(card, features(card), count, frames, len(dataset.tasks()))
        layout.write(layout.info, json.dumps(info, indent=2).encode())
        if count % EPISODES_PER_CHUNK == 0:
            mend_indexes(dataset)


def require_nothing_missing(dataset: Dataset, count: int) -> None:
    """Or a new episode could take the number of one whose files are still on their way."""
    layout, missing = dataset.layout, []
    if (whole := dataset.count_whole(count)) < count:
        missing = dataset.missing_files(whole)
    elif layout.episode_card(count + 1).exists():
        missing = [*dataset.missing_files(count), layout.episode_row(count)]
    if missing and not missing[0].exists():
        raise DatasetError(
            f"{missing[0]} is missing, as in a copy that is not finished. Finish the copy "
            f"or, if the file is lost, discard episode {whole}."
        )


def mend_indexes(dataset: Dataset) -> None:
    """Write those that are due, that a crash has left out, or that a person has deleted."""
    for first in range(0, len(dataset) - EPISODES_PER_CHUNK + 1, EPISODES_PER_CHUNK):
        if not (path := dataset.layout.index(first)).exists():
            try:
                cards = [dataset.recorded(first + it) for it in range(EPISODES_PER_CHUNK)]
            except DatasetError:
                continue  # the lost card may yet come back
            dataset.layout.write(path, ChunkIndex(cards).model_dump_json().encode())


def _update_statistics(dataset: Dataset, old: Totals, new: Totals) -> None:
    layout = dataset.layout
    try:
        stats = json.loads(layout.stats.read_bytes())
        (counted,) = stats["action"]["count"]
    except (OSError, ValueError, KeyError):
        stats, counted = {}, 0
    if counted == new.total_frames:
        return
    first, stats = (old.total_episodes, stats) if counted == old.total_frames else (0, {})
    for episode in range(first, new.total_episodes):
        more = _statistics_in(read_table(layout.episode_row(episode)).to_pylist()[0])
        stats = {name: merge_statistics(it, more[name]) for name, it in stats.items()} or more
    layout.write(layout.stats, json.dumps(stats).encode())


def _statistics_in(row: Json) -> Json:
    stats: Json = defaultdict(dict)
    for column, value in row.items():
        if column.startswith("stats/"):
            name, figure = column.removeprefix("stats/").rsplit("/", 1)
            stats[name][figure] = value
    return stats
