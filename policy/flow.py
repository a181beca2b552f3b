"""Flow matching: the training loss, and sampling with real-time chunking (arXiv 2506.07339)."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from evorl.policy.model import Observation, Pi05
from evorl.policy.operations import PLAIN, Operations
from evorl.policy.rtc import Guide

Velocity = Callable[[Tensor], Tensor]


def flow_times(uniform: Tensor) -> Tensor:
    """0.001 + 0.999·Beta(1.5, 1), by its inverse distribution function."""
    times: Tensor = 0.001 + 0.999 * uniform ** (1 / 1.5)
    return times


def flow_errors(
    model: Pi05,
    observation: Observation,
    actions: Tensor,
    noise: Tensor,
    time: Tensor,
    clean: Tensor | None = None,
) -> Tensor:
    """The velocity's squared errors. `clean` marks steps given as they are (arXiv 2512.05964)."""
    noisy = torch.lerp(actions, noise, time[:, None, None])
    modulations = model.modulations(time[:, None])
    if clean is not None:
        noisy = torch.where(clean[..., None], actions, noisy)
        at_zero = model.modulations(time.new_zeros(1, 1))
        modulations = torch.where(clean[..., None], at_zero, modulations)
    velocity = model.velocity(model.encode(observation), noisy, modulations)
    return (velocity - (noise - actions)).square()


def guided(velocity: Velocity, noisy: Tensor, time: float, guide: Guide) -> Tensor:
    is_exact = guide.mode == "exact"
    with torch.set_grad_enabled(is_exact):
        noisy = noisy.detach().requires_grad_(is_exact)
        plain = velocity(noisy)
        denoised = torch.add(noisy, plain, alpha=-time)
    pull = guide.weights * (guide.actions - denoised.detach())
    if is_exact:
        (pull,) = torch.autograd.grad(denoised, noisy, pull)
    signal = 1 - time
    gain = (signal**2 + time**2) / (signal * time) if signal else guide.max_gain
    return torch.add(plain.detach(), pull, alpha=-min(gain, guide.max_gain))


@torch.no_grad()
def step_modulations(model: Pi05) -> Tensor:
    """For each Euler step's time, and last for that of clean actions. No input changes them."""
    steps, device = model.config.flow_steps, model.action_in.weight.device
    times = 1 - torch.arange(steps + 1, dtype=torch.float64, device=device) / steps
    return model.modulations(times.float()[:, None, None]).transpose(0, 1).contiguous()


@torch.no_grad()
def sample(
    model: Pi05,
    observation: Observation,
    noise: Tensor,
    guide: Guide | None = None,
    ops: Operations = PLAIN,
    modulations: Tensor | None = None,
) -> Tensor:
    prefix, steps = model.encode(observation, ops), model.config.flow_steps
    modulations = step_modulations(model) if modulations is None else modulations
    held = guide.weights[..., :1] > 0 if guide and guide.mode == "trained" else None
    actions = noise
    for step in range(steps):
        now = modulations[step]
        if guide and held is not None:
            actions = torch.where(held, guide.actions, actions)
            now = torch.where(held, modulations[steps], now)
        velocity = partial(model.velocity, prefix, modulations=now, ops=ops)
        if guide and held is None:
            flow = guided(velocity, actions, 1 - step / steps, guide)
        else:
            flow = velocity(actions)
        actions = torch.add(actions, flow, alpha=-1 / steps)
    return torch.where(held, guide.actions, actions) if guide and held is not None else actions
