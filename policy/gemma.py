"""Gemma's layers, as both the prefix and the action expert use them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from evorl.policy.config import ModelConfig, StreamConfig
from evorl.policy.operations import Modulation, Operations, Rotation


class Norm(nn.Module):
    """An RMS norm's weights. In the expert, the flow time sets its scale, shift and gate."""

    def __init__(self, width: int, *, timed: bool) -> None:
        super().__init__()
        if timed:
            self.modulation = nn.Linear(width, 3 * width)
        else:
            self.scale = nn.Parameter(torch.zeros(width))


class Block(nn.Module):
    def __init__(self, model: ModelConfig, stream: StreamConfig, *, timed: bool) -> None:
        super().__init__()
        self.attention_norm = Norm(stream.width, timed=timed)
        self.qkv = nn.Linear(stream.width, (model.heads + 2) * model.head_width, bias=False)
        self.out = nn.Linear(model.heads * model.head_width, stream.width, bias=False)
        self.mlp_norm = Norm(stream.width, timed=timed)
        self.gate_up = nn.Linear(stream.width, 2 * stream.mlp_width, bias=False)
        self.down = nn.Linear(stream.mlp_width, stream.width, bias=False)

    def heads(self, ops: Operations, normed: Tensor, rotation: Rotation) -> Tensor:
        return ops.heads(normed, self.qkv.weight, rotation)

    def forward(
        self, ops: Operations, tokens: Tensor, attended: Tensor, norms: Sequence[Modulation]
    ) -> tuple[Tensor, Tensor]:
        """All that follows the attention. `norms` are this layer's two, and the one after it."""
        first, second, following = norms
        tokens, normed = ops.add_and_norm(tokens, attended, self.out.weight, first.gate, second)
        hidden = ops.gated(normed, self.gate_up.weight)
        return ops.add_and_norm(tokens, hidden, self.down.weight, second.gate, following)
