"""Episodes from a script such as `PPHH.P`: policy, human and hold frames.

The first joint's action is the frame's number, and the second's the episode's. The pictures grow
brighter as the end comes near.
"""

import shlex
from contextlib import closing

import numpy as np
from typer.testing import CliRunner

from evorl.cli.app import app
from evorl.episodes.annotations import EpisodeCard, Provenance
from evorl.episodes.claim import claim_dataset
from evorl.episodes.columns import features
from evorl.episodes.dataset import Dataset
from evorl.episodes.scores import Scores
from evorl.episodes.snapshot import FrozenDataset
from evorl.episodes.spans import runs_of
from evorl.episodes.video import VideoWriter
from evorl.episodes.writer import NewEpisode, adding_to
from evorl.spec.images import encode_jpeg
from evorl.spec.source import CheckpointSource
from evorl.training.settings import Resources, TrainSettings
from evorl.training.team import Team
from evorl.training.tuning.run import Tuning, open_start
from tests.rigs import TASK, card_for, sim_rig
from tests.robot_runtime.bench import HOME

SOURCES = {"P": "policy", "H": "human", ".": "hold"}
CARD = card_for(sim_rig((64, 48)))
ALL = slice(None)
DAY = [
    ("H" * 30, "success"),
    ("H" * 12 + "..." + "H" * 25, "success"),
    ("H" * 20, "failure"),
    ("." + "P" * 24, "success"),
    ("P" * 20, "timeout"),
    ("P" * 10 + "HHH" + "." + "P" * 9 + "." + "H" * 6, "success"),
    ("P" * 10 + "H" * 10, "failure"),
    ("P" * 10 + "H" * 10, None),
    ("H" * 44, "success"),
    ("P" * 36, "success"),
]


def evorl(command, *paths):
    """In this process. It gives what was printed, and raises a user's error."""
    result = CliRunner().invoke(app, shlex.split(command.format(*paths)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def tuning(made, method, scores=None, root=None, start=None, **settings):
    source = CheckpointSource(location=str(start or made / "first"))
    settings, datasets = (
        TrainSettings(method=method, start=source, **settings),
        [FrozenDataset(root or made / "day")],
    )
    return Tuning(
        Team(Resources()),
        open_start(settings, datasets),
        datasets,
        settings,
        scores and Scores(scores),
    )


def course_of(tuning):
    return tuning.learner.course(Team(Resources()), tuning.sampler)


def gradients_of(model):
    return {name: it.grad for name, it in model.named_parameters() if it.grad is not None}


def card_of(script, **labels):
    kind = (
        "demonstration" if "P" not in script else "intervention" if "H" in script else "autonomous"
    )
    facts = {"take_id": script, "instruction": TASK, "has_policy": "P" in script, "idle_frames": 0}
    return EpisodeCard(
        **facts | {"episode_index": 0, "outcome": "success"} | labels,
        frames=len(script),
        kind=kind,
        end_reason="marked",
        checkpoint=None,
        control=runs_of(np.array([SOURCES[it] for it in script])),
    )


def add(root, script, outcome="success", *, checkpoint=None, nudge=0, **provenance):
    """`nudge` is added to the actions."""
    claim_dataset(root, CARD).close()
    dataset, frames = Dataset(root), np.arange(len(script))
    take = {"take_id": f"{root.name}-{len(dataset)}", "instruction": TASK} | provenance
    with adding_to(dataset):
        episode = NewEpisode(dataset, Provenance(**take, has_policy="P" in script))
        columns = {
            name: np.zeros((len(script), len(it.names)) if it.names else len(script))
            for name, it in features(CARD).items()
        }
        states = np.tile(HOME, (len(script), 1))
        states[:, 0], states[:, 1] = frames, episode.index
        columns |= {"observation.state": states, "action": states + nudge}
        episode.add_rows(columns | {"control_source": np.array([SOURCES[it] for it in script])})
        for camera, size_px in CARD.image_sizes_px.items():
            with closing(VideoWriter(episode.video_path(camera), size_px, 30)) as video:
                for left in frames[::-1]:
                    image = np.full((48, 64, 3), 120, np.uint8)
                    image[:, :32] = max(0, 250 - 5 * left)
                    video.write(encode_jpeg(image))
        episode.commit(outcome=outcome, end_reason="marked", checkpoint=checkpoint)
    return dataset


def a_day(root):
    """The last three would all be used, were they not evaluations or discarded."""
    for script, outcome in DAY:
        add(root, script, outcome)
    add(root, "P" * 10 + "H" * 10, evaluation=True)
    add(root, "P" * 20, evaluation=True)
    add(root, "H" * 20).label(12, discarded=True)
