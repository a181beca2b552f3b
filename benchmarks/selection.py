"""Selection at the size of the paper's data: 100,000 episodes of 36 s, with made-up values.

python -m benchmarks.selection [--episodes 100000]

It times all that follows the value model, but for the pictures: reading each episode's values,
rewards, advantages, the joint ranking and writing the table. Then it reads the selection back.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.footage import peak_mb
from evorl.episodes.annotations import EpisodeCard
from evorl.episodes.scores import TABLE, Scores, ScoresCard
from evorl.episodes.snapshot import Snapshot
from evorl.training.settings import Resources
from evorl.training.team import Team
from evorl.training.value.rewards import Costs
from evorl.training.value.scoring import rank_and_write
from evorl.training.value.selection import Rule

FRAMES = 36 * 30


def card_of(index: int) -> EpisodeCard:
    """Every episode is ranked, which is the most work."""
    source, kind = (("human", "demonstration"), ("policy", "autonomous"))[index % 2]
    return EpisodeCard(
        take_id=str(index),
        instruction="Insert the screw",
        has_policy=source == "policy",
        outcome="success",
        episode_index=index,
        frames=FRAMES,
        kind=kind,
        end_reason="marked",
        checkpoint=None,
        control=[("hold", 0, 4), (source, 4, 500), ("hold", 500, 510), (source, 510, FRAMES)],
        idle_frames=10,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100_000)
    count, random = parser.parse_args().episodes, np.random.default_rng(0)
    cards, team = list(map(card_of, range(count))), Team(Resources())
    rule = Rule(
        method="evorl", costs=Costs(takeover=150), scale=1500, lookahead=50, top=0.1, keep=20
    )
    inputs = [Snapshot(dataset="day", episodes=count, edits=0, takes="")]
    made = ScoresCard(method="evorl", settings={}, value_model={}, inputs=inputs)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for index in range(count):
            wander = random.normal(0, 0.002, FRAMES).cumsum() + random.normal(0, 0.01, FRAMES)
            (np.arange(-FRAMES, 0) / 1500 + wander).astype(np.float32).tofile(folder / str(index))
        start_s = time.monotonic()
        episodes = [(0, it, np.fromfile(folder / it.take_id, np.float32)) for it in cards]
        rank_and_write(team, episodes, rule, made, folder)
        size_gb, written_s = (folder / TABLE).stat().st_size / 1e9, time.monotonic()
        print(
            f"{count * FRAMES:,} frames in {written_s - start_s:.1f} s, with a peak of "
            f"{peak_mb():.0f} MB. The table takes {size_gb:.2f} GB."
        )
        del episodes
        runs = sum(map(len, Scores(folder).runs["day"].values()))
        print(f"Read its {runs:,} selected runs in {time.monotonic() - written_s:.1f} s.")


if __name__ == "__main__":
    main()
