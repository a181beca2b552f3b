"""SIGKILL the recorder and its encoder at random moments, and check the promise after each.

python -m benchmarks.kills TOP LEFT RIGHT [--kills 200]

Each run resumes the dataset that the last one left, and a new dataset is begun every few kills.
"""

import mmap
import os
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from itertools import count
from pathlib import Path

import numpy as np

from benchmarks.footage import FPS, Studio, jpegs_of, parser_with_videos
from evorl.episodes.check import check_dataset
from evorl.episodes.dataset import Dataset
from evorl.episodes.layout import Layout
from evorl.episodes.publish import publish_all
from tests.episodes.takes import stock_reader

TAKE_FRAMES, KILLS_PER_DATASET, MOST_RUN_S = 12, 5, 1.2


def record(root: Path, jpegs: dict, name: str, told: np.ndarray) -> None:
    """`told` holds how many takes were reported saved, and how many ticks were handed over."""

    def on_saved(ending) -> None:
        told[0] = ending.take + 1

    studio = Studio(root, jpegs, name, on_saved)
    for _ in count():
        for tick in studio.take(TAKE_FRAMES):
            told[1] += tick.take is not None
            studio.store(tick)
            time.sleep(1 / FPS / 2)  # at twice the rate, so that the encoder is seldom idle


def encode(root: Path) -> None:
    while True:
        if Layout(root).card.exists():
            publish_all(Dataset(root))
        time.sleep(0.01)


def forked(function, *arguments) -> int:
    if process_id := os.fork():
        return process_id
    try:
        sys.stdout = None
        function(*arguments)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def open_with_lerobot(root: Path) -> None:
    if Layout(root).info.exists():
        theirs, last = stock_reader(root), -1
        for card in Dataset(root).episodes():
            last += card.frames
            assert theirs[last]["episode_index"] == card.episode_index


def check_promise(root: Path, runs: dict[str, np.ndarray]) -> int:
    """Recovers a copy, so that the next run meets the wreck itself. Gives the most frames lost."""
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(root, Path(folder, "copy"))
        publish_all(dataset := Dataset(copy))
        cards, most_lost = {card.take_id: card for card in dataset.episodes()}, 0
        assert len(cards) == len(dataset)
        for name, (saved, ticks) in runs.items():
            for take in range(saved):
                card = cards[f"{name}-{take:06d}"]
                assert (card.outcome, card.frames) == ("success", TAKE_FRAMES)
            kept = sum(card.frames for card in cards.values() if card.take_id.startswith(name))
            most_lost = max(most_lost, ticks - kept)
        assert not [it for flaws in check_dataset(dataset) for it in flaws if it.is_damage]
        open_with_lerobot(copy)
    return most_lost


def main() -> None:
    parser = parser_with_videos(__doc__)
    parser.add_argument("--kills", type=int, default=200)
    arguments = parser.parse_args()
    jpegs, moments, seen = jpegs_of(arguments.videos), random.Random(0), Counter()
    most_lost = 0
    for first in range(0, arguments.kills, KILLS_PER_DATASET):
        with tempfile.TemporaryDirectory() as folder:
            root, runs = Path(folder), {}
            for kill in range(first, min(first + KILLS_PER_DATASET, arguments.kills)):
                name = f"run{kill:05d}"
                runs[name] = told = np.frombuffer(mmap.mmap(-1, 16), np.int64)
                processes = [forked(record, root, jpegs, name, told), forked(encode, root)]
                for process_id in moments.sample(processes, 2):
                    time.sleep(moments.uniform(0, MOST_RUN_S / 2))
                    os.kill(process_id, signal.SIGKILL)
                    assert os.waitpid(process_id, 0)[1] == signal.SIGKILL
                seen["takes saved"] += told[0]
                seen["kills while publishing"] += any(Layout(root).staging.glob("*"))
                open_with_lerobot(root)
                if Layout(root).card.exists():
                    most_lost = max(most_lost, check_promise(root, runs))
    assert most_lost <= FPS
    print(f"The promise held after {arguments.kills} kills of each process.")
    print(", ".join(f"{name}: {number}" for name, number in seen.items()))
    print(f"Most frames lost from an open take: {most_lost}")


if __name__ == "__main__":
    main()
