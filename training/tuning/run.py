"""`evorl train`: any method's mixture, for any policy."""

import hashlib
from collections.abc import Sequence
from math import ceil
from pathlib import Path

from evorl.episodes.reader import FrameReader
from evorl.episodes.scores import Scores
from evorl.episodes.snapshot import FrozenDataset
from evorl.policy.loading import Stored
from evorl.spec.errors import DatasetError, EvorlError
from evorl.training.caching import cache_frames
from evorl.training.fitting import fit
from evorl.training.job import Job
from evorl.training.settings import Schedule, TrainSettings
from evorl.training.team import Team
from evorl.training.tuning.learner import Learner
from evorl.training.tuning.mixture import REMEDIES, Mixture
from evorl.training.tuning.others import LeRobotLearner
from evorl.training.tuning.pi05 import Pi05Learner
from evorl.training.tuning.samples import Sampler
from evorl.training.tuning.statistics import Coverage

# The least steps, batch size and learning rate, by whether it is small and new to the task.
RECIPES = {
    (True, True): (3000, 32, 2e-3),
    (True, False): (750, 32, 5e-4),
    (False, True): (1, 32, 2.5e-5),
    (False, False): (1, 64, 2.5e-6),
}
EPOCHS = 2.5
LORA_RATE_FACTOR = 10  # its changes start from nothing
WARM_UP_SHARE, FINAL_SHARE, SMALL_FINAL_SHARE = 0.03, 0.1, 0.0


def open_start(settings: TrainSettings, datasets: Sequence[FrozenDataset]) -> Stored | None:
    """A LeRobot checkpoint is taken to be of the rig that recorded the data."""
    rig = {"rig": datasets[0].card.interface}
    return Stored(settings.start.model_copy(update=rig)) if settings.start else None


def new_learner(
    stored: Stored | None, datasets: Sequence[FrozenDataset], settings: TrainSettings
) -> Learner:
    recorded = datasets[0].card.interface
    if not stored and settings.method != "sft":
        raise EvorlError(f"--method {settings.method} improves a policy. Name it with --from.")
    if stored and stored.lerobot and stored.lerobot.settings.type != "pi05":
        made: Learner = LeRobotLearner(stored.lerobot, recorded, settings)
    else:
        made = Pi05Learner(stored, recorded, settings)
    if settings.preset and made.is_small != (settings.preset == "small"):
        raise EvorlError(f"The checkpoint sets the model's size, and it is not {settings.preset}.")
    made.is_advantage_conditioned |= settings.method == "recap"
    return made


class Tuning:
    """Everything is checked, and said, before any weight is read."""

    def __init__(
        self,
        team: Team,
        stored: Stored | None,
        datasets: Sequence[FrozenDataset],
        settings: TrainSettings,
        scores: Scores | None,
    ) -> None:
        self.learner = learner = new_learner(stored, datasets, settings)
        reader = FrameReader(datasets, learner.interface, view=learner.view)
        mixture = Mixture(reader, settings.method, scores, settings.share)
        schedule = _schedule(learner, mixture, settings)
        team.say(mixture.describe(schedule.steps * schedule.batch_size))
        mixture.require_no_empty_source()
        if learner.is_new and not len(mixture.demonstrations):
            raise DatasetError(
                f"The statistics come from demonstrations, and {REMEDIES['demonstrations']}."
            )
        places = {it for source in mixture.sources for it in reader.episodes_in(source.starts)}
        tasks = list(dict.fromkeys(reader.episodes[it][1].instruction for it in sorted(places)))
        norm = learner.adapt(mixture, tasks)
        if settings.relative not in (None, any(norm.relative)):
            raise EvorlError("The checkpoint's statistics fix whether its actions are relative.")
        frames = [(source.starts, source.runs) for source in mixture.sources]
        self.coverage = Coverage(reader, frames, learner.chunk_steps, norm)
        outside = zip(mixture.sources, self.coverage.by_source(), strict=True)
        team.say(
            "The statistics are "
            f"{'new, from the demonstrations' if learner.is_new else 'inherited'}. "
            "Outside their range: "
            f"{', '.join(f'{it:.1%} of {source.name}' for source, it in outside)}."
        )
        team.say(
            f"{schedule.steps:,} steps of {schedule.batch_size} samples, "
            f"at a learning rate of up to {schedule.learning_rate:g}."
        )
        self.sampler = Sampler(
            mixture,
            schedule,
            learner.chunk_steps,
            learner.max_delay_steps,
            not learner.is_small if settings.augment is None else settings.augment,
            learner.is_advantage_conditioned,
        )


def fine_tune(
    team: Team,
    datasets: Sequence[FrozenDataset],
    output: Path,
    settings: TrainSettings,
    scores: Scores | None = None,
    *,
    restart: bool = False,
) -> None:
    stored, job = open_start(settings, datasets), Job(team, output)
    parent = team.from_main(stored.id) if stored else None
    made_by = scores.card.model_dump_json() if scores and scores.card else ""
    chosen = settings.model_dump(mode="json", exclude={"start"})
    chosen["scores"] = scores and hashlib.sha256(made_by.encode()).hexdigest()[:8]
    with job.running(chosen | {"parent": parent}, datasets, restart=restart):
        tuning = Tuning(team, stored, datasets, settings, scores)
        mixture, schedule = tuning.sampler.mixture, tuning.sampler.schedule
        course = tuning.learner.course(team, tuning.sampler)
        samples = schedule.steps * schedule.batch_size
        cache_frames(
            team, mixture.reader, [(it.starts, it.share * samples) for it in mixture.sources]
        )
        weights = {name.removeprefix("model."): it for name, it in fit(job, course).items()}
        training = chosen | schedule.model_dump()
        training |= {
            "augment": tuning.sampler.augments,
            "sources": {
                it.name: {"share": it.share, "frames": len(it.starts)} for it in mixture.sources
            },
            "inputs": [it.snapshot(output).model_dump() for it in datasets],
        }
        if team.is_main:
            with job.finishing() as folder:
                tuning.learner.write(weights, {"parent": parent, "training": training}, folder)
            team.say(f"Saved {Stored.at(output).id()} in {output}")


def _schedule(learner: Learner, mixture: Mixture, settings: TrainSettings) -> Schedule:
    least_steps, batch_size, rate = RECIPES[learner.is_small, learner.is_new]
    batch_size = settings.batch_size or batch_size
    steps = ceil((settings.epochs or EPOCHS) * mixture.epoch_samples / batch_size)
    usual = Schedule(
        steps=max(steps, 1 if settings.epochs else least_steps),
        batch_size=batch_size,
        learning_rate=rate * (LORA_RATE_FACTOR if settings.tune == "lora" else 1),
        warm_up_share=WARM_UP_SHARE,
        final_share=SMALL_FINAL_SHARE if learner.is_small else FINAL_SHARE,
    )
    return settings.schedule(usual)
