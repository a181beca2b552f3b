"""Which trials are still to be held, in which order, and on what rig."""

import random
from collections import Counter
from pathlib import Path

from evorl.episodes.dataset import Dataset
from evorl.episodes.layout import Layout
from evorl.episodes.publish import publish_all
from evorl.evaluation.metrics import counts
from evorl.spec.errors import EvorlError
from evorl.spec.rig import Rig
from evorl.spec.trials import Task, Terms, Trial, Trials

MAX_SIMULATED_STAGES = {"piperx": 5, "so101": 1}


def plan_trials(
    root: Path, terms: Terms, each: int, first_scene: int, *, is_assisted: bool = False
) -> Trials:
    """Each checkpoint has one trial in every turn, in an order that nobody can guess."""
    held = Counter[str | None]()
    if Layout(root.expanduser()).card.exists():
        publish_all(dataset := Dataset(root))
        for card in dataset.episodes():
            if card.trial and card.trial.task.name == terms.task.name and counts(card):
                if card.trial.task.rules != terms.task.rules:
                    raise EvorlError(
                        f"{root} has trials of {terms.task.name} with other stages, instruction or "
                        "time limit. Give the task another name, or use another folder."
                    )
                # Those against other rivals were not interleaved with these.
                is_same_contest = set(card.trial.checkpoints) == set(terms.checkpoints)
                held[card.checkpoint] += (
                    is_same_contest and card.trial.is_simulated == terms.is_simulated
                )
    waiting = []
    for turn in range(each):
        due = [it for it in terms.checkpoints if held[it] <= turn]
        random.SystemRandom().shuffle(due)
        waiting += [Trial(checkpoint=it, scene=first_scene + turn) for it in due]
    return Trials(terms=terms, waiting=tuple(waiting), is_assisted=is_assisted)


def rig_for(rig: Rig, task: Task, *, is_scripted: bool) -> Rig:
    """With the task's time limit and, in the simulator, a screw for each stage."""
    changes = {"control": rig.control.model_copy(update={"episode_limit_s": task.limit_s})}
    most, stages = MAX_SIMULATED_STAGES[rig.robot], len(task.stages)
    if rig.is_simulated and is_scripted and stages > most:
        raise EvorlError(
            f"{task.name} has {stages} stages, and the simulated {rig.robot} can mark {most}. "
            "Mark them yourself, with --operator person."
        )
    scene = rig.sim.model_copy(update={"pairs": min(stages, most)} if rig.is_simulated else {})
    return rig.model_copy(update={**changes, "sim": scene})
