"""`evorl value`: train a value model, and judge it on held-out episodes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from evorl.episodes.reader import OPEN_CACHE_FILES, FrameReader, Indices, Recent
from evorl.episodes.snapshot import FrozenDataset
from evorl.spec.errors import EvorlError
from evorl.spec.interface import Interface
from evorl.training.caching import cache_frames
from evorl.training.fitting import fit
from evorl.training.job import Job
from evorl.training.settings import TINY, Schedule, ValueSettings
from evorl.training.team import Team
from evorl.training.trainer import Course
from evorl.training.value.experience import Experience, require_task
from evorl.training.value.features import Features
from evorl.training.value.judging import Report, judge
from evorl.training.value.model import Encoder, ValueCard, ValueModel, two_hot, write_value_model

FINE_TUNING = Schedule(
    steps=1500, batch_size=32, learning_rate=5e-5, warm_up_share=200 / 1500, final_share=0.02
)
FROM_NOTHING = FINE_TUNING.model_copy(update={"learning_rate": 1e-3})
# A model that has its episodes by heart gives them advantages that are only noise.
# It takes few passes: each episode's frames are much alike.
MAX_PASSES, MIN_STEPS = 2 / 3, 100
STANDARDISING_FRAMES = 4096
MIN_SPREAD = 1e-3
SIGLIP_BYTES_PER_IMAGE = 200e6


class Objective(nn.Module):
    def __init__(self, team: Team, model: ValueModel, batch_size: int, *, is_frozen: bool) -> None:
        super().__init__()
        self.model, self._team, self._batch_size = model, team, batch_size
        self._is_frozen = is_frozen
        model.encoder.requires_grad_(not is_frozen)

    def forward(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        seen, targets = batch
        with self._team.half_precision():
            features = seen if self._is_frozen else self.model.encoder(seen)
        loss = functional.cross_entropy(
            self.model.logits(features), two_hot(targets), reduction="sum"
        )
        return loss / self._batch_size


def learn_values(
    team: Team,
    datasets: Sequence[FrozenDataset],
    output: Path,
    settings: ValueSettings,
    *,
    restart: bool = False,
) -> None:
    if settings.frozen and settings.encoder == TINY:
        raise EvorlError(f"The {TINY} encoder starts from nothing, so it cannot be --frozen.")
    require_task(task := datasets[0].card.task, datasets)
    job = Job(team, output)
    with job.running(settings.model_dump(mode="json"), datasets, restart=restart):
        torch.manual_seed(settings.seed)
        interface, encoder = _interface(datasets[0], settings), Encoder.named(settings.encoder)
        data = Experience(FrameReader(datasets, interface, view=encoder.view), settings)
        is_pretrained = not (settings.frozen or settings.encoder == TINY)
        usual = FINE_TUNING if is_pretrained else FROM_NOTHING
        enough = round(MAX_PASSES * len(data.frames) / (settings.batch_size or usual.batch_size))
        steps = min(usual.steps, max(MIN_STEPS, enough))
        schedule = settings.schedule(usual.model_copy(update={"steps": steps}))
        card = ValueCard(
            task=task,
            method=settings.method,
            interface=interface,
            encoder=encoder.name,
            encoder_sizes=encoder.sizes,
            is_frozen=settings.frozen,
            costs=data.costs,
            scale=data.scale,
            training=schedule.model_dump()
            | {"episodes": len(data.training), "frames": len(data.frames)}
            | {"inputs": [it.snapshot(output).model_dump() for it in datasets]},
        )
        left_out = len(data.reader.episodes) - len(data.training) - len(data.unseen)
        team.say(
            f"Learning values from {len(data.training):,} episodes ({len(data.frames):,} frames), "
            f"with {len(data.unseen):,} held out and {left_out:,} left out. "
            f"A value of −1 is a cost of {data.scale:,.0f} frames."
        )
        course = _course(team, card, ValueModel(encoder, len(interface.cameras)), data, schedule)
        weights = fit(job, course)
        trained = ValueModel(Encoder(encoder.name, encoder.sizes), len(interface.cameras))
        trained.load_state_dict(
            {
                name.removeprefix("model."): it
                for name, it in team.from_main(lambda: weights).items()
            }
        )
        report = _judge(team, data, Features(team, card, trained))
        team.say(
            report.describe(data.scale / interface.fps)
            if report
            else "No episode was held out, so nothing shows whether the model is any good."
        )
        if team.is_main:
            with job.finishing() as folder:
                write_value_model(folder, card.model_copy(update={"report": report}), trained)
    team.say(f"Saved the value model in {output}")


def _interface(dataset: FrozenDataset, settings: ValueSettings) -> Interface:
    recorded = dataset.card.interface
    if unknown := set(settings.camera) - set(recorded.cameras):
        raise EvorlError(
            f"{dataset.layout.root} has no camera {min(unknown)}. It has "
            f"{', '.join(recorded.cameras)}."
        )
    cameras = [it for it in recorded.cameras if it in (settings.camera or recorded.cameras)]
    return recorded.model_copy(update={"cameras": cameras})


def _course(
    team: Team, card: ValueCard, model: ValueModel, data: Experience, schedule: Schedule
) -> Course:
    reader, is_light = data.reader, card.is_frozen or card.encoder == TINY
    if card.is_frozen:
        features, opened = Features(team, card, model), Recent[np.ndarray](OPEN_CACHE_FILES)
        episodes = [reader.episodes[place] for place in (*data.training, *data.unseen)]
        team.say(f"Encoded {features.prepare(episodes):,} new episodes of {len(episodes):,}.")

        def look(indices: Indices) -> Tensor:
            def row(place: int, frame: int) -> np.ndarray:
                return np.array(
                    opened.get(place, lambda: features.stored(reader.episodes[place]))[frame]
                )

            return torch.tensor(
                np.array([row(*reader.locate(it)) for it in indices.tolist()])
            ).float()

        sample = look(np.sort(data.frames.draw(np.random.default_rng(0), STANDARDISING_FRAMES)))
        model.centre.copy_(sample.mean(0))
        model.spread.copy_(sample.std(0).clamp(min=MIN_SPREAD))
    else:
        cache_frames(team, reader, [(data.frames, schedule.steps * schedule.batch_size)])

        def look(indices: Indices) -> Tensor:
            return torch.from_numpy(reader.images(indices))

    def load(step: int, rows: slice) -> tuple[Tensor, Tensor]:
        random = np.random.default_rng([schedule.seed, step])
        indices = data.frames.draw(random, schedule.batch_size)[rows]
        return look(indices), torch.tensor(data.targets(indices), dtype=torch.float32)

    sample_bytes = SIGLIP_BYTES_PER_IMAGE * len(card.interface.cameras)
    fitting = schedule.batch_size if is_light else max(1, int(team.memory_bytes / 2 / sample_bytes))
    return Course(
        Objective(team, model, schedule.batch_size, is_frozen=card.is_frozen),
        load,
        schedule,
        team.resources.micro_batch or fitting,
        sharded_layers=() if is_light else ["SiglipEncoderLayer"],
        is_quick_to_load=card.is_frozen,
    )


def _judge(team: Team, data: Experience, features: Features) -> Report | None:
    if not data.unseen:
        return None
    episodes = [data.reader.episodes[place] for place in data.unseen]
    values = team.share_out(features.values, episodes, "Judging")
    unseen = [
        (frames, targets, guessed[frames].astype(float))
        for (frames, targets), guessed in zip(map(data.judged, data.unseen), values, strict=True)
    ]
    return judge(map(data.judged, data.training), unseen)
