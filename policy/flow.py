"""Flow matching: the training loss, and sampling with real-time chunking (arXiv 2506.07339)."""

from collections.abc import Callable
from math import e
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from evorl.policy.model import Observation, Pi05

RtcMode = Literal["exact", "identity", "none"]
Velocity = Callable[[Tensor, float], Tensor]

MAX_GUIDANCE = 5.0


class Guide(NamedTuple):
    """What the new chunk should agree with, and how much, by step and joint."""

    actions: Tensor
    weights: Tensor
    exact: bool  # whether to carry the error back through the model's Jacobian


def draw_flow_times(count: int, generator: torch.Generator) -> Tensor:
    """0.001 + 0.999·Beta(1.5, 1), by its inverse distribution function."""
    return 0.001 + 0.999 * torch.rand(count, generator=generator) ** (1 / 1.5)


def flow_loss(
    model: Pi05,
    observation: Observation,
    actions: Tensor,
    valid: Tensor,
    noise: Tensor,
    time: Tensor,
) -> Tensor:
    """The mean squared error of the velocity, over the steps that `valid` marks."""
    noisy = torch.lerp(actions, noise, time[:, None, None])
    errors = model.velocity(model.encode(observation), noisy, time) - (noise - actions)
    return errors.square().mean(-1)[valid].mean()


def overlap_weights(chunk_steps: int, delay_steps: int, overlap_steps: int) -> Tensor:
    """1 for steps that play during inference, fading to 0 where the old chunk runs out."""
    steps = torch.arange(chunk_steps)
    closeness = ((overlap_steps - steps) / (overlap_steps - delay_steps + 1)).clamp(0, 1)
    return closeness * closeness.expm1() / (e - 1)


def guided(velocity: Velocity, noisy: Tensor, time: float, guide: Guide) -> Tensor:
    with torch.set_grad_enabled(guide.exact):
        noisy = noisy.detach().requires_grad_(guide.exact)
        plain = velocity(noisy, time)
        denoised = noisy - time * plain
    pull = guide.weights * (guide.actions - denoised.detach())
    if guide.exact:
        (pull,) = torch.autograd.grad(denoised, noisy, pull)
    signal = 1 - time
    gain = min(MAX_GUIDANCE, (signal**2 + time**2) / (signal * time)) if signal else MAX_GUIDANCE
    return plain.detach() - gain * pull


@torch.no_grad()
def sample(
    model: Pi05, observation: Observation, noise: Tensor, guide: Guide | None = None
) -> Tensor:
    prefix, steps = model.encode(observation), model.config.flow_steps

    def velocity(noisy: Tensor, time: float) -> Tensor:
        return model.velocity(prefix, noisy, torch.full((len(noisy),), time, device=noisy.device))

    actions = noise
    for step in range(steps):
        time = 1 - step / steps
        flow = guided(velocity, actions, time, guide) if guide else velocity(actions, time)
        actions = actions - flow / steps
    return actions
