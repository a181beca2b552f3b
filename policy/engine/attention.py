"""Attention with all the query heads as rows against the one key head.

A chunk has too few rows to fill a GPU, so its keys are split between programs as well.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor


class Tile(NamedTuple):
    rows: int
    keys: int
    warps: int
    stages: int


CHUNK_TILE, PREFIX_TILE, BACKWARD_TILE = Tile(32, 32, 4, 2), Tile(64, 32, 8, 2), Tile(32, 32, 8, 1)
KEY_BLOCKS_PER_SPLIT = 4
# Finite, so that a split with nothing but padding gets no weight, and gives no NaN.
HIDDEN = tl.constexpr(-1e30)


@triton.jit
def _query_places(rows, HEADS: tl.constexpr, WIDTH: tl.constexpr):
    return (rows // HEADS * (HEADS + 2) + rows % HEADS)[:, None] * WIDTH + tl.arange(0, WIDTH)


@triton.jit
def _key_block(
    heads,
    cached,
    visible,
    block,
    own_count,
    cached_count,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    KEYS: tl.constexpr,
):
    """The cached tokens' blocks come first, then those of the queries' own tokens."""
    cached_blocks = tl.cdiv(cached_count, KEYS)
    is_own = block >= cached_blocks
    tokens = tl.where(is_own, block - cached_blocks, block) * KEYS + tl.arange(0, KEYS)
    exists = tokens < tl.where(is_own, own_count, cached_count)
    places = (tokens * (HEADS + 2) + HEADS)[:, None] * WIDTH + tl.arange(0, WIDTH)
    source = heads if is_own else cached
    key = tl.load(source + places, exists[:, None], other=0.0)
    value = tl.load(source + places + WIDTH, exists[:, None], other=0.0)
    is_seen = tl.load(visible + tl.where(is_own, cached_count, 0) + tokens, exists, other=0) != 0
    return key, value, is_seen, places, is_own


@triton.jit(do_not_specialize=["own_count", "cached_count", "blocks_per_split"])
def _attend(
    heads,
    cached,
    visible,
    outputs,
    log_sums,
    own_count,
    cached_count,
    blocks_per_split,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
):
    rows, split = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.program_id(1)
    is_row = rows < own_count * HEADS
    query = tl.load(heads + _query_places(rows, HEADS, WIDTH), is_row[:, None], other=0.0)
    peak, total = tl.full((ROWS,), HIDDEN, tl.float32), tl.zeros((ROWS,), tl.float32)
    mixed = tl.zeros((ROWS, WIDTH), tl.float32)
    for step in range(blocks_per_split):
        block = split * blocks_per_split + step
        key, value, is_seen, _, _ = _key_block(
            heads, cached, visible, block, own_count, cached_count, HEADS, WIDTH, KEYS
        )
        scores = tl.where(is_seen[None, :], tl.dot(query, key.T) * WIDTH**-0.5, HIDDEN)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        shares, fade = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        mixed = tl.dot(shares.to(value.dtype), value, mixed * fade[:, None])
        peak, total = new_peak, total * fade + tl.sum(shares, 1)
    places = split * own_count * HEADS + rows
    output = outputs + places[:, None] * WIDTH + tl.arange(0, WIDTH)
    tl.store(output, mixed / total[:, None], is_row[:, None])
    tl.store(log_sums + places, peak + tl.log(total), is_row)


@triton.jit(do_not_specialize=["split_count"])
def _merge(
    outputs, log_sums, output, log_sum, split_count, WIDTH: tl.constexpr, MOST: tl.constexpr
):
    row, splits, columns = tl.program_id(0), tl.arange(0, MOST), tl.arange(0, WIDTH)
    places, is_split = splits * tl.num_programs(0) + row, splits < split_count
    logs = tl.load(log_sums + places, is_split, other=HIDDEN)
    shares = tl.exp(logs - tl.max(logs))
    parts = tl.load(outputs + places[:, None] * WIDTH + columns, is_split[:, None], other=0.0)
    tl.store(output + row * WIDTH + columns, tl.sum(parts * shares[:, None], 0) / tl.sum(shares))
    tl.store(log_sum + row, tl.max(logs) + tl.log(tl.sum(shares)))


@triton.jit(do_not_specialize=["own_count", "cached_count"])
def _attend_backward(
    heads,
    cached,
    visible,
    output,
    log_sum,
    to_output,
    to_heads,
    own_count,
    cached_count,
    BLOCKS_PER_SPLIT: tl.constexpr,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
):
    """The cached keys and values do not depend on the actions, so they get no gradient."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    is_row, query_places = (rows < own_count * HEADS)[:, None], _query_places(rows, HEADS, WIDTH)
    query = tl.load(heads + query_places, is_row, other=0.0)
    output_places = rows[:, None] * WIDTH + tl.arange(0, WIDTH)
    pull = tl.load(to_output + output_places, is_row, other=0.0)
    mixed = tl.load(output + output_places, is_row, other=0.0)
    mean_pull = tl.sum(pull.to(tl.float32) * mixed, 1)[:, None]
    logs = tl.load(log_sum + rows[:, None], is_row, other=0.0)
    to_query = tl.zeros((ROWS, WIDTH), tl.float32)
    for step in range(BLOCKS_PER_SPLIT):
        block = tl.program_id(1) * BLOCKS_PER_SPLIT + step
        key, value, is_seen, places, is_own = _key_block(
            heads, cached, visible, block, own_count, cached_count, HEADS, WIDTH, KEYS
        )
        scores = tl.where(is_seen[None, :], tl.dot(query, key.T) * WIDTH**-0.5, HIDDEN)
        shares = tl.exp(scores - logs)
        to_scores = (shares * (tl.dot(pull, value.T) - mean_pull) * WIDTH**-0.5).to(key.dtype)
        to_query = tl.dot(to_scores, key, to_query)
        if is_own:
            to_key = tl.dot(to_scores.T, query)
            tl.atomic_add(to_heads + places, to_key, is_seen[:, None], sem="relaxed")
            to_value = tl.dot(shares.to(key.dtype).T, pull)
            tl.atomic_add(to_heads + places + WIDTH, to_value, is_seen[:, None], sem="relaxed")
    tl.atomic_add(to_heads + query_places, to_query, is_row, sem="relaxed")


