"""A folder that LeRobot has saved: its settings, its processors, and the rig that it is for."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from evorl.policy.checkpoint import WEIGHTS
from evorl.policy.transforms import Range
from evorl.policy.weights import WeightFiles
from evorl.spec.errors import PolicyError
from evorl.spec.interface import Interface
from evorl.spec.record import Model, Record, read_record
from evorl.spec.source import CheckpointSource
from evorl.spec.views import Fit

log = logging.getLogger(__name__)

CONFIG, BEFORE, AFTER = "config.json", "policy_preprocessor.json", "policy_postprocessor.json"
NOTES, SHARDS = "evorl.json", "model.safetensors.index.json"
STATE, ACTION, IMAGES = "observation.state", "action", "observation.images."
NORMALISER, RESTORER = "normalizer_processor", "unnormalizer_processor"
RELATIVE = "relative_actions_processor"
_BOUNDS = {"QUANTILES": ("q01", "q99"), "QUANTILE10": ("q10", "q90"), "MIN_MAX": ("min", "max")}
_LEAST_SPAN = 1e-8  # LeRobot's stand-in for a range of nothing
# A state that never passes this is in radians, metres or fractions.
_LEAST_REACH = {"deg": 6.5, "mm": 1.5, "percent": 2.0}


class Feature(BaseModel):
    type: str
    shape: tuple[int, ...]


class Settings(BaseModel, extra="allow"):
    type: str
    input_features: dict[str, Feature] = {}
    output_features: dict[str, Feature] = {}
    action_feature_names: list[str] | None = None


class Step(BaseModel):
    registry_name: str = "an unregistered step"
    config: dict[str, Any] = {}
    state_file: str | None = None


class Pipeline(BaseModel):
    steps: list[Step]


class Shards(BaseModel):
    weight_map: dict[str, str] = Field(min_length=1)


class Notes(Record):
    """What we add to one that we save, so that it comes back with no questions."""

    interface: Interface
    image_fit: Fit
    is_advantage_conditioned: bool = False
    tasks: list[str]
    parent: str | None = None
    training: dict[str, Any] = {}


class LeRobotFolder:
    def __init__(self, path: Path, source: CheckpointSource) -> None:
        self.path, self.source = path, source
        self.settings = self.read(Settings, CONFIG)
        if not (path / BEFORE).exists():
            raise PolicyError(
                f"{path} has no {BEFORE}. If an older LeRobot saved it, convert it with "
                "`python -m lerobot.processor.migrate_policy_normalization`."
            )
        self.steps = {
            step.registry_name.replace("delta_actions_", "relative_actions_"): step
            for name in (BEFORE, AFTER)
            for step in self.read(Pipeline, name).steps
        }
        self.notes = self.read(Notes, NOTES) if (path / NOTES).exists() else None

    def read(self, model: type[Model], name: str) -> Model:
        return read_record(model, self.path / name, PolicyError)

    def step(self, name: str) -> dict[str, Any]:
        return self.steps.get(name, Step()).config

    @property
    def weight_paths(self) -> list[Path]:
        if (self.path / WEIGHTS).exists():
            return [self.path / WEIGHTS]
        if (self.path / SHARDS).exists():
            names = self.read(Shards, SHARDS).weight_map.values()
            return [self.path / name for name in sorted({Path(it).name for it in names})]
        hint = " Merge its adapter into the model first." * any(self.path.glob("adapter_*"))
        raise PolicyError(
            f"{self.path} is not a whole checkpoint: it has no model.safetensors.{hint}"
        )

    @property
    def is_base(self) -> bool:
        return not (self.range_of(STATE) and self.range_of(ACTION))

    def statistics(self, step: str) -> WeightFiles | None:
        name = self.steps.get(step, Step()).state_file
        return WeightFiles([self.path / Path(name).name]) if name else None

    def range_of(self, key: str) -> Range | None:
        """What maps to −1 and 1, whichever way it was normalised. None if nothing says."""
        step, kind = (NORMALISER, "STATE") if key == STATE else (RESTORER, "ACTION")
        mode, stats = self.step(step).get("norm_map", {}).get(kind), self.statistics(step)
        names = [f"{key}.{it}" for it in _BOUNDS.get(mode, ("mean", "std"))]
        if mode not in (*_BOUNDS, "MEAN_STD") or not (stats and stats.shapes.keys() >= {*names}):
            return None
        low, high = (stats[name].double().numpy().reshape(-1) for name in names)
        if low.shape != high.shape or not np.isfinite([low, high]).all():
            raise PolicyError(f"{stats.path} has statistics of {key} that are not numbers.")
        if mode == "MEAN_STD":
            low, high = low - high, low + high
        return Range(low=low.tolist(), high=np.where(high == low, low + _LEAST_SPAN, high).tolist())

    def ranges(self) -> tuple[Range, Range]:
        """The state's and the action's."""
        state, action = self.range_of(STATE), self.range_of(ACTION)
        if not (state and action):
            raise PolicyError(
                f"{self.source.location} has no statistics of states and actions, so it cannot "
                "drive an arm. A base model needs fine-tuning first: evorl train --from."
            )
        return state, action

    def relative_joints(self) -> list[bool]:
        """As LeRobot has it: with no names to go by, even grippers are relative."""
        step = self.step(RELATIVE)
        words = [word.lower() for word in step.get("exclude_joints") or [] if word]
        return [
            bool(step.get("enabled")) and not any(word in name.lower() for word in words)
            for name in step.get("action_names") or [""] * len(self._rig.joint_units)
        ]

    def interface(self) -> Interface:
        """The rig's, with the joints and cameras in the checkpoint's order."""
        state, action = self.ranges()
        rig, location = self._rig, self.source.location
        stated = self.settings.action_feature_names or self.step(RELATIVE).get("action_names") or []
        if unknown := self.source.renames.keys() - {*stated, *self._camera_keys()}:
            raise PolicyError(f"--rename: {location} has no camera or joint {min(unknown)}.")
        joints = [self.source.renames.get(it, it) for it in stated] or list(rig.joint_units)
        if {len(state.low), len(action.low), len(joints)} != {len(rig.joint_units)}:
            raise PolicyError(
                f"{location} has {len(state.low)} states and {len(action.low)} actions, "
                f"and the rig has {len(rig.joint_units)} joints."
            )
        if absent := rig.joint_units.keys() - set(joints):
            raise PolicyError(
                f"{location} has no joint {min(absent)}. It has {', '.join(joints)}. "
                "Match them with --rename THEIRS=OURS."
            )
        if not stated:
            log.warning("%s names no joints, so they are taken as: %s", location, ", ".join(joints))
        units = {name: rig.joint_units[name] for name in joints}
        reach = np.abs([state.low, state.high]).max(axis=0)
        for unit, least in _LEAST_REACH.items():
            if 0 < (most := reach[np.equal([*units.values()], unit)].max(initial=0)) < least:
                raise PolicyError(
                    f"The states of {location} never pass {most:.2f} where the rig's are in "
                    f"{unit}, so it was trained in other units."
                )
        return Interface(fps=rig.fps, joint_units=units, cameras=list(self.cameras()))

    def cameras(self) -> dict[str, str]:
        """The rig's names in the model's order, each with the model's own key."""
        renamed = self.step("rename_observations_processor").get("rename_map", {}).values()
        keys, rig, cameras = self._camera_keys(), self._rig, {}
        has_renames = any(key in renamed for key in keys.values())
        for theirs, key in keys.items():
            ours = self.source.renames.get(theirs, theirs)
            if ours in rig.cameras and ours not in cameras:
                cameras[ours] = key
            elif key in renamed or not has_renames:  # or else it is a base model's spare view
                raise PolicyError(
                    f"{self.source.location} needs a camera {theirs}, and the rig has "
                    f"{', '.join(rig.cameras)}. Give it one of its own with --rename {theirs}=OURS."
                )
        if not cameras:
            raise PolicyError(f"{self.path / CONFIG} names no camera.")
        return cameras

    @property
    def _rig(self) -> Interface:
        if rig := (self.notes.interface if self.notes else self.source.rig):
            return rig
        raise PolicyError(
            f"{self.source.location} is LeRobot's, and does not say its units or its rate. "
            "Name the rig that it was trained on with --rig."
        )

    def _camera_keys(self) -> dict[str, str]:
        """By the name that each had in the training data."""
        renames = self.step("rename_observations_processor").get("rename_map", {})
        originals = {new: old for old, new in renames.items()}
        return {
            originals.get(key, key).removeprefix(IMAGES): key
            for key, feature in self.settings.input_features.items()
            if feature.type == "VISUAL" and ("empty_camera_" not in key or key in originals)
        }
