"""Gradient descent on any number of devices, for every model that we train.

A batch depends on the seed and the step alone. So the result does not depend on how the batch is
split, and a run needs only its weights and its optimiser's state to go on exactly.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, cos, isfinite, pi
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, FullyShardedDataParallelPlugin
from accelerate.utils import send_to_device
from torch import nn
from torch.utils.data import DataLoader, Dataset

from evorl.spec.errors import EvorlError, PolicyError
from evorl.training.settings import Schedule
from evorl.training.team import Team

MAX_GRADIENT_NORM = 1.0
MAX_USUAL_WORKERS = 8


@dataclass(frozen=True)
class Course:
    objective: nn.Module  # takes some rows of a batch, and gives their part of its mean loss
    load: Callable[[int, slice], Any]  # those rows, at a step
    schedule: Schedule
    micro_batch: int  # the most rows that a device takes at once
    sharded_layers: Sequence[str] = ()  # the classes that FSDP gathers one at a time
    has_unused_weights: bool = False
    is_quick_to_load: bool = False


def learning_rate(schedule: Schedule, step: int) -> float:
    warmth = min(1, (step + 1) / max(1, schedule.warm_up_share * schedule.steps))
    fall = (1 - schedule.final_share) * (1 - cos(pi * step / schedule.steps)) / 2
    return schedule.learning_rate * warmth * (1 - fall)


class Trainer:
    def __init__(self, team: Team, course: Course) -> None:
        self.team, self.course = team, course
        self._parts = _split(course.schedule.batch_size, course.micro_batch, team)
        self.accelerator = _accelerator(team, course)
        if not self.accelerator.is_fsdp2:
            course.objective.to(team.device)
        weights = [it for it in course.objective.parameters() if it.requires_grad]
        optimiser = torch.optim.AdamW(weights, betas=(0.9, 0.95), weight_decay=0.01, fused=True)
        self.model, prepared = self.accelerator.prepare(course.objective.train(), optimiser)
        self.optimiser: torch.optim.Optimizer = prepared.optimizer

    def steps(self, first: int = 0) -> Iterator[dict[str, float]]:
        """Take each step from this one on, and yield its figures."""
        schedule, batches = self.course.schedule, self._batches(first)
        if first and self.team.size > 1:
            # DDP's first pass moves the gradients into its buffers. Both at once may not fit.
            self._backward(self.course.load(0, self._parts[0]), is_last=True)
        for step in range(first, schedule.steps):
            self.optimiser.zero_grad(set_to_none=self.team.size == 1)
            losses = [
                self._backward(next(batches), is_last=it is self._parts[-1]) for it in self._parts
            ]
            norm = self.accelerator.clip_grad_norm_(self.model.parameters(), MAX_GRADIENT_NORM)
            figures = {
                "loss": self.accelerator.reduce(torch.stack(losses).sum(), "sum").item(),
                "gradient_norm": float(getattr(norm, "full_tensor", norm.clone)()),
                "learning_rate": learning_rate(schedule, step),
            }
            if not all(map(isfinite, figures.values())):
                raise PolicyError(
                    f"The loss stopped being a number at step {step}; lower --learning-rate."
                )
            self.optimiser.param_groups[0]["lr"] = figures["learning_rate"]
            self.optimiser.step()
            yield figures

    def _backward(self, batch: Any, *, is_last: bool) -> torch.Tensor:
        if isinstance(batch, EvorlError):
            raise batch
        must_sync = is_last or self.accelerator.is_fsdp2  # or else it keeps whole gradients
        with nullcontext() if must_sync else self.accelerator.no_sync(self.model):
            loss: torch.Tensor = self.model(send_to_device(batch, self.team.device, True))
            self.accelerator.backward(loss * self.team.size)  # since gradients are averaged
        return loss.detach()

    def _batches(self, first: int) -> Iterator[Any]:
        team, steps = self.team, range(first, self.course.schedule.steps)
        if (workers := team.resources.workers) is None:
            is_worth_it = team.has_gpu and not self.course.is_quick_to_load
            workers = min(team.cores - 1, MAX_USUAL_WORKERS) if is_worth_it else 0
        loader = DataLoader(
            _Parts(self.course.load),
            batch_size=None,
            sampler=((step, rows) for step in steps for rows in self._parts),
            collate_fn=lambda batch: batch,
            num_workers=workers,
            multiprocessing_context="fork" if workers else None,
            # Out of the group that a stop is sent to, so that the step can finish and be saved.
            worker_init_fn=lambda _: os.setpgid(0, 0),
            pin_memory=team.has_gpu,
        )
        return iter(loader)


class _Parts(Dataset[Any]):
    def __init__(self, load: Callable[[int, slice], Any]) -> None:
        self._load = load

    def __getitem__(self, index: tuple[int, slice]) -> Any:
        try:
            return self._load(*index)
        except EvorlError as error:  # if a worker raised it, its text would become a traceback
            return error


def _split(batch_size: int, micro_batch: int, team: Team) -> list[slice]:
    """This process's rows of each batch. All take the same number of turns."""
    turns = ceil(batch_size / (team.size * micro_batch))
    if (count := turns * team.size) > batch_size:
        raise EvorlError(
            f"A batch of {batch_size} cannot be shared among {team.size} processes. "
            f"Use --batch-size {count}."
        )
    edges = [batch_size * part // count for part in range(count + 1)]
    return [slice(*it) for it in pairwise(edges)][team.rank :: team.size]


def _accelerator(team: Team, course: Course) -> Accelerator:
    if not (team.resources.fsdp and team.size > 1):
        options = DistributedDataParallelKwargs(
            find_unused_parameters=course.has_unused_weights, gradient_as_bucket_view=True
        )
        return Accelerator(cpu=not team.has_gpu, mixed_precision="no", kwargs_handlers=[options])
    plugin = FullyShardedDataParallelPlugin(
        fsdp_version=2,
        auto_wrap_policy="transformer_based_wrap" if course.sharded_layers else "no_wrap",
        transformer_cls_names_to_wrap=list(course.sharded_layers),
        reshard_after_forward=True,
        cpu_ram_efficient_loading=False,
    )
    accelerator = Accelerator(cpu=not team.has_gpu, mixed_precision="no", fsdp_plugin=plugin)
    # It does this itself for GPUs. Torch shards on CPUs just as well.
    accelerator.state.distributed_type = type(accelerator.distributed_type).FSDP
    accelerator.state.fsdp_plugin = plugin
    return accelerator
