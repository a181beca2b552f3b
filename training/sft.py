"""Plain training on demonstrations."""

import os
from collections.abc import Iterator
from math import cos, isfinite, pi

import numpy as np
import torch

from evorl.policy.checkpoint import Checkpoint
from evorl.policy.config import ModelConfig
from evorl.policy.flow import draw_flow_times, flow_loss
from evorl.policy.inference import best_device
from evorl.policy.model import Pi05
from evorl.spec.errors import PolicyError
from evorl.spec.record import Record
from evorl.training.demonstrations import Demonstrations

WARM_UP_SHARE = 0.03
MAX_GRADIENT_NORM = 1.0


class Recipe(Record):
    steps: int
    batch_size: int
    learning_rate: float
    # On the normalised state. Without it, a small model follows the state and ignores the images.
    state_noise: float
    seed: int = 0


RECIPES = {
    "small": Recipe(steps=3000, batch_size=32, learning_rate=2e-3, state_noise=0.5),
    "full": Recipe(steps=30_000, batch_size=32, learning_rate=2.5e-5, state_noise=0.0),
}


def require_memory(config: ModelConfig) -> None:
    """Refuse at once a model whose weights, gradients and optimiser state cannot fit."""
    with torch.device("meta"):
        needed = 16 * sum(weight.numel() for weight in Pi05(config).parameters())
    present = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if best_device().type == "cuda":
        present = torch.cuda.mem_get_info()[1]
    if needed > present:
        raise PolicyError(
            f"Training this model needs over {needed / 1e9:.0f} GB, and the {best_device().type} "
            f"has {present / 1e9:.0f} GB. Use --preset small, or a larger GPU."
        )


def train(checkpoint: Checkpoint, data: Demonstrations, recipe: Recipe) -> Iterator[float]:
    """Update the checkpoint's model in place, and yield each step's loss."""
    device, transforms = best_device(), checkpoint.transforms
    model = checkpoint.model.to(device).train()
    optimiser = torch.optim.AdamW(
        model.parameters(), recipe.learning_rate, betas=(0.9, 0.95), weight_decay=0.01, fused=True
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: _rate(step, recipe.steps))
    random, generator = (
        np.random.default_rng(recipe.seed),
        torch.Generator().manual_seed(recipe.seed),
    )
    for step in range(recipe.steps):
        frames = data.starts.draw(random, recipe.batch_size)
        states, images = data.reader.states(frames).astype(float), data.reader.images(frames)
        state_noise = random.normal(0, recipe.state_noise, states.shape)
        observation = transforms.observation(images, data.reader.tasks(frames), states, state_noise)
        targets, valid = data.reader.chunks(frames, model.config.chunk_steps, data.starts)
        actions = transforms.encode_actions(targets.astype(float), states)
        noise = torch.randn(actions.shape, generator=generator)
        flow = (actions, torch.from_numpy(valid), noise, draw_flow_times(len(frames), generator))
        loss = flow_loss(model, observation.to(device), *(part.to(device) for part in flow))
        if not isfinite(value := loss.item()):
            raise PolicyError(
                f"The loss stopped being a number at step {step}; lower --learning-rate."
            )
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_GRADIENT_NORM, foreach=True)
        optimiser.step()
        schedule.step()
        yield value


def _rate(step: int, steps: int) -> float:
    """A linear warm-up, then a cosine down to nothing."""
    return min(1, (step + 1) / (WARM_UP_SHARE * steps)) * (1 + cos(pi * step / steps)) / 2
