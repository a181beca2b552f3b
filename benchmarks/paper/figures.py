"""What the trials and the collections show, each figure with its 95% interval."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from evorl.episodes.dataset import Dataset
from evorl.evaluation.metrics import Ratio, ratios, tally
from evorl.robot_runtime.lockstep import delay_ticks
from evorl.spec.rig import Rig


def outcomes(roots: Sequence[Path]) -> tuple[Ratio, Ratio]:
    """The ASR and the throughput of all their trials together."""
    datasets = map(Dataset, roots)
    found = ratios(
        [tally(card, it.card.interface.fps) for it in datasets for card in it.episodes()]
    )
    return found["asr"], found["stages_per_hour"]


def steps_deg(root: Path, rig: Rig) -> tuple[Ratio, Ratio]:
    """The mean step of the policy's target, in the joint that moves most: at seams, and elsewhere.

    In lockstep a chunk comes every `replan_steps`, always after the same delay.
    """
    dataset, period, seams, others = Dataset(root), rig.control.replan_steps, [], []
    for episode in range(len(dataset)):
        columns = dataset.columns(episode, ["policy_target", "policy_target_valid"])
        played = np.flatnonzero(columns["policy_target_valid"])
        played = np.split(played, np.flatnonzero(np.diff(played) > 1) + 1)[0]  # until any pause
        targets = columns["policy_target"][played][:, ~rig.joints.is_gripper]
        steps = np.abs(np.diff(targets, axis=0)).max(axis=1)
        is_seam = np.zeros(len(steps), bool)
        is_seam[period + delay_ticks(rig) - 1 :: period] = True
        seams.append((steps[is_seam].sum(), is_seam.sum()))
        others.append((steps[~is_seam].sum(), (~is_seam).sum()))
    return Ratio(seams, max(seams)), Ratio(others, max(others))


def human_share(roots: Sequence[Path]) -> Ratio:
    pairs = [(it.human_frames, it.frames) for root in roots for it in Dataset(root).episodes()]
    return Ratio(pairs, max(pairs))


def minutes(roots: Sequence[Path]) -> float:
    datasets = map(Dataset, roots)
    return sum(it.totals().total_frames / it.card.interface.fps for it in datasets) / 60


def shown(ratio: Ratio, factor: float = 1, digits: int = 0) -> str:
    it = ratio.estimate()
    value, low, high = (f"{factor * x:.{digits}f}" for x in (it.value, it.low, it.high))
    return f"{value} ({low}–{high})"


def gap(ours: Ratio, theirs: Ratio) -> str:
    p_value = ours.p_value(theirs)
    evidence = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"
    return f"{100 * (ours.value - theirs.value):+.0f}, {evidence}"


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])
