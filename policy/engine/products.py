"""Products with what follows them, for one chunk's rows or for the prefix's."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor


class Tile(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int


# A chunk's rows fit one tile, so reading the weights is the cost, and every multiprocessor
# needs a share of them. All of these fit the 99 KB of shared memory that an RTX 4090 allows.
FEW_ROWS = 64
HEADS_TILE, GATED_TILE = Tile(64, 16, 128, 4, 4), Tile(64, 32, 128, 4, 4)
SPLIT_TILE, SPLITS = Tile(64, 32, 128, 4, 4), 4
PREFIX_TILE = Tile(128, 64, 64, 8, 4)
BACKWARD_COLUMNS = 512


@triton.jit
def _gelu_share(gating):
    """The tanh form of GELU is its input times this."""
    return tl.sigmoid(1.5957691216057308 * (gating + 0.044715 * gating * gating * gating))


@triton.jit
def _tile(matrix, rows, is_row, at, WIDTH: tl.constexpr, DEPTH: tl.constexpr):
    inner = at + tl.arange(0, DEPTH)
    mask = is_row[:, None] & (inner < WIDTH)[None, :]
    return tl.load(matrix + rows[:, None] * WIDTH + inner[None, :], mask, other=0.0)


@triton.jit
def _turn(cos, sin, rows, pairs, mask, PAIRS: tl.constexpr, HALF: tl.constexpr):
    """The value head, which is the last, stays as it is."""
    places, mask = rows * HALF + pairs % HALF, mask & (pairs < PAIRS - HALF)
    return tl.load(cos + places, mask, other=1.0), tl.load(sin + places, mask, other=0.0)


@triton.jit
def _paired_product(
    inputs,
    weight,
    output,
    kept,
    cos,
    sin,
    row_count,
    WIDTH: tl.constexpr,
    PAIRS: tl.constexpr,
    HALF: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
):
    """Each column is made with its partner, HALF further on, which RoPE or the gate needs."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    pairs = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    columns = pairs // HALF * 2 * HALF + pairs % HALF
    first, second = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    for at in range(0, WIDTH, DEPTH):
        block = _tile(inputs, rows, rows < row_count, at, WIDTH, DEPTH)
        first = tl.dot(block, _tile(weight, columns, pairs < PAIRS, at, WIDTH, DEPTH).T, first)
        partners = _tile(weight, columns + HALF, pairs < PAIRS, at, WIDTH, DEPTH)
        second = tl.dot(block, partners.T, second)
    mask = (rows < row_count)[:, None] & (pairs < PAIRS)[None, :]
    places = rows[:, None] * 2 * PAIRS + columns[None, :]
    if cos is not None:
        c, s = _turn(cos, sin, rows[:, None], pairs[None, :], mask, PAIRS, HALF)
        tl.store(output + places, first * c - second * s, mask)
        tl.store(output + places + HALF, second * c + first * s, mask)
    else:
        hidden = first * _gelu_share(first) * second
        tl.store(output + rows[:, None] * PAIRS + pairs[None, :], hidden, mask)
        if kept is not None:
            tl.store(kept + places, first, mask)
            tl.store(kept + places + HALF, second, mask)


@triton.jit
def _unpair(
    gradient,
    output,
    kept,
    cos,
    sin,
    PAIRS: tl.constexpr,
    HALF: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """Carries a gradient back through RoPE or the gate, to the bare product."""
    row, pairs = tl.program_id(0), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    places, mask = row * 2 * PAIRS + pairs // HALF * 2 * HALF + pairs % HALF, pairs < PAIRS
    if cos is not None:
        c, s = _turn(cos, sin, row, pairs, mask, PAIRS, HALF)
        a, b = tl.load(gradient + places, mask), tl.load(gradient + places + HALF, mask)
        first, second = a * c + b * s, b * c - a * s
    else:
        pull = tl.load(gradient + row * PAIRS + pairs, mask).to(tl.float32)
        gating = tl.load(kept + places, mask).to(tl.float32)
        share = _gelu_share(gating)
        steepness = 1.5957691216057308 * (1 + 3 * 0.044715 * gating * gating)
        slope = share + gating * share * (1 - share) * steepness
        first, second = pull * slope * tl.load(kept + places + HALF, mask), pull * gating * share
    tl.store(output + places, first, mask)
    tl.store(output + places + HALF, second, mask)


@triton.jit
def _split_product(
    inputs,
    weight,
    parts,
    row_count,
    WIDTH: tl.constexpr,
    OUTPUTS: tl.constexpr,
    SHARE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
):
    rows, split = tl.arange(0, ROWS), tl.program_id(1)
    columns = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for step in range(0, SHARE, DEPTH):
        at = split * SHARE + step
        block = _tile(inputs, rows, rows < row_count, at, WIDTH, DEPTH)
        total = tl.dot(block, _tile(weight, columns, columns < OUTPUTS, at, WIDTH, DEPTH).T, total)
    places = (split * row_count + rows[:, None]) * OUTPUTS + columns[None, :]
    tl.store(parts + places, total, (rows < row_count)[:, None] & (columns < OUTPUTS)[None, :])


class PairedProduct(torch.autograd.Function):
    """With `cos` and `sin` it gives the rotated heads, and without them the gated hidden layer."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, cos: Tensor | None, sin: Tensor | None
    ) -> Tensor:
        (rows, width), pairs = inputs.shape, len(weight) // 2
        ctx.half = pairs if cos is None else cos.shape[-1]
        output = inputs.new_empty(rows, pairs if cos is None else 2 * pairs)
        keeps = cos is None and ctx.needs_input_grad[0]
        kept = inputs.new_empty(rows, 2 * pairs) if keeps else None
        tile = PREFIX_TILE if rows > FEW_ROWS else GATED_TILE if cos is None else HEADS_TILE
        _paired_product[triton.cdiv(rows, tile.rows), triton.cdiv(pairs, tile.columns)](
            *(inputs, weight, output, kept, cos, sin, rows, width, pairs, ctx.half, *tile[:3]),
            num_warps=tile.warps,
            num_stages=tile.stages,
        )
        ctx.save_for_backward(weight, kept, cos, sin)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        weight, kept, cos, sin = ctx.saved_tensors
        rows, pairs = len(gradient), len(weight) // 2
        unpaired = gradient.new_empty(rows, 2 * pairs)
        _unpair[rows, triton.cdiv(pairs, BACKWARD_COLUMNS)](
            gradient.contiguous(), unpaired, kept, cos, sin, pairs, ctx.half, BACKWARD_COLUMNS
        )
        return unpaired @ weight, None, None, None


def product_in_parts(inputs: Tensor, weight: Tensor) -> Tensor:
    """(parts, rows, outputs), whose sum is the product. With many rows, cuBLAS needs no help."""
    (rows, width), outputs, tile = inputs.shape, len(weight), SPLIT_TILE
    if rows > FEW_ROWS:
        return (inputs @ weight.T)[None]
    share = triton.cdiv(width, SPLITS * tile.depth) * tile.depth
    parts = inputs.new_empty(triton.cdiv(width, share), rows, outputs, dtype=torch.float32)
    _split_product[triton.cdiv(outputs, tile.columns), len(parts)](
        *(inputs, weight, parts, rows, width, outputs, share, *tile[:3]),
        num_warps=tile.warps,
        num_stages=tile.stages,
    )
    return parts
