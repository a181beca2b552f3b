"""Between the robot's units and the model's, the same in training and in serving."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer
from torch import Tensor

from evorl.policy.config import ModelConfig
from evorl.policy.model import Observation
from evorl.policy.prompt import prompt_text
from evorl.spec.arrays import Vector
from evorl.spec.errors import PolicyError
from evorl.spec.record import Record

MIN_RANGE = 2.0  # degrees or mm, or a still joint's noise would be blown up to thousands


class Range(Record):
    """Each joint's 1st and 99th percentile, which map to −1 and 1."""

    low: list[float]
    high: list[float]

    @classmethod
    def of(cls, values: Vector) -> "Range":
        low, high = np.quantile(values, [0.01, 0.99], axis=0)
        widening = np.maximum(MIN_RANGE - (high - low), 0) / 2
        return cls(low=(low - widening).tolist(), high=(high + widening).tolist())

    def normalise(self, values: Vector) -> Vector:
        scaled: Vector = 2 * (values - self.low) / np.subtract(self.high, self.low) - 1
        return scaled

    def restore(self, values: Vector) -> Vector:
        restored: Vector = (values + 1) / 2 * np.subtract(self.high, self.low) + self.low
        return restored


class Normalisation(Record):
    state: Range
    action: Range
    relative: list[bool]  # joints whose actions are offsets from the current state


class Transforms:
    """Arrays have the batch first and the joints last."""

    def __init__(
        self, config: ModelConfig, normalisation: Normalisation, tokenizer: Tokenizer
    ) -> None:
        self._config, self._norm, self._tokenizer = config, normalisation, tokenizer

    def observation(
        self,
        images: NDArray[Any],
        tasks: Sequence[str],
        states: Vector,
        state_noise: Vector | float = 0.0,
    ) -> Observation:
        normalised = self._norm.state.normalise(states) + state_noise
        texts = [prompt_text(task, state) for task, state in zip(tasks, normalised, strict=True)]
        prompts = [torch.tensor(self._tokenizer.encode(text).ids) for text in texts]
        if (longest := max(map(len, prompts))) > self._config.max_prompt_tokens:
            raise PolicyError(
                f"the task and state make {longest} tokens, and the model takes "
                f"{self._config.max_prompt_tokens}; shorten the task"
            )
        tokens = torch.nn.utils.rnn.pad_sequence(prompts, batch_first=True, padding_value=-1)
        return Observation(torch.from_numpy(images), tokens.clamp(min=0), tokens >= 0)

    def encode_actions(self, actions: Vector, states: Vector) -> Tensor:
        """Absolute targets (batch, steps, joints) to the model's padded chunk."""
        normalised = self._norm.action.normalise(actions - origin_of(states, self._norm.relative))
        shape = len(actions), self._config.chunk_steps, self._config.action_width
        chunk = torch.zeros(shape, dtype=torch.float32)
        chunk[:, : actions.shape[1], : actions.shape[2]] = torch.from_numpy(normalised)
        return chunk

    def decode_actions(self, chunk: Tensor, states: Vector) -> Vector:
        normalised = chunk[..., : states.shape[-1]].cpu().double().numpy()
        return self._norm.action.restore(normalised) + origin_of(states, self._norm.relative)


def origin_of(states: Vector, relative: list[bool]) -> Vector:
    """What each chunk's actions are offsets from."""
    origin: Vector = (states * relative)[:, None]
    return origin
