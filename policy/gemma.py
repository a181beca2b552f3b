"""Gemma's layers, as both the prefix and the action expert use them."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from evorl.policy.config import ModelConfig, StreamConfig

NORM_EPSILON = 1e-6
ROPE_BASE = 10_000.0


class KeyValue(NamedTuple):
    """Each (batch, 1, tokens, head width): all the query heads share one key head."""

    key: Tensor
    value: Tensor


class Rotation(NamedTuple):
    cos: Tensor
    sin: Tensor

    @classmethod
    def at(cls, positions: Tensor, head_width: int) -> "Rotation":
        exponents = torch.arange(0, head_width, 2, device=positions.device) / head_width
        angles = positions[:, None, :, None] * ROPE_BASE**-exponents
        cos, sin = angles.cos(), angles.sin()
        return cls(torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1))

    def apply(self, heads: Tensor) -> Tensor:
        return (heads * self.cos + heads.roll(heads.shape[-1] // 2, -1) * self.sin).type_as(heads)


class Norm(nn.Module):
    """RMS norm. In the expert, the flow time sets its scale and shift, and gates the residual."""

    def __init__(self, width: int, *, timed: bool) -> None:
        super().__init__()
        if timed:
            self.modulation = nn.Linear(width, 3 * width)
        else:
            self.scale = nn.Parameter(torch.zeros(width))

    def forward(self, tokens: Tensor, time: Tensor | None) -> tuple[Tensor, Tensor | float]:
        normed = tokens * torch.rsqrt(tokens.float().square().mean(-1, keepdim=True) + NORM_EPSILON)
        if time is None:
            return (normed * (1 + self.scale)).type_as(tokens), 1.0
        scale, shift, gate = self.modulation(time).chunk(3, -1)
        return torch.addcmul(shift, normed, 1 + scale).type_as(tokens), gate


class Block(nn.Module):
    def __init__(self, model: ModelConfig, stream: StreamConfig, *, timed: bool) -> None:
        super().__init__()
        self._heads, self._head_width = model.heads, model.head_width
        self.attention_norm = Norm(stream.width, timed=timed)
        self.qkv = nn.Linear(stream.width, (model.heads + 2) * model.head_width, bias=False)
        self.out = nn.Linear(model.heads * model.head_width, stream.width, bias=False)
        self.mlp_norm = Norm(stream.width, timed=timed)
        self.gate_up = nn.Linear(stream.width, 2 * stream.mlp_width, bias=False)
        self.down = nn.Linear(stream.mlp_width, stream.width, bias=False)

    def project(
        self, tokens: Tensor, rotation: Rotation, time: Tensor | None = None
    ) -> tuple[Tensor, KeyValue, Tensor | float]:
        """The first half of the layer: queries, keys and values, and the attention's gate."""
        normed, gate = self.attention_norm(tokens, time)
        heads = self.qkv(normed).unflatten(-1, (-1, self._head_width)).transpose(1, 2)
        query_key, value = heads.split([self._heads + 1, 1], dim=1)
        query, key = rotation.apply(query_key).split([self._heads, 1], dim=1)
        return query, KeyValue(key, value), gate

    def attend(
        self,
        tokens: Tensor,
        query: Tensor,
        gate: Tensor | float,
        context: KeyValue,
        visible: Tensor,
        time: Tensor | None = None,
    ) -> Tensor:
        """The second half. `visible` (batch, context tokens) is false for padding."""
        rows = query.flatten(1, 2)[:, None]  # the heads as more rows against the one key head
        attended = functional.scaled_dot_product_attention(rows, *context, visible[:, None, None])
        tokens = tokens + gate * self.out(attended.reshape(query.shape).transpose(1, 2).flatten(2))
        normed, gate = self.mlp_norm(tokens, time)
        gating, up = self.gate_up(normed).chunk(2, -1)
        output: Tensor = tokens + gate * self.down(functional.gelu(gating, approximate="tanh") * up)
        return output
