"""Which frames are worth decoding ahead of training."""

import shutil
from collections.abc import Iterable

import numpy as np

from evorl.episodes.reader import FrameReader, Selection
from evorl.spec.files import make_folder, writing
from evorl.training.team import Team

# Caching a frame costs about as much as reading it at random, and later rounds gain again.
MIN_DRAWS_PER_FRAME = 0.3
MAX_SHARE_OF_FREE_DISK = 0.5


def cache_frames(team: Team, reader: FrameReader, draws: Iterable[tuple[Selection, float]]) -> None:
    """Given how many samples each selection will give. One process fills each machine's cache."""
    folder, edges = team.resources.cache.expanduser() / "frames", reader.first_indices
    if team.local_rank == 0:
        expected = np.zeros(len(reader.episodes))
        for selection, count in draws:
            places = edges.searchsorted(selection.starts, side="right") - 1
            np.add.at(
                expected, places, (selection.ends - selection.starts) * count / len(selection)
            )
        worthy = np.flatnonzero(expected >= MIN_DRAWS_PER_FRAME * np.diff(edges))
        with writing(folder):
            make_folder(folder)
            room_bytes = shutil.disk_usage(folder).free + sum(
                it.stat().st_size for it in folder.glob("*.frames")
            )
        max_bytes = min(team.resources.cache_gb * 1e9, MAX_SHARE_OF_FREE_DISK * room_bytes)
        filling = reader.cache_images(
            folder, Selection(edges[worthy], edges[worthy + 1]), max_bytes
        )
        list(team.track(filling, "Decoding", len(worthy)))
    team.wait()
    reader.use_cache(folder)
