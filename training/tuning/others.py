"""SmolVLA, π0 and ACT as learners, with LeRobot's own classes, processors and losses."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from evorl.policy.checkpoint import WEIGHTS, save_tensors
from evorl.policy.lerobot import building
from evorl.policy.lerobot.folder import ACTION, IMAGES, NOTES, STATE, LeRobotFolder, Notes
from evorl.policy.transforms import MIN_RANGE, Normalisation, Range
from evorl.policy.weights import CPU
from evorl.spec.arrays import Vector
from evorl.spec.errors import EvorlError, PolicyError
from evorl.spec.interface import Interface
from evorl.spec.record import write_record
from evorl.training.settings import TrainSettings
from evorl.training.team import Team
from evorl.training.trainer import Course
from evorl.training.tuning.learner import Learner
from evorl.training.tuning.mixture import Mixture
from evorl.training.tuning.samples import Sampler, Samples
from evorl.training.tuning.statistics import relative_joints, states_and_targets

TYPES = ("smolvla", "pi0", "act")
MICRO_BATCH = 8


class Objective(nn.Module):
    def __init__(self, team: Team, policy: nn.Module, before: Any) -> None:
        super().__init__()
        self.model, self._team, self._before = policy, team, before

    def forward(self, batch: dict[str, Any]) -> Tensor:
        torch.manual_seed(batch.pop("seed"))  # it draws its own noise
        share: float = batch.pop("share")
        batch |= {
            it: batch[it].float() / 255
            for it in batch
            if it.startswith("observation.") and it != STATE
        }
        processed = self._before(batch)
        with self._team.half_precision():
            loss: Tensor = self.model(processed)[0]
        return loss * share


class LeRobotLearner(Learner):
    def __init__(self, folder: LeRobotFolder, recorded: Interface, settings: TrainSettings) -> None:
        kind, self._folder, self.is_new = folder.settings.type, folder, folder.is_base
        if kind not in TYPES:
            raise PolicyError(f"{folder.path} is a {kind}. These train: pi05, {', '.join(TYPES)}.")
        if settings.tune != "all" or settings.rtc_delay or settings.relative is not None:
            raise EvorlError(f"--tune, --rtc-delay and --relative are for π0.5, not for {kind}.")
        if kind == "act" and settings.method == "recap":
            raise EvorlError("RECAP tags the prompt, and act reads none.")
        self.interface = recorded if self.is_new else folder.interface()
        self._keys = (
            {it: IMAGES + it for it in recorded.cameras} if self.is_new else folder.cameras()
        )
        self._notes = folder.notes
        self.is_advantage_conditioned = bool(folder.notes and folder.notes.is_advantage_conditioned)
        with building.explaining(folder):
            self._config = config = building.read_config(folder, CPU)
            if self.is_new:
                self._give_our_features()
        if len(views := {building.view_of(config, key) for key in self._keys.values()}) > 1:
            raise PolicyError(f"{folder.path} takes images of several sizes, and we load one.")
        self.view, self.chunk_steps = views.pop(), config.chunk_size

    def adapt(self, mixture: Mixture, tasks: list[str]) -> Normalisation:
        self._tasks = list(dict.fromkeys([*(self._notes.tasks if self._notes else []), *tasks]))
        if not self.is_new:
            state, action = self._folder.ranges()
            return Normalisation(
                state=state, action=action, relative=self._folder.relative_joints()
            )
        relative = relative_joints(
            mixture.reader, getattr(self._config, "use_relative_actions", False)
        )
        frames = mixture.demonstrations, mixture.demonstrations
        states, actions = states_and_targets(mixture.reader, frames, self.chunk_steps, relative)
        self._statistics = {STATE: _statistics(states), ACTION: _statistics(actions)}
        return Normalisation(state=Range.of(states), action=Range.of(actions), relative=relative)

    def course(self, team: Team, sampler: Sampler) -> Course:
        folder, config = self._folder, self._config
        with building.explaining(folder):
            from lerobot.policies.factory import make_pre_post_processors

            policy = building.filled_policy(folder, config).float()  # or updates round away
            config.device = team.device.type
            self._processors = (
                make_pre_post_processors(config, dataset_stats=self._statistics)
                if self.is_new
                else building.stored_processors(folder, config)
            )
        return Course(
            Objective(team, policy, self._processors[0]),
            lambda step, rows: self.encode(sampler(step, rows)),
            sampler.schedule,
            team.resources.micro_batch or MICRO_BATCH,
            has_unused_weights=True,
        )

    def encode(self, samples: Samples) -> dict[str, Any]:
        views = torch.from_numpy(samples.images).permute(1, 0, 4, 2, 3).contiguous()
        return dict(zip(self._keys.values(), views, strict=True)) | {
            STATE: torch.from_numpy(samples.states).float(),
            ACTION: torch.from_numpy(samples.actions).float(),
            "action_is_pad": torch.from_numpy(samples.weights == 0),
            "task": samples.tasks,
            "share": float(samples.weights.sum()),
            "seed": int(samples.randoms[0].integers(2**63)),
        }

    def write(self, weights: dict[str, Tensor], history: dict[str, Any], folder: Path) -> None:
        before, after = self._processors
        renames = {IMAGES + it: key for it, key in self._keys.items() if key != IMAGES + it}
        for step in before.steps:
            if hasattr(step, "rename_map"):
                step.rename_map = renames
        if hasattr(self._config, "action_feature_names"):
            self._config.action_feature_names = list(self.interface.joint_units)
        for part in (self._config, before, after):
            part.save_pretrained(folder)
        save_tensors({name: it.clone() for name, it in weights.items()}, folder / WEIGHTS)  # untied
        notes = Notes(
            interface=self.interface,
            image_fit=self.view.fit,
            is_advantage_conditioned=self.is_advantage_conditioned,
            tasks=self._tasks,
            **history,
        )
        write_record(folder / NOTES, notes)

    def _give_our_features(self) -> None:
        from lerobot.configs.types import FeatureType, PolicyFeature

        config, joints = self._config, (len(self.interface.joint_units),)
        image = next(iter(config.image_features.values()))
        config.input_features = dict.fromkeys(self._keys.values(), image)
        config.input_features[STATE] = PolicyFeature(FeatureType.STATE, joints)
        config.output_features = {ACTION: PolicyFeature(FeatureType.ACTION, joints)}
        ours = {
            "action_feature_names": list(self.interface.joint_units),
            "relative_exclude_joints": ["gripper"],
            "text_tokenizer_name": self._folder.source.tokenizer,
        }
        vars(config).update({name: it for name, it in ours.items() if it and hasattr(config, name)})


def _statistics(values: Vector) -> dict[str, Tensor]:
    """Under each name that one of its modes reads, with a still joint's range widened."""
    usual = Range.of(values)
    named: dict[str, Any] = {
        "mean": values.mean(0),
        "std": np.maximum(values.std(0), MIN_RANGE / 2),
    }
    named |= {"q01": usual.low, "q99": usual.high}
    named |= {
        "min": np.minimum(values.min(0), usual.low),
        "max": np.maximum(values.max(0), usual.high),
    }
    return {name: torch.tensor(it, dtype=torch.float32) for name, it in named.items()}
