"""One of our checkpoints as a folder that LeRobot's π0.5 loads."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from evorl.policy.checkpoint import WEIGHTS, Checkpoint, CheckpointCard, save_tensors
from evorl.policy.config import PRESETS
from evorl.policy.lerobot import folder as files
from evorl.policy.lerobot import names
from evorl.policy.lerobot.folder import ACTION, IMAGES, STATE, Notes
from evorl.policy.lerobot.reading import PROMPT, TOKENIZER
from evorl.policy.model import Pi05
from evorl.spec.errors import PolicyError
from evorl.spec.files import new_folder

Json = dict[str, Any]

STATISTICS = "statistics.safetensors"
_MODES = {"VISUAL": "IDENTITY", "STATE": "QUANTILES", "ACTION": "QUANTILES"}
_VARIANTS = {1024: "gemma_300m", 2048: "gemma_2b"}


def export(checkpoint: Checkpoint, folder: Path) -> None:
    from transformers import PreTrainedTokenizerFast

    card, tokenizer = checkpoint.card, checkpoint.tokenizer
    if card.model.vision.stem_channels:
        raise PolicyError("LeRobot has no model of the small preset's shape, so it cannot load it.")
    ranges = {STATE: card.normalisation.state, ACTION: card.normalisation.action}
    statistics = {f"{key}.q01": torch.tensor(it.low) for key, it in ranges.items()}
    statistics |= {f"{key}.q99": torch.tensor(it.high) for key, it in ranges.items()}
    notes = Notes(**{name: getattr(card, name) for name in Notes.model_fields})
    documents = {files.CONFIG: _settings(card), files.NOTES: notes.model_dump()} | _pipelines(card)
    with new_folder(folder) as staged:
        for name, document in documents.items():
            (staged / name).write_text(json.dumps(document, indent=2), encoding="utf-8")
        theirs = PreTrainedTokenizerFast(tokenizer_object=tokenizer)
        theirs.pad_token = tokenizer.id_to_token(0)
        theirs.save_pretrained(staged / "tokenizer")
        save_tensors(statistics, staged / STATISTICS)
        save_tensors(_weights(checkpoint.model), staged / WEIGHTS)


def _weights(model: Pi05) -> dict[str, Tensor]:
    config, weights = model.config, dict[str, Tensor]()
    for ours, weight in model.state_dict().items():
        parts = names.parts_of(ours)
        rows = [len(weight) // len(parts)] * len(parts)
        if ".qkv." in ours and not ours.startswith("vision"):
            rows = [config.heads * config.head_width, config.head_width, config.head_width]
        weights |= dict(zip(parts, weight.split(rows), strict=True))
    # LeRobot ties its embedding to the text head, and needs the two that nothing reads.
    weights[names.TEXT_HEAD] = weights.pop(names.EMBEDDING)
    weights[names.LAST_PREFIX_NORM] = torch.zeros(config.prefix.width)
    weights[names.EXPERT_HEAD] = torch.zeros(
        PRESETS["full"].vocabulary, config.expert.width, dtype=torch.bfloat16
    )
    return {f"model.{name}": weight for name, weight in weights.items()}


def _features(card: CheckpointCard) -> tuple[Json, Json]:
    side_px, joints = card.model.vision.image_px, [len(card.interface.joint_units)]
    image = {"type": "VISUAL", "shape": [3, side_px, side_px]}
    inputs = {IMAGES + camera: image for camera in card.interface.cameras}
    inputs[STATE] = {"type": "STATE", "shape": joints}
    return inputs, {ACTION: {"type": "ACTION", "shape": joints}}


def _absolute_joints(card: CheckpointCard) -> list[str]:
    pairs = zip(card.interface.joint_units, card.normalisation.relative, strict=True)
    return [name for name, is_relative in pairs if not is_relative]


def _settings(card: CheckpointCard) -> Json:
    config, (inputs, outputs) = card.model, _features(card)
    return {
        "type": "pi05",
        "input_features": inputs,
        "output_features": outputs,
        "paligemma_variant": _VARIANTS.get(config.prefix.width, "gemma_2b"),
        "action_expert_variant": _VARIANTS.get(config.expert.width, "gemma_300m"),
        "image_resolution": [config.vision.image_px] * 2,
        "max_action_dim": config.action_width,
        "chunk_size": config.chunk_steps,
        "n_action_steps": config.chunk_steps,
        "num_inference_steps": config.flow_steps,
        "tokenizer_max_length": config.max_prompt_tokens,
        "rtc_training_max_delay": card.trained_delay_steps,
        "normalization_mapping": _MODES,
        "use_relative_actions": any(card.normalisation.relative),
        "relative_exclude_joints": _absolute_joints(card),
        "action_feature_names": list(card.interface.joint_units),
    }


def _pipelines(card: CheckpointCard) -> dict[str, Json]:
    def step(name: str, **config: Any) -> Json:
        state = {"state_file": STATISTICS} if "norm_map" in config else {}
        return {"registry_name": name, "config": config} | state

    (inputs, outputs), is_relative = _features(card), any(card.normalisation.relative)
    before = [
        step("rename_observations_processor", rename_map={}),
        step("to_batch_processor"),
        step(
            files.RELATIVE,
            enabled=is_relative,
            exclude_joints=_absolute_joints(card),
            action_names=list(card.interface.joint_units),
        ),
        step(files.NORMALISER, features=inputs | outputs, norm_map=_MODES),
        step(PROMPT),
        step(TOKENIZER, tokenizer_name="tokenizer", max_length=card.model.max_prompt_tokens)
        | {"artifacts": {"tokenizer_name": "tokenizer"}},
        step("device_processor", device="cpu"),
    ]
    after = [
        step(files.RESTORER, features=outputs, norm_map=_MODES),
        step("absolute_actions_processor", enabled=is_relative),
        step("device_processor", device="cpu"),
    ]
    return {
        name: {"name": Path(name).stem, "steps": steps}
        for name, steps in ((files.BEFORE, before), (files.AFTER, after))
    }
