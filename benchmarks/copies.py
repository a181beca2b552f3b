"""Growing a dataset to any size, from the few episodes that it has."""

import json
from collections.abc import Callable
from contextlib import closing
from functools import partial
from math import inf

from evorl.episodes.columns import TableWriter, features
from evorl.episodes.dataset import Dataset
from evorl.episodes.totals import mend_indexes


def grow(dataset: Dataset, episodes: int, changes: Callable[[int], dict], tables=inf) -> None:
    """Each new episode has its own card, with `changes`, and the first `tables` their own frame
    table. All other files are hard links. `tables` must be a multiple of the episodes there are.
    """
    layout, originals, schema = dataset.layout, dataset.episodes(), features(dataset.card)
    columns = [dataset.columns(card.episode_index) for card in originals]
    linked = [partial(layout.video, it) for it in dataset.card.interface.cameras]
    linked.append(layout.episode_row)
    frames, fps = dataset.totals().total_frames, dataset.card.interface.fps
    for index in range(len(originals), episodes):
        card = originals[original := index % len(originals)]
        for path in (*linked, layout.data, layout.episode_card):
            path(index).parent.mkdir(exist_ok=True)
        for path in linked:
            path(index).hardlink_to(path(original))
        if index < tables:
            with closing(TableWriter(layout.data(index), schema, fps, (index, frames, 0))) as table:
                table.add(columns[original])
        else:
            layout.data(index).hardlink_to(layout.data(index % tables))
        own = {"episode_index": index, "take_id": f"{card.take_id}-{index}"} | changes(index)
        layout.episode_card(index).write_text(json.dumps(card.model_dump() | own, indent=2))
        frames += card.frames
    totals = {"total_episodes": episodes, "total_frames": frames}
    layout.info.write_text(json.dumps(json.loads(layout.info.read_bytes()) | totals))
    stats = json.loads(layout.stats.read_bytes())
    layout.stats.write_text(json.dumps({it: stats[it] | {"count": [frames]} for it in stats}))
    mend_indexes(dataset)