class Attention(torch.autograd.Function):
    """`heads` and `cached` are (tokens, heads + 2, width). Only `heads` gets a gradient."""

    @staticmethod
    def forward(ctx: Any, heads: Tensor, cached: Tensor, visible: Tensor) -> Tensor:
        tile = CHUNK_TILE if len(cached) else PREFIX_TILE
        counts, (query_heads, width) = (len(heads), len(cached)), _head_sizes(heads)
        rows, blocks = len(heads) * query_heads, _key_blocks(counts, tile)
        per_split = KEY_BLOCKS_PER_SPLIT if len(cached) else blocks
        splits = triton.cdiv(blocks, per_split)
        output, log_sum = heads.new_empty(rows, width), heads.new_empty(rows, dtype=torch.float32)
        parts = output, log_sum
        if splits > 1:
            parts = log_sum.new_empty(splits, rows, width), log_sum.new_empty(splits, rows)
        _attend[triton.cdiv(rows, tile.rows), splits](
            *(heads, cached if len(cached) else heads, visible, *parts, *counts, per_split),
            *(query_heads, width, tile.rows, tile.keys),
            num_warps=tile.warps,
            num_stages=tile.stages,
        )
        if splits > 1:
            most = max(16, triton.next_power_of_2(splits))  # the same for every prompt
            _merge[(rows,)](*parts, output, log_sum, splits, width, most)
        ctx.save_for_backward(heads, cached, visible, output, log_sum)
        return output

    @staticmethod
    def backward(ctx: Any, to_output: Tensor) -> tuple[Tensor, None, None]:
        (heads, cached, *saved), tile = ctx.saved_tensors, BACKWARD_TILE
        counts, to_heads = (len(heads), len(cached)), torch.zeros_like(heads, dtype=torch.float32)
        splits = triton.cdiv(_key_blocks(counts, tile), KEY_BLOCKS_PER_SPLIT)
        _attend_backward[triton.cdiv(len(to_output), tile.rows), splits](
            *(heads, cached if len(cached) else heads, *saved, to_output.contiguous(), to_heads),
            *(*counts, KEY_BLOCKS_PER_SPLIT, *_head_sizes(heads), tile.rows, tile.keys),
            num_warps=tile.warps,
            num_stages=tile.stages,
        )
        return to_heads.type_as(heads), None, None


def _head_sizes(heads: Tensor) -> tuple[int, int]:
    return heads.shape[1] - 2, heads.shape[2]


def _key_blocks(token_counts: tuple[int, int], tile: Tile) -> int:
    return sum(triton.cdiv(count, tile.keys) for count in token_counts)
