"""π0.5: a vision-language prefix, computed once, and an action expert that attends to it."""

from collections.abc import Iterable
from math import tau
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from evorl.policy.config import ModelConfig
from evorl.policy.gemma import Block, Norm
from evorl.policy.operations import PLAIN, Modulation, Operations, Rotation
from evorl.policy.product import Product
from evorl.policy.vision import VisionEncoder

MIN_TIME_PERIOD, MAX_TIME_PERIOD = 4e-3, 4.0
LARGE_LAYERS = ("qkv", "out", "up", "gate_up", "down", "projector", "embedding")


class Observation(NamedTuple):
    images: Tensor  # 0 to 255 (batch, cameras, height, width, 3)
    tokens: Tensor  # (batch, prompt tokens)
    token_mask: Tensor  # false for padding

    def to(self, device: torch.device) -> "Observation":
        return Observation(*(part.to(device) for part in self))


class Prefix(NamedTuple):
    layers: list[Tensor]  # each one's heads
    visible: Tensor  # (batch, prefix tokens + chunk steps)
    action_rotation: Rotation


class Pi05(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        prefix, expert, layers = config.prefix, config.expert, range(config.depth)
        self.vision = VisionEncoder(config.vision)
        self.projector = Product(config.vision.width, prefix.width)
        self.embedding = nn.Embedding(config.vocabulary, prefix.width)
        self.prefix = nn.ModuleList(Block(config, prefix, timed=False) for _ in layers)
        self.action_in = nn.Linear(config.action_width, expert.width)
        self.time_in = nn.Linear(expert.width, expert.width)
        self.time_out = nn.Linear(expert.width, expert.width)
        self.expert = nn.ModuleList(Block(config, expert, timed=True) for _ in layers)
        self.expert_norm = Norm(expert.width, timed=True)
        self.action_out = nn.Linear(expert.width, config.action_width)
        nn.init.normal_(self.embedding.weight, std=0.5 * prefix.width**-0.5)

    @classmethod
    def hollow(cls, config: ModelConfig) -> "Pi05":
        """Its weights have shapes, and no values."""
        with torch.device("meta"), _WithoutInitialising():
            return cls(config)

    def encode(self, observation: Observation, ops: Operations = PLAIN) -> Prefix:
        images, prompt, prompt_mask = observation
        config, batch = self.config, len(images)
        seen = self.projector(self.vision(images.flatten(0, 1)))
        seen = seen.float().reshape(batch, -1, config.prefix.width)
        tokens = torch.cat([seen, self.embedding(prompt).float() * config.prefix.width**0.5], dim=1)
        visible = functional.pad(prompt_mask, (seen.shape[1], config.chunk_steps), value=True)
        positions, length = visible.cumsum(1) - 1, tokens.shape[1]
        rotation = Rotation.at(positions[:, :length], config.head_width)
        norms = [Modulation(norm.scale) for norm in _norms(self.prefix)]
        layers, normed = [], ops.norm(tokens, norms[0])
        for i, block in enumerate(_blocks(self.prefix)):
            layers.append(block.heads(ops, normed, rotation))
            if len(layers) < config.depth:  # nothing reads the last layer's output
                attended = ops.attention(layers[i], None, visible[:, :length])
                tokens, normed = block(ops, tokens, attended, norms[2 * i : 2 * i + 3])
        return Prefix(layers, visible, Rotation.at(positions[:, length:], config.head_width))

    def modulations(self, flow_times: Tensor) -> Tensor:
        """What the expert's norms make of times from 1 (noise) to 0: (norms, *times, 3 × width)."""
        half = self.config.expert.width // 2
        spread = torch.linspace(0, 1, half, dtype=torch.float64, device=flow_times.device)
        periods = MIN_TIME_PERIOD * (MAX_TIME_PERIOD / MIN_TIME_PERIOD) ** spread
        phases = flow_times[..., None] * (tau / periods)
        waves = torch.cat([phases.sin(), phases.cos()], dim=-1).float()
        time = functional.silu(self.time_out(functional.silu(self.time_in(waves))))
        return torch.stack([it.modulation(time) for it in (*_norms(self.expert), self.expert_norm)])

    def velocity(
        self, prefix: Prefix, noisy_actions: Tensor, modulations: Tensor, ops: Operations = PLAIN
    ) -> Tensor:
        """The modulations are of one time for each chunk (batch, 1), or one for each step."""
        norms = [Modulation(*modulation.chunk(3, -1)) for modulation in modulations]
        tokens = self.action_in(noisy_actions)
        normed = ops.norm(tokens, norms[0])
        for i, block in enumerate(_blocks(self.expert)):
            heads = block.heads(ops, normed, prefix.action_rotation)
            attended = ops.attention(heads, prefix.layers[i], prefix.visible)
            tokens, normed = block(ops, tokens, attended, norms[2 * i : 2 * i + 3])
        velocity: Tensor = self.action_out(normed.float())
        return velocity


class _WithoutInitialising(TorchFunctionMode):
    """Random numbers on the meta device make torch import its compiler, which takes seconds."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (nn.init.normal_, Tensor.normal_):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs or {})


def dtype_of(weight_name: str, products: torch.dtype) -> torch.dtype:
    """The large products may be in half precision. What is small, and sensitive, never is."""
    is_large = weight_name.split(".")[-2] in LARGE_LAYERS
    return products if is_large else torch.float32


def _blocks(stack: nn.ModuleList) -> Iterable[Block]:
    return cast(Iterable[Block], stack)


def _norms(stack: nn.ModuleList) -> list[Norm]:
    return [norm for block in _blocks(stack) for norm in (block.attention_norm, block.mlp_norm)]
