"""A new checkpoint for a set of demonstrations: random weights, its own words and statistics."""

import numpy as np
import torch

from evorl.policy.checkpoint import Checkpoint, CheckpointCard
from evorl.policy.config import ModelConfig
from evorl.policy.model import Pi05
from evorl.policy.prompt import BIN_WORDS, word_tokenizer
from evorl.policy.transforms import Normalisation, Range
from evorl.spec.errors import DatasetError
from evorl.training.demonstrations import Demonstrations


def new_checkpoint(config: ModelConfig, data: Demonstrations, seed: int) -> Checkpoint:
    tasks = list(dict.fromkeys(data.tasks))
    tokenizer = word_tokenizer(tasks)
    for what, count, limit in (
        ("words", tokenizer.get_vocab_size(), config.vocabulary),
        ("joints", len(data.interface.joint_units), config.action_width),
    ):
        if count > limit:
            raise DatasetError(f"The data needs {count} {what}, and this preset takes {limit}.")
    torch.manual_seed(seed)
    model = Pi05(config)
    _order_state_bins(model)
    card = CheckpointCard(
        model=config,
        interface=data.interface,
        normalisation=_normalisation(data, config),
        tasks=tasks,
    )
    return Checkpoint(card, model, tokenizer)


def _normalisation(data: Demonstrations, config: ModelConfig) -> Normalisation:
    relative = ["gripper" not in name for name in data.interface.joint_units]
    # Every frame counts. Each brings a few random steps of its chunk, to bound the memory.
    targets = []
    random = np.random.default_rng(0)
    for starts in np.array_split(data.starts, len(data.starts) // 4096 + 1):
        actions, valid = data.chunks(starts, config.chunk_steps)
        offsets = actions - (data.states[starts] * relative)[:, None]
        steps = random.integers(valid.sum(axis=1, keepdims=True), size=(len(starts), 4))
        targets.append(np.take_along_axis(offsets, steps[..., None], axis=1))
    actions = np.concatenate(targets).reshape(-1, len(relative))
    return Normalisation(state=Range.of(data.states), action=Range.of(actions), relative=relative)


@torch.no_grad()
def _order_state_bins(model: Pi05) -> None:
    """Start neighbouring bins near each other, as pretraining would have left them."""
    width = model.embedding.embedding_dim
    values = torch.linspace(-1, 1, len(BIN_WORDS))[:, None]
    waves = torch.sin(values * 1.5 * torch.randn(width) + torch.rand(width) * 2 * torch.pi)
    model.embedding.weight[: len(BIN_WORDS)] = waves * width**-0.5
