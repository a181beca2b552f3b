"""A new checkpoint with its demonstrations' statistics, on random weights or a base model's."""

import numpy as np
import torch

from evorl.policy.checkpoint import Checkpoint, CheckpointCard
from evorl.policy.config import ModelConfig
from evorl.policy.lerobot.reading import LeRobotPi05
from evorl.policy.model import Pi05
from evorl.policy.prompt import BIN_WORDS, word_tokenizer
from evorl.policy.transforms import Normalisation, Range
from evorl.spec.arrays import Vector
from evorl.spec.errors import DatasetError
from evorl.training.demonstrations import Demonstrations

MAX_TIMES_THE_RANGE = 200


def new_checkpoint(
    config: ModelConfig, data: Demonstrations, seed: int, base: LeRobotPi05 | None = None
) -> Checkpoint:
    tasks, interface = data.tasks, data.reader.interface
    tokenizer = base.tokenizer if base else word_tokenizer(tasks)
    for what, count, limit in (
        ("words", tokenizer.get_vocab_size(with_added_tokens=False), config.vocabulary),
        ("joints", len(interface.joint_units), config.action_width),
    ):
        if count > limit:
            raise DatasetError(f"The data needs {count} {what}, and this preset takes {limit}.")
    torch.manual_seed(seed)
    model = base.model() if base else _with_ordered_state_bins(Pi05(config))
    card = CheckpointCard(
        model=config,
        interface=interface,
        normalisation=_normalisation(data, config),
        image_fit=data.view.fit,
        tasks=tasks,
    )
    return Checkpoint(card, model, tokenizer)


def _normalisation(data: Demonstrations, config: ModelConfig) -> Normalisation:
    relative = ["gripper" not in name for name in data.reader.interface.joint_units]
    state, action = _states_and_targets(data, config, relative)
    return Normalisation(state=Range.of(state), action=Range.of(action), relative=relative)


def share_out_of_range(card: CheckpointCard, data: Demonstrations) -> float:
    """Of the data's values, under statistics that it inherits. Refuses a joint that is far out."""
    norm, shares = card.normalisation, []
    values = _states_and_targets(data, card.model, norm.relative)
    for scale, seen in zip((norm.state, norm.action), values, strict=True):
        sizes = np.abs(scale.normalise(seen))
        if (reach := sizes.max(axis=0)).max() > MAX_TIMES_THE_RANGE:
            name = list(card.interface.joint_units)[reach.argmax()]
            raise DatasetError(
                f"{name} goes {reach.max():.3g} times as far in this data as the checkpoint's "
                "statistics allow for, which would wreck it. Start from a base model."
            )
        shares.append((sizes > 1).mean())
    return float(np.mean(shares))


def _states_and_targets(
    data: Demonstrations, config: ModelConfig, relative: list[bool]
) -> tuple[Vector, Vector]:
    # Every frame counts. Each brings a few random steps of its chunk, to bound the memory.
    states, targets = [], []
    random = np.random.default_rng(0)
    for first in range(0, len(data.starts), 4096):
        starts = data.starts[np.arange(first, min(first + 4096, len(data.starts)))]
        actions, valid = data.reader.chunks(starts, config.chunk_steps, data.starts)
        states.append(data.reader.states(starts).astype(float))
        offsets = actions - (states[-1] * relative)[:, None]
        steps = random.integers(valid.sum(axis=1, keepdims=True), size=(len(starts), 4))
        targets.append(np.take_along_axis(offsets, steps[..., None], axis=1))
    state, action = (np.concatenate(it).reshape(-1, len(relative)) for it in (states, targets))
    return state, action


@torch.no_grad()
def _with_ordered_state_bins(model: Pi05) -> Pi05:
    """Start neighbouring bins near each other, as pretraining would have left them."""
    width = model.embedding.embedding_dim
    values = torch.linspace(-1, 1, len(BIN_WORDS))[:, None]
    waves = torch.sin(values * 1.5 * torch.randn(width) + torch.rand(width) * 2 * torch.pi)
    model.embedding.weight[: len(BIN_WORDS)] = waves * width**-0.5
    return model
