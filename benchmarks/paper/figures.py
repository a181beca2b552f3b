"""What the trials and the collections show, each figure with its 95% interval."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from evorl.episodes.dataset import Dataset
from evorl.evaluation.metrics import Ratio, counts, ratios, tally
from evorl.robot_runtime.lockstep import delay_ticks
from evorl.spec.rig import Rig


def outcomes(roots: Sequence[Path]) -> tuple[Ratio, Ratio]:
    """The ASR and the throughput of all their trials together."""
    tallies = [
        tally(card, dataset.card.interface.fps)
        for dataset in map(Dataset, roots)
        for card in filter(counts, dataset.episodes())
    ]
    found = ratios(tallies)
    return found["asr"], found["stages_per_hour"]


def steps_deg(root: Path, rig: Rig) -> tuple[Ratio, Ratio]:
    """The mean step of the policy's target, in the joint that moves most: at seams, and elsewhere.

    In lockstep a chunk comes every `replan_steps`, always after the same delay.
    """
    dataset, period, seams, others = Dataset(root), rig.control.replan_steps, [], []
    for card in filter(counts, dataset.episodes()):
        columns = dataset.columns(card.episode_index, ["policy_target", "policy_target_valid"])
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
    cards = (card for root in roots for card in filter(counts, Dataset(root).episodes()))
    pairs = [(card.human_frames, card.frames) for card in cards]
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
