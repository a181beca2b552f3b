"""Which of π0.5's weights learn, and how its training is made to fit a device.

Weights, gradients and moments are in float32, since at a learning rate of 2.5e-6 half precision
would round most updates away. Only the products run in bfloat16, as they do when it is served.
"""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils.checkpoint import checkpoint

from evorl.policy.config import ModelConfig
from evorl.policy.gemma import Block
from evorl.policy.model import Pi05
from evorl.policy.product import Product
from evorl.policy.vision import VisionBlock
from evorl.spec.errors import PolicyError
from evorl.training.settings import Tuned
from evorl.training.tuning.adapters import add_adapters

USABLE_SHARE = 0.94  # workspaces, and the gaps between tensors, take the rest
USUAL_PROMPT_TOKENS = 96
COMPILED_SHARE = 0.8  # of what a layer keeps for its backward pass
LEAST_EFFICIENT_BATCH = 3  # below this, recomputing for a larger one is quicker


class Device(NamedTuple):
    memory_bytes: float
    has_bf16: bool
    shards: int = 1

    @property
    def compiles(self) -> bool:
        return self.has_bf16 and self.shards == 1  # FSDP's hooks would break each layer's graph


class Footprint(NamedTuple):
    micro_batch: int
    recomputes: bool  # each layer runs again in the backward pass, in place of being kept


def choose_weights(model: Pi05, tuned: Tuned) -> Pi05:
    model.requires_grad_(tuned == "all")
    if tuned == "lora":
        add_adapters(model)
    if tuned == "expert":
        for part in (model.expert, model.expert_norm, model.time_in, model.time_out):
            part.requires_grad_()
    for part in (model.action_in, model.action_out):
        part.requires_grad_()
    return model


def set_up(model: Pi05, footprint: Footprint, *, has_bf16: bool, compiles: bool) -> None:
    for module in model.modules():
        if isinstance(module, Product) and has_bf16:
            module.precision = torch.bfloat16
        if isinstance(module, Block | VisionBlock):
            run: Any = torch.compile(module.forward) if compiles else module.forward
            if footprint.recomputes:
                run = partial(checkpoint, run, use_reentrant=False)
            module.forward = run  # type: ignore[method-assign]


def plan_footprint(
    config: ModelConfig, tuned: Tuned, cameras: int, device: Device, rows: int
) -> Footprint:
    """For this many rows of each batch. Refuses at once what cannot fit."""
    for recomputes in (False, True):
        fixed, each = needed_bytes(config, tuned, cameras, device, recomputes=recomputes)
        fitting = int((USABLE_SHARE * device.memory_bytes - fixed) / each)
        if fitting >= (1 if recomputes else min(rows, LEAST_EFFICIENT_BATCH)):
            return Footprint(min(rows, fitting), recomputes)
    remedy = "--tune lora, --fsdp over several GPUs, or" if tuned == "all" else "a larger GPU, or"
    raise PolicyError(
        f"This training needs {(fixed + each) / USABLE_SHARE / 1e9:.0f} GB, and the device has "
        f"{device.memory_bytes / 1e9:.0f} GB free. Use {remedy} --preset small."
    )


def needed_bytes(
    config: ModelConfig, tuned: Tuned, cameras: int, device: Device, *, recomputes: bool
) -> tuple[float, float]:
    """Whatever the batch, and for each sample. `benchmarks/train_memory.py` checks them."""
    model = choose_weights(Pi05.hollow(config), tuned)
    state = sum(it.nbytes * (4 if it.requires_grad else 1) for it in model.parameters())
    # A layer's gradient is made before it is added. FSDP also gathers the embedding, and its own.
    passing = model.embedding.weight.nbytes * (0.3 + 3 * (device.shards > 1))
    size, vision = 2 if device.has_bf16 else 4, config.vision
    patches = cameras * (vision.image_px // vision.patch_px) ** 2
    stacks: list[tuple[Any, int, int, int]] = [
        (model.expert, config.chunk_steps, 3 * config.expert.mlp_width, config.expert.width),
        (
            model.prefix,
            patches + USUAL_PROMPT_TOKENS,
            4 * config.prefix.mlp_width,
            config.prefix.width,
        ),
        (model.vision.blocks, patches, 2 * vision.mlp_width, vision.width),
    ]
    copies = each = largest_layer = 0.0
    for blocks, tokens, hidden, width in stacks:
        layer = tokens * (size * (hidden + 5 * width) + 12 * width)
        largest_layer = max(largest_layer, layer)
        if tuned != "expert" or blocks is model.expert:
            each += len(blocks) * (tokens * width * (4 + 3 * size) if recomputes else layer)
            if not recomputes and (device.has_bf16 or device.shards > 1):
                copies += size * sum(it.numel() for it in blocks.parameters())
    if device.compiles and tuned == "all" and not recomputes:
        each *= COMPILED_SHARE
    return state / device.shards + passing + copies, each + (1 + 2 * recomputes) * largest_layer
