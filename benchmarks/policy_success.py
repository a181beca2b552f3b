"""How often a checkpoint inserts the screw on unseen scenes: alone, blind, and with takeovers.

python benchmarks/policy_success.py [CHECKPOINT] [--trials 50] [--seed 0]
"""

import argparse
import tempfile
import threading
from contextlib import closing
from pathlib import Path

import numpy as np

from evorl.cli.checkpoint import checkpoint_source
from evorl.cli.collect import DEMO_CHECKPOINT, DEMO_RIG, DEMO_TASK
from evorl.episodes.annotations import EpisodeCard
from evorl.evaluation.metrics import Ratio
from evorl.policy_server.client import Link, PolicyClient
from evorl.policy_server.server import PolicyServer
from evorl.robot_runtime.collection import Collection
from evorl.robot_runtime.lockstep import run_lockstep
from evorl.robot_runtime.recorder import Recorder
from evorl.spec.control import Outcome
from evorl.spec.images import encode_jpeg
from evorl.spec.rig_file import load_rig

BLANK = encode_jpeg(np.zeros((240, 320, 3), np.uint8))
CONDITIONS = ("alone", "blank", "takeovers")


def run_trials(endpoint: str, condition: str, trials: int, seed: int) -> list[EpisodeCard]:
    rig = load_rig(DEMO_RIG)
    with tempfile.TemporaryDirectory() as folder, closing(Link(endpoint)) as link:
        client = PolicyClient(link, rig.interface, DEMO_TASK, timeout_s=60)

        def blind(request, _jpeg_at):
            return client(request, lambda *_: BLANK)

        collection = Collection(
            rig, Path(folder), DEMO_TASK, endpoint, episodes=trials, seed=seed, lockstep=True
        )
        run = collection.run
        policy = blind if condition == "blank" else client
        run_lockstep(run, Recorder(run), policy, corrects=condition == "takeovers")
        collection.finish()
        return collection.dataset.episodes()


def describe(condition: str, episodes: list[EpisodeCard]) -> str:
    wins = sum(episode.outcome is Outcome.SUCCESS for episode in episodes)
    rate = Ratio([(it.outcome is Outcome.SUCCESS, 1) for it in episodes], (1, 1)).estimate()
    helped = sum(episode.takeovers > 0 for episode in episodes)
    return (
        f"{condition:10} {wins}/{len(episodes)} successes (95% interval {rate.low:.0%} to "
        f"{rate.high:.0%}), "
        f"{helped} with a takeover"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", nargs="?", default=DEMO_CHECKPOINT)
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=CONDITIONS)
    arguments = parser.parse_args()
    # EGL crashes a process that loads Triton after it, as torch may do at any time.
    import torch._dynamo

    torch.set_num_threads(1)
    server = PolicyServer("tcp://127.0.0.1:*", checkpoint_source(arguments.checkpoint))
    stop = threading.Event()
    threading.Thread(target=server.serve, args=[stop.is_set]).start()
    try:
        for condition in arguments.conditions:
            episodes = run_trials(server.endpoint, condition, arguments.trials, arguments.seed)
            print(describe(condition, episodes), flush=True)
    finally:
        stop.set()


if __name__ == "__main__":
    main()
