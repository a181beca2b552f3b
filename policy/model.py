"""π0.5: a vision-language prefix, computed once, and an action expert that attends to it."""

from collections.abc import Iterable
from math import tau
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from evorl.policy.config import ModelConfig
from evorl.policy.gemma import Block, KeyValue, Norm, Rotation
from evorl.policy.vision import VisionEncoder

MIN_TIME_PERIOD, MAX_TIME_PERIOD = 4e-3, 4.0


class Observation(NamedTuple):
    images: Tensor  # uint8 (batch, cameras, height, width, 3)
    tokens: Tensor  # (batch, prompt tokens)
    token_mask: Tensor  # false for padding

    def to(self, device: torch.device) -> "Observation":
        return Observation(*(part.to(device) for part in self))


class Prefix(NamedTuple):
    layers: list[KeyValue]
    visible: Tensor  # (batch, prefix tokens + chunk steps)
    action_rotation: Rotation


class Pi05(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        prefix, expert, layers = config.prefix, config.expert, range(config.depth)
        self.vision = VisionEncoder(config.vision)
        self.projector = nn.Linear(config.vision.width, prefix.width)
        self.embedding = nn.Embedding(config.vocabulary, prefix.width)
        self.prefix = nn.ModuleList(Block(config, prefix, timed=False) for _ in layers)
        self.action_in = nn.Linear(config.action_width, expert.width)
        self.time_in = nn.Linear(expert.width, expert.width)
        self.time_out = nn.Linear(expert.width, expert.width)
        self.expert = nn.ModuleList(Block(config, expert, timed=True) for _ in layers)
        self.expert_norm = Norm(expert.width, timed=True)
        self.action_out = nn.Linear(expert.width, config.action_width)
        nn.init.normal_(self.embedding.weight, std=0.5 * prefix.width**-0.5)

    def encode(self, observation: Observation) -> Prefix:
        images, prompt, prompt_mask = observation
        config, batch = self.config, len(images)
        pixels = images.flatten(0, 1).permute(0, 3, 1, 2).type_as(self.projector.weight) / 127.5 - 1
        seen = self.projector(self.vision(pixels)).reshape(batch, -1, config.prefix.width)
        tokens = torch.cat([seen, self.embedding(prompt) * config.prefix.width**0.5], dim=1)
        visible = functional.pad(prompt_mask, (seen.shape[1], config.chunk_steps), value=True)
        positions = visible.cumsum(1) - 1
        length = tokens.shape[1]
        rotation = Rotation.at(positions[:, :length], config.head_width)
        layers = []
        for block in cast(Iterable[Block], self.prefix):
            query, own, gate = block.project(tokens, rotation)
            layers.append(own)
            if len(layers) < config.depth:  # nothing reads the last layer's output
                tokens = block.attend(tokens, query, gate, own, visible[:, :length])
        return Prefix(layers, visible, Rotation.at(positions[:, length:], config.head_width))

    def velocity(self, prefix: Prefix, noisy_actions: Tensor, flow_time: Tensor) -> Tensor:
        """(batch, chunk steps, action width), at a flow time (batch,) from 1 (noise) to 0."""
        time = self._embed_time(flow_time)
        tokens = self.action_in(noisy_actions)
        for block, cached in zip(cast(Iterable[Block], self.expert), prefix.layers, strict=True):
            query, own, gate = block.project(tokens, prefix.action_rotation, time)
            context = KeyValue(*(torch.cat(pair, dim=2) for pair in zip(cached, own, strict=True)))
            tokens = block.attend(tokens, query, gate, context, prefix.visible, time)
        velocity: Tensor = self.action_out(self.expert_norm(tokens, time)[0])
        return velocity

    def _embed_time(self, flow_time: Tensor) -> Tensor:
        half = self.config.expert.width // 2
        spread = torch.linspace(0, 1, half, dtype=torch.float64, device=flow_time.device)
        periods = MIN_TIME_PERIOD * (MAX_TIME_PERIOD / MIN_TIME_PERIOD) ** spread
        phases = tau * flow_time[:, None, None] / periods
        waves = torch.cat([phases.sin(), phases.cos()], dim=-1).type_as(self.time_in.weight)
        return functional.silu(self.time_out(functional.silu(self.time_in(waves))))
