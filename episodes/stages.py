"""From a trial's marks to its labels."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from evorl.episodes.annotations import Subtask
from evorl.spec.tick import Mark
from evorl.spec.trials import Task, attempts_by_stage


def stage_labels(
    task: Task, marks: Sequence[Mark], first_human_frame: int | None
) -> dict[str, Any]:
    """The attempt that is open at a takeover or at the end has failed. Nothing later counts."""
    unaided = [it for it in marks if first_human_frame is None or it.frames <= first_human_frame]
    *done, failed = attempts_by_stage(unaided)
    attempts = [*done, failed + 1] + [0] * len(task.stages)
    spans = pairwise([0, *(mark.frames for mark in marks if mark.succeeded)])
    return {
        "stage_attempts": attempts[: len(task.stages)],
        "stages_done": len(done),
        "subtasks": [
            Subtask(start_frame=start, end_frame=end, instruction=stage)
            for (start, end), stage in zip(spans, task.stages, strict=False)
            if start < end
        ],
    }
