"""A few lines on what a dataset holds."""

from collections import Counter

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
    lines += [f"  unreadable, set aside: {it}" for it in dataset.layout.journals.glob("*.damaged")]
    return "\n".join(lines)


def _outcomes(episodes: list[EpisodeCard]) -> str:
    counts = Counter(episode.outcome or "unlabelled" for episode in episodes)
    return ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
