"""π0.5 as a learner: from nothing, from a base model, or from a checkpoint."""

from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import models
from torch import Tensor, nn

from evorl.policy.checkpoint import Checkpoint, CheckpointCard, load_description
from evorl.policy.config import PRESETS
from evorl.policy.flow import flow_times
from evorl.policy.lerobot.reading import LeRobotPi05
from evorl.policy.loading import Stored
from evorl.policy.model import Observation, Pi05
from evorl.policy.prompt import BIN_WORDS, with_advantage, word_tokenizer
from evorl.policy.transforms import Normalisation, Range, Transforms
from evorl.spec.errors import DatasetError, EvorlError
from evorl.spec.interface import Interface
from evorl.spec.views import View
from evorl.training.settings import TrainSettings
from evorl.training.team import Team
from evorl.training.trainer import Course
from evorl.training.tuning import adapters
from evorl.training.tuning.footprint import Device, choose_weights, plan_footprint, set_up
from evorl.training.tuning.learner import Learner
from evorl.training.tuning.mixture import Mixture
from evorl.training.tuning.objective import Batch, Objective
from evorl.training.tuning.samples import Sampler, Samples
from evorl.training.tuning.statistics import relative_joints, states_and_targets

# On the normalised state. Without it, a small model follows the state and ignores the images.
SMALL_STATE_NOISE = 0.5
PROMPT_BAND_TOKENS = 16  # so that compiled layers meet few shapes


