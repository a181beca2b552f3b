"""An evaluation's task, and its trials."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, StringConstraints

from evorl.spec.record import Record
from evorl.spec.tick import Mark

Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]


def _in_order(stages: Any) -> Any:
    """They may be written as `U1: ...`, `U2: ...`."""
    if not isinstance(stages, dict):
        return stages
    if list(stages) != [f"u{number}" for number in range(1, len(stages) + 1)]:
        raise ValueError("give a list, or name them U1, U2 and so on, in order")
    return list(stages.values())


class Task(Record):
    model_config = ConfigDict(allow_inf_nan=False)

    name: Annotated[Words, StringConstraints(max_length=80)]
    instruction: Words
    stages: Annotated[
        tuple[Words, ...], BeforeValidator(_in_order), Field(min_length=1, max_length=20)
    ]
    attempt_starts: Words
    attempt_fails: Words
    limit_s: float = Field(default=300, ge=1, le=7200)
    target: int = Field(default=10, ge=1, le=10_000)

    @property
    def rules(self) -> tuple[str, tuple[str, ...], float]:
        """Trials can be counted together only if they share these."""
        return self.instruction, self.stages, self.limit_s


class Terms(Record):
    """What a trial was held under."""

    task: Task
    checkpoints: tuple[str, ...]  # that were compared, in the order in which they were named
    is_simulated: bool = False


class Trial(Record):
    checkpoint: str
    scene: int  # the simulator's seed


class Trials(Record):
    terms: Terms
    waiting: tuple[Trial, ...]
    is_assisted: bool = False  # the scripted operator takes over

    @property
    def is_blind(self) -> bool:
        return len(self.terms.checkpoints) > 1

    def after(self, takes_kept: int) -> Trial:
        return self.waiting[min(takes_kept, len(self.waiting) - 1)]


def attempts_by_stage(marks: Iterable[Mark]) -> list[int]:
    """The finished attempts at each stage that is done, and then at the open one."""
    attempts = [0]
    for mark in marks:
        attempts[-1] += 1
        attempts += [0] * mark.succeeded
    return attempts
