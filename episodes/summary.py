"""A few lines on what a dataset holds."""

from collections import Counter

import numpy as np

from evorl.episodes.annotations import EpisodeCard
from evorl.episodes.dataset import Dataset
from evorl.spec.control import EpisodeKind


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def summarise(dataset: Dataset) -> str:
    everything = dataset.episodes()
    kept = [episode for episode in everything if not episode.discarded]
    frames = sum(episode.frames for episode in kept)
    minutes, seconds = divmod(round(frames / dataset.card.interface.fps), 60)
    total = f"{counted(len(kept), 'episode')}, {counted(frames, 'frame')}, {minutes}:{seconds:02d}"
    if discarded := len(everything) - len(kept):
        total += f" (and {discarded} discarded)"
    lines = [f"Dataset: {dataset.layout.root}", f"  {total}"]
    for kind in EpisodeKind:
        if of_kind := [episode for episode in kept if episode.kind is kind]:
            lines.append(f"  {kind}: {_outcomes(of_kind)}")
    if runs := [episode for episode in kept if episode.has_policy]:
        human = sum(episode.human_frames for episode in runs) / sum(
            episode.frames for episode in runs
        )
        takeovers = counted(sum(episode.takeovers for episode in runs), "takeover")
        lines.append(f"  with a policy: {takeovers}, {human:.0%} of frames under human control")
        if checkpoints := dict.fromkeys(
            episode.checkpoint for episode in runs if episode.checkpoint
        ):
            lines.append(f"  checkpoints: {', '.join(checkpoints)}")
    shadowed = [episode for episode in kept if episode.shadow and episode.checkpoint]
    for checkpoint in dict.fromkeys(episode.checkpoint for episode in shadowed):
        episodes = [episode for episode in shadowed if episode.checkpoint == checkpoint]
        lines.append(f"  in shadow, {checkpoint}: {_disagreement(dataset, episodes)}")
    lines += [f"  unreadable, set aside: {it}" for it in dataset.layout.journals.glob("*.damaged")]
    return "\n".join(lines)


def _disagreement(dataset: Dataset, episodes: list[EpisodeCard]) -> str:
    """How far the policy's targets lay from the human's actions, in the joints that turn."""
    units = dataset.card.interface.joint_units
    names = [name for name, unit in units.items() if unit == "deg"]
    tables = (dataset.columns(episode.episode_index) for episode in episodes)
    gaps = np.concatenate(
        [np.abs(it["policy_target"] - it["action"])[it["policy_target_valid"]] for it in tables]
    )[:, [list(units).index(name) for name in names]]
    if not gaps.size:
        return "no targets"
    return (
        f"{gaps.mean():.1f}° from the operator on average over {counted(len(gaps), 'frame')}, "
        f"and at worst {gaps.max():.1f}° in {names[gaps.max(axis=0).argmax()]}"
    )


def _outcomes(episodes: list[EpisodeCard]) -> str:
    counts = Counter(episode.outcome or "unlabelled" for episode in episodes)
    return ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
