"""A synthetic dataset as large as the paper's: 100,000 episodes of 36 s, a tenth of them edited.

python -m benchmarks.scale TOP LEFT RIGHT [--episodes 100000] [--tables 10000]

Every episode has its own card, and the first `--tables` their own frame table. All other files are
hard links.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.copies import grow
from benchmarks.footage import (
    FPS,
    Studio,
    in_a_new_process,
    jpegs_of,
    parser_with_videos,
    peak_mb,
)
from evorl.episodes import subsets
from evorl.episodes.dataset import Dataset
from evorl.episodes.publish import publish_all
from evorl.episodes.reader import FrameReader
from evorl.spec.views import View
from evorl.web.catalogue import Catalogue

FRAMES, RECORDED = 36 * FPS, 4
SOURCES = ["hold", "policy", "human", "hold", "policy", "human", "hold", "policy"]


def varied(index: int) -> dict:
    """Every second episode has a policy, and two takeovers."""
    if index % 2 == 0:
        return {"round": index % 5}
    cuts = np.random.default_rng(index).choice(FRAMES - 1, 7, replace=False) + 1
    edges = [0, *sorted(cuts.tolist()), FRAMES]
    return {
        "round": index % 5,
        "has_policy": True,
        "kind": "intervention",
        "control": list(zip(SOURCES, edges, edges[1:], strict=False)),
        "checkpoint": f"checkpoint-{index % 5}",
    }


def command(*words) -> str:
    """Run this in a small process: a child's peak memory is at least its parent's."""
    start_s, line = time.monotonic(), [sys.executable, "-m", "evorl", "dataset", *map(str, words)]
    subprocess.run(line, check=True, capture_output=True)
    peak_kb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return f"{time.monotonic() - start_s:.2f} s, {peak_kb * 1024 / 1e6:.0f} MB"


def open_reader(root: Path) -> str:
    start_s = time.monotonic()
    reader = FrameReader([Dataset(root)], view=View.square(224))
    opened_s = time.monotonic()
    reader.images(reader.select(subsets.corrections).draw(np.random.default_rng(0), 32))
    return (
        f"{opened_s - start_s:.2f} s for {len(reader):,} frames; choosing the corrections and "
        f"reading 32, {time.monotonic() - opened_s:.2f} s; {peak_mb():.0f} MB"
    )


def review(root: Path) -> str:
    """What the review page asks of its server."""
    times_s, catalogue = [time.monotonic()], Catalogue(root)
    asks = {
        "opening": catalogue.describe,
        "a filter": lambda: catalogue.page({"kind": "intervention", "use": "training"}, 999),
        "a search": lambda: catalogue.page({"words": "screw"}, 0),
        "an episode": lambda: catalogue.curves(9),
        "a label": lambda: catalogue.label(9, {"quality": 2}),
    }
    for ask in asks.values():
        json.dumps(ask())
        times_s.append(time.monotonic())
    taken = ", ".join(f"{name} {it:.3f} s" for name, it in zip(asks, np.diff(times_s), strict=True))
    return f"{taken}; {peak_mb():.0f} MB"


def one_more(root: Path, jpegs: dict) -> str:
    """A take of one second, so that encoding hides no cost that grows with the dataset."""
    times_s = [time.monotonic()]
    studio = Studio(root, jpegs, f"more{time.monotonic_ns()}")
    times_s.append(time.monotonic())
    *ticks, ending = studio.take(FPS)
    for tick in ticks:
        studio.store(tick)
    times_s.append(time.monotonic())
    studio.store(ending)
    times_s.append(time.monotonic())
    publish_all(Dataset(root))
    resume_s, _, save_s, publish_s = np.diff([*times_s, time.monotonic()])
    return f"resumed in {resume_s:.3f} s, saved in {save_s:.3f} s, published in {publish_s:.2f} s"


def main() -> None:
    parser = parser_with_videos(__doc__)
    parser.add_argument("--episodes", type=int, default=100_000)
    parser.add_argument("--tables", type=int, default=10_000)
    arguments = parser.parse_args()
    jpegs = jpegs_of(arguments.videos)
    with tempfile.TemporaryDirectory() as folder:
        print(f"The first episode: {one_more(Path(folder, 'empty'), jpegs)}")
        studio = Studio(root := Path(folder, "dataset"), jpegs)
        for _ in range(RECORDED):
            studio.record(FRAMES)
        publish_all(dataset := Dataset(root))
        grow(dataset, arguments.episodes, varied, arguments.tables)
        edited = range(0, arguments.episodes, 10)
        dataset.label_many({it: {"quality": 4, "trim": (5, 900)} for it in edited})
        os.sync()
        print(f"info: {in_a_new_process(command, 'info', root)}")
        print(f"label: {in_a_new_process(command, 'label', root, '--episode', 7, '--discard')}")
        print(f"Opening the reader: {in_a_new_process(open_reader, root)}")
        print(f"Review: {in_a_new_process(review, root)}")
        print(f"One more episode: {one_more(root, jpegs)}")


if __name__ == "__main__":
    main()
