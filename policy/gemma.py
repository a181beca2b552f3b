"""Gemma's layers, as both the prefix and the action expert use them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from evorl.policy.config import ModelConfig, StreamConfig
from evorl.policy.operations import Modulation, Operations, Rotation
from evorl.policy.product import Product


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
        self.qkv = Product(stream.width, (model.heads + 2) * model.head_width, bias=False)
        self.out = Product(model.heads * model.head_width, stream.width, bias=False)
        self.mlp_norm = Norm(stream.width, timed=timed)
        self.gate_up = Product(stream.width, 2 * stream.mlp_width, bias=False)
        self.down = Product(stream.mlp_width, stream.width, bias=False)

    def heads(self, ops: Operations, normed: Tensor, rotation: Rotation) -> Tensor:
        return ops.heads(normed, self.qkv, rotation)

    def forward(
        self, ops: Operations, tokens: Tensor, attended: Tensor, norms: Sequence[Modulation]
    ) -> tuple[Tensor, Tensor]:
        """All that follows the attention. `norms` are this layer's two, and the one after it."""
        first, second, following = norms
        tokens, normed = ops.add_and_norm(tokens, attended, self.out, first.gate, second)
        hidden = ops.gated(normed, self.gate_up)
        return ops.add_and_norm(tokens, hidden, self.down, second.gate, following)
