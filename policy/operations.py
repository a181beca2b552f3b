"""The steps of a Gemma layer, in plain torch. The engine has a kernel for each.

Whatever the products' precision, the residual stream and the norms stay in float32.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from evorl.policy.product import Product

NORM_EPSILON = 1e-6
ROPE_BASE = 10_000.0


class Rotation(NamedTuple):
    """Each (batch, tokens, half a head's width)."""

    cos: Tensor
    sin: Tensor

    @classmethod
    def at(cls, positions: Tensor, head_width: int) -> "Rotation":
        exponents = torch.arange(0, head_width, 2, device=positions.device).float() / head_width
        angles = positions[..., None] / ROPE_BASE**exponents
        return cls(angles.cos(), angles.sin())


class Modulation(NamedTuple):
    """What a norm does to its output, and how much of the next update is let through."""

    scale: Tensor
    shift: Tensor | None = None
    gate: Tensor | None = None


class Operations:
    def norm(self, tokens: Tensor, modulation: Modulation) -> Tensor:
        normed = tokens * torch.rsqrt(tokens.square().mean(-1, keepdim=True) + NORM_EPSILON)
        scale, shift, _ = modulation
        return normed * (1 + scale) if shift is None else torch.addcmul(shift, normed, 1 + scale)

    def heads(self, normed: Tensor, layer: Product, rotation: Rotation) -> Tensor:
        """(batch, tokens, heads + 2, head width): the queries, the one key, and the one value."""
        cos, sin = (part[:, :, None] for part in rotation)
        heads = layer(normed).unflatten(-1, (-1, 2 * cos.shape[-1]))
        turning, value = heads.split([heads.shape[2] - 1, 1], dim=2)
        first, second = turning.chunk(2, -1)
        turned = torch.cat([first * cos - second * sin, second * cos + first * sin], -1)
        return torch.cat([turned.type_as(value), value], dim=2)

    def attention(self, heads: Tensor, cached: Tensor | None, visible: Tensor) -> Tensor:
        """To the cached heads' tokens, then to its own. `visible` is false for padding."""
        queries, context = heads.split([heads.shape[2] - 2, 2], dim=2)
        if cached is not None:
            context = torch.cat([cached[:, :, -2:], context], dim=1)
        rows = queries.flatten(1, 2)[:, None]  # the heads as more rows against the one key head
        key, value = context[:, None].unbind(3)
        attended = functional.scaled_dot_product_attention(rows, key, value, visible[:, None, None])
        return attended.reshape(*heads.shape[:2], -1)

    def gated(self, normed: Tensor, layer: Product) -> Tensor:
        gating, up = layer(normed).chunk(2, -1)
        hidden: Tensor = functional.gelu(gating, approximate="tanh") * up
        return hidden

    def add_and_norm(
        self, tokens: Tensor, inputs: Tensor, layer: Product, gate: Tensor | None, then: Modulation
    ) -> tuple[Tensor, Tensor]:
        """The residual stream with a product added, and the same through the next norm."""
        update = layer(inputs)
        tokens = tokens + (update if gate is None else gate * update)
        return tokens, self.norm(tokens, then)


PLAIN = Operations()