class Pi05Learner(Learner):
    def __init__(self, stored: Stored | None, recorded: Interface, settings: TrainSettings) -> None:
        self._stored, self._settings = stored, settings
        self._theirs = LeRobotPi05(stored.lerobot) if stored and stored.lerobot else None
        parent, self._tokenizer = None, self._theirs.tokenizer if self._theirs else None
        if stored and not stored.lerobot:
            parent, self._tokenizer = load_description(stored.folder)
        elif stored and stored.lerobot and self._theirs and not stored.lerobot.is_base:
            parent = self._theirs.card()
        usual = self._theirs.config if self._theirs else PRESETS[settings.preset or "small"]
        self._parent, self._config = parent, parent.model if parent else usual
        self.is_new, self.is_small = parent is None, bool(self._config.vision.stem_channels)
        self.interface = parent.interface if parent else recorded
        self.chunk_steps = self._config.chunk_steps
        # LeRobot's own resizing, wherever it could load the result.
        fresh = View.square(self._config.vision.image_px, "area" if self.is_small else "bilinear")
        self.view = parent.view if parent else fresh
        self.is_advantage_conditioned = bool(parent and parent.is_advantage_conditioned)
        inherited = parent.trained_delay_steps if parent else 0
        self.max_delay_steps = inherited if settings.rtc_delay is None else settings.rtc_delay
        if self.max_delay_steps >= self.chunk_steps:
            raise EvorlError(f"--rtc-delay must be under a chunk's {self.chunk_steps} steps.")
        if not stored and settings.tune != "all":
            raise EvorlError(f"--tune {settings.tune} needs trained weights to start --from.")

    def adapt(self, mixture: Mixture, tasks: list[str]) -> Normalisation:
        config, tokenizer = self._config, self._tokenizer
        prompts = [with_advantage(it, sign) for it in tasks for sign in (True, False)]
        prompts = prompts if self.is_advantage_conditioned else tasks
        if tokenizer is None or (self.is_small and isinstance(tokenizer.model, models.WordLevel)):
            tokenizer = word_tokenizer(prompts, tokenizer)
        for what, count, limit in (
            ("words", tokenizer.get_vocab_size(with_added_tokens=False), config.vocabulary),
            ("joints", len(self.interface.joint_units), config.action_width),
        ):
            if count > limit:
                raise DatasetError(f"The data needs {count} {what}, and this model takes {limit}.")
        norm = self._parent.normalisation if self._parent else self._measure(mixture)
        self._tokenizer, self._transforms = tokenizer, Transforms(config, norm, tokenizer)
        widest = np.array([norm.state.high])  # so that a task that is too long is refused now
        self._transforms.observation(np.zeros(0), [max(prompts, key=len)], widest)
        self._card = CheckpointCard(
            model=config,
            interface=self.interface,
            normalisation=norm,
            image_fit=self.view.fit,
            trained_delay_steps=self.max_delay_steps,
            is_advantage_conditioned=self.is_advantage_conditioned,
            tasks=list(dict.fromkeys([*(self._parent.tasks if self._parent else []), *tasks])),
        )
        return norm

    def course(self, team: Team, sampler: Sampler) -> Course:
        tuned, schedule = self._settings.tune, sampler.schedule
        shards = team.size if team.resources.fsdp else 1
        device = Device(team.memory_bytes, team.has_bf16 and not self.is_small, shards)
        rows = team.resources.micro_batch or ceil(schedule.batch_size / team.size)
        footprint = plan_footprint(self._config, tuned, len(self.interface.cameras), device, rows)
        torch.manual_seed(schedule.seed)
        model = choose_weights(self._starting_model(), tuned)
        set_up(model, footprint, has_bf16=device.has_bf16, compiles=device.compiles)
        return Course(
            Objective(model, len(self.interface.joint_units)),
            lambda step, rows: self.encode(sampler(step, rows)),
            schedule,
            team.resources.micro_batch or footprint.micro_batch,
            sharded_layers=["Product", "Embedding"],
            has_unused_weights=tuned != "expert",  # nothing reads the prefix's last output
        )

    def encode(self, samples: Samples) -> Batch:
        config, randoms = self._config, samples.randoms
        spread = SMALL_STATE_NOISE * self.is_small
        state_noise = np.array([it.normal(0, spread, samples.states.shape[1]) for it in randoms])
        images, *prompt = self._transforms.observation(
            samples.images, samples.tasks, samples.states, state_noise
        )
        padding = 0, 0 if self.is_small else -prompt[0].shape[1] % PROMPT_BAND_TOKENS
        shape = config.chunk_steps, config.action_width
        return Batch(
            Observation(images, *(nn.functional.pad(it, padding) for it in prompt)),
            self._transforms.encode_actions(samples.actions, samples.states),
            torch.from_numpy(np.array([it.standard_normal(shape, np.float32) for it in randoms])),
            flow_times(torch.tensor([it.random() for it in randoms])),
            torch.from_numpy(samples.clean) if self.max_delay_steps else None,
            torch.from_numpy(samples.weights).float(),
        )

    def write(self, weights: dict[str, Tensor], history: dict[str, Any], folder: Path) -> None:
        assert self._tokenizer is not None
        model = Pi05.hollow(self._config)
        model.load_state_dict(adapters.merged(weights), assign=True)
        Checkpoint(self._card.model_copy(update=history), model, self._tokenizer).write(folder)

    def _measure(self, mixture: Mixture) -> Normalisation:
        relative = relative_joints(mixture.reader, self._settings.relative is not False)
        frames = mixture.demonstrations, mixture.demonstrations
        state, action = states_and_targets(mixture.reader, frames, self.chunk_steps, relative)
        return Normalisation(state=Range.of(state), action=Range.of(action), relative=relative)

    def _starting_model(self) -> Pi05:
        if self._theirs:
            return self._theirs.model()
        return self._stored.checkpoint().model if self._stored else _new_model(Pi05(self._config))


@torch.no_grad()
def _new_model(model: Pi05) -> Pi05:
    """Start neighbouring state bins near each other, as pretraining would have left them."""
    width = model.embedding.embedding_dim
    values = torch.linspace(-1, 1, len(BIN_WORDS))[:, None]
    waves = torch.sin(values * 1.5 * torch.randn(width) + torch.rand(width) * 2 * torch.pi)
    model.embedding.weight[: len(BIN_WORDS)] = waves * width**-0.5
    return model
