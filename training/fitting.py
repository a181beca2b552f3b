"""A trainer's run from end to end: its logs, and the saved state that it goes on from."""

import shutil
import signal
import time
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    get_state_dict,
    set_state_dict,
)
from torch.utils.tensorboard import SummaryWriter

from evorl.spec.errors import EvorlError, PolicyError
from evorl.spec.files import sync, writing
from evorl.spec.lifetime import STOP_SIGNALS, StopFlag
from evorl.training.job import Job
from evorl.training.trainer import Course, Trainer

LOSS_REPORTS = 10
_CHANGING = StateDictOptions(ignore_frozen_params=True, strict=False)


def fit(job: Job, course: Course) -> dict[str, Tensor]:
    """The objective's final weights, on the main process's CPU."""
    _require_room(job, course)
    try:
        trainer = Trainer(job.team, course)
        with _stopping_gently() as is_told_to_stop:
            _run(trainer, job, is_told_to_stop)
    except torch.OutOfMemoryError:
        raise PolicyError(
            f"The GPU ran out of memory with {course.micro_batch} samples at a time. "
            "Lower --micro-batch, which does not change the result."
        ) from None
    trainer.optimiser.zero_grad()
    trainer.optimiser.state.clear()
    whole = StateDictOptions(full_state_dict=True, cpu_offload=True)
    weights: dict[str, Any] = get_model_state_dict(trainer.model, options=whole)
    trainer.accelerator.free_memory()
    return weights


def _run(trainer: Trainer, job: Job, is_told_to_stop: StopFlag) -> None:
    team, schedule, losses = job.team, trainer.course.schedule, []
    if first := _restore(trainer, job):
        team.say(f"Going on from step {first:,} of {schedule.steps:,}.")
    steps = team.track(trainer.steps(first), "Training", schedule.steps - first)
    saved_s = stepped_s = time.monotonic()
    with writing(job.folder), _logs(job, first + 1) as logs:
        for step, figures in enumerate(steps, first + 1):
            took_s, stepped_s = time.monotonic() - stepped_s, time.monotonic()
            if logs:
                figures["samples_per_s"] = schedule.batch_size / took_s
                for name, value in figures.items():
                    logs.add_scalar(name, value, step)
            losses.append(figures["loss"])
            if len(losses) * LOSS_REPORTS >= schedule.steps or step == schedule.steps:
                team.say(f"Step {step:,}: loss {sum(losses) / len(losses):.4f}")
                losses.clear()
            is_due = stepped_s - saved_s >= 60 * team.resources.save_minutes
            votes = torch.tensor([is_told_to_stop(), is_due], device=team.device).float()
            must_stop, must_save = trainer.accelerator.reduce(votes, "sum").tolist()
            if must_stop or must_save or step == schedule.steps:
                if logs:
                    logs.flush()
                is_saved, saved_s = _save(trainer, job, step), time.monotonic()
            if must_stop:
                place = "there" if is_saved else "its last save"
                raise EvorlError(
                    f"Stopped at step {step:,}. The same command goes on from {place}."
                )


def _require_room(job: Job, course: Course) -> None:
    needed = sum(weight.nbytes for weight in course.objective.parameters())
    if needed > (free := shutil.disk_usage(job.folder).free):
        raise EvorlError(
            f"The result needs {needed / 1e9:.1f} GB, and the disk of {job.output} has "
            f"{free / 1e9:.1f} GB free."
        )


def _save(trainer: Trainer, job: Job, step: int) -> bool:
    """A failure does not end the run, whose result may still fit."""
    staged = job.progress / ".saving"
    clear = partial(shutil.rmtree, staged, ignore_errors=True)

    def install() -> None:
        older = list(job.progress.glob("step-*"))
        sync(staged)
        staged.rename(job.progress / f"step-{step}")
        sync(job.progress)
        for folder in older:
            shutil.rmtree(folder)

    job.team.from_main(clear)
    try:
        with _explaining(f"Step {step:,} cannot be saved in {job.progress}"):
            dcp.save(_state(trainer), checkpoint_id=staged)  # type: ignore[attr-defined]
    except EvorlError as error:
        job.team.say(str(error))
        job.team.from_main(clear)
        return False
    job.team.from_main(install)
    return True


def _restore(trainer: Trainer, job: Job) -> int:
    saved = [int(it.name.removeprefix("step-")) for it in job.progress.glob("step-*")]
    if step := job.team.from_main(lambda: max(saved, default=0)):
        state, folder = _state(trainer), job.progress / f"step-{step}"
        # A weight that never had a gradient has no moments.
        planner = dcp.DefaultLoadPlanner(allow_partial_load=True)  # type: ignore[attr-defined]
        with _explaining(f"{folder} cannot be read; add --restart"):
            dcp.load(state, checkpoint_id=folder, planner=planner)  # type: ignore[attr-defined]
        set_state_dict(
            trainer.model,
            trainer.optimiser,
            model_state_dict=state["model"],
            optim_state_dict=state["optimiser"],
            options=_CHANGING,
        )
    return step


def _state(trainer: Trainer) -> dict[str, Any]:
    model, optimiser = get_state_dict(trainer.model, trainer.optimiser, options=_CHANGING)
    return {"model": model, "optimiser": optimiser}


@contextmanager
def _explaining(what: str) -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is disabled")
        try:
            yield
        except dcp.CheckpointException as error:  # type: ignore[attr-defined]
            cause, _ = next(iter(error.failures.values()))
            raise EvorlError(f"{what} ({cause.__context__ or cause}).") from None


@contextmanager
def _logs(job: Job, first_step: int) -> Iterator[SummaryWriter | None]:
    if job.team.is_main:
        with closing(SummaryWriter(job.logs, purge_step=first_step, flush_secs=10)) as writer:
            yield writer
    else:
        yield None


@contextmanager
def _stopping_gently() -> Iterator[StopFlag]:
    """A signal lets the step finish and be saved. One that nohup ignores stays ignored."""
    earlier = {it: signal.getsignal(it) for it in STOP_SIGNALS}
    try:
        yield StopFlag(it for it, handler in earlier.items() if handler != signal.SIG_IGN)
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
