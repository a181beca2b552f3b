"""Summing a product's parts, adding them to the residual stream, and the next norm, in one pass."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from evorl.policy.engine.products import product_in_parts
from evorl.policy.operations import NORM_EPSILON


@triton.jit
def _add_and_norm(
    tokens,
    parts,
    gate,
    scale,
    shift,
    added,
    normed,
    modulation_stride,
    EPSILON: tl.constexpr,
    PARTS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    places, own, mask = row * WIDTH + columns, row * modulation_stride + columns, columns < WIDTH
    update = tl.zeros((BLOCK,), tl.float32)
    for part in tl.static_range(PARTS):
        update += tl.load(parts + part * tl.num_programs(0) * WIDTH + places, mask, other=0.0)
    if gate is not None:
        update *= tl.load(gate + own, mask, other=0.0)
    total = tl.load(tokens + places, mask, other=0.0) + update
    tl.store(added + places, total, mask)
    result = total * tl.rsqrt(tl.sum(total * total) / WIDTH + EPSILON)
    result *= 1 + tl.load(scale + own, mask)
    if shift is not None:
        result += tl.load(shift + own, mask)
    tl.store(normed + places, result, mask)


@triton.jit
def _add_and_norm_backward(
    added,
    to_added,
    to_normed,
    gate,
    scale,
    to_tokens,
    to_product,
    modulation_stride,
    EPSILON: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    places, own, mask = row * WIDTH + columns, row * modulation_stride + columns, columns < WIDTH
    total = tl.load(added + places, mask, other=0.0)
    shrink = tl.rsqrt(tl.sum(total * total) / WIDTH + EPSILON)
    unit = total * shrink
    pull = tl.load(to_normed + places, mask, other=0.0) * (
        1 + tl.load(scale + own, mask, other=0.0)
    )
    pull = shrink * (pull - unit * tl.sum(pull * unit) / WIDTH) + tl.load(to_added + places, mask)
    tl.store(to_tokens + places, pull, mask)
    if gate is not None:
        pull *= tl.load(gate + own, mask)
    tl.store(to_product + places, pull, mask)


class AddAndNorm(torch.autograd.Function):
    """The gate, scale and shift are laid out alike: one row for all tokens, or a row for each."""

    @staticmethod
    def forward(
        ctx: Any,
        tokens: Tensor,
        inputs: Tensor,
        weight: Tensor,
        gate: Tensor | None,
        scale: Tensor,
        shift: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        (rows, width), parts = tokens.shape, product_in_parts(inputs, weight)
        added, normed = torch.empty_like(tokens), torch.empty_like(tokens, dtype=weight.dtype)
        ctx.stride = scale.stride(-2) if scale.numel() > width else 0
        _add_and_norm[(rows,)](
            *(tokens, parts, gate, scale, shift, added, normed, ctx.stride),
            *(NORM_EPSILON, len(parts), width, triton.next_power_of_2(width)),
        )
        ctx.save_for_backward(added, weight, gate, scale)
        return added, normed

    @staticmethod
    def backward(ctx: Any, to_added: Tensor, to_normed: Tensor) -> tuple[Tensor | None, ...]:
        added, weight, gate, scale = ctx.saved_tensors
        rows, width = added.shape
        to_tokens, to_product = torch.empty_like(added), torch.empty_like(added, dtype=weight.dtype)
        _add_and_norm_backward[(rows,)](
            *(added, to_added.contiguous(), to_normed.contiguous(), gate, scale),
            *(
                to_tokens,
                to_product,
                ctx.stride,
                NORM_EPSILON,
                width,
                triton.next_power_of_2(width),
            ),
        )
        return to_tokens, to_product @ weight, None, None, None, None
