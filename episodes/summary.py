"""A dataset's overview, in words."""

import numpy as np

from evorl.episodes.annotations import DatasetLabels, EpisodeCard
from evorl.episodes.dataset import Dataset
from evorl.episodes.overview import Figures, Overview, overview


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def summarise(dataset: Dataset, *, in_full: bool = False) -> str:
    episodes = dataset.episodes()
    seen = overview(dataset, episodes)
    total = seen.total
    size = f"{counted(total.episodes, 'episode')}, {counted(total.frames, 'frame')}, {_time(total)}"
    lines = [size + f" (and {seen.discarded:,} discarded)" * bool(seen.discarded)]
    lines += [f"{kind}: {_outcomes(figures)}" for kind, figures in seen.by_kind.items()]
    if total.human_fraction is not None:
        takeovers = counted(total.takeovers, "takeover")
        each = f" ({total.takeovers_per_episode:.2f} an episode)" * in_full
        lines.append(
            f"with a policy: {takeovers}{each}, {total.human_fraction:.0%} of frames under "
            "human control"
        )
    if seen.by_checkpoint and not in_full:
        lines.append(f"checkpoints: {', '.join(seen.by_checkpoint)}")
    shadowed = [it for it in episodes if it.shadow and it.checkpoint and not it.discarded]
    for checkpoint in dict.fromkeys(episode.checkpoint for episode in shadowed):
        group = [episode for episode in shadowed if episode.checkpoint == checkpoint]
        lines.append(f"in shadow, {checkpoint}: {_disagreement(dataset, group)}")
    lines += _loose_ends(seen)
    if in_full:
        lines = [*_description(seen), *lines]
        lines += _table("round", seen.by_round) + _table("checkpoint", seen.by_checkpoint)
    return "\n".join([f"Dataset: {seen.root}", *(line and f"  {line}" for line in lines)])


def _time(figures: Figures) -> str:
    minutes, seconds = divmod(round(figures.hours * 3600), 60)
    return f"{figures.hours:,.1f} hours" if minutes >= 60 else f"{minutes}:{seconds:02d}"


def _outcomes(figures: Figures) -> str:
    return ", ".join(f"{count:,} {outcome}" for outcome, count in figures.outcomes.items())


def _description(seen: Overview) -> list[str]:
    card = seen.card
    cameras = ", ".join(f"{name} {w}×{h}" for name, (w, h) in card.image_sizes_px.items())
    units = " and ".join(dict.fromkeys(card.interface.joint_units.values()))
    labels = {name: getattr(card, name) for name in DatasetLabels.model_fields}
    labels["objects"] = ", ".join(card.objects)
    return [
        *(f"{name.replace('_', ' ')}: {value}" for name, value in labels.items() if value),
        f"{card.robot_type}, {card.interface.fps} fps, {len(card.interface.joint_units)} joints "
        f"in {units}",
        f"cameras: {cameras}",
    ]


def _loose_ends(seen: Overview) -> list[str]:
    counts = {
        f"{counted(seen.frames_left_out, 'frame')} trimmed off or excluded": seen.frames_left_out,
        f"{counted(seen.unpublished, 'take')} being recorded, or waiting for "
        "`evorl dataset publish`": seen.unpublished,
        f"{counted(seen.incomplete, 'more episode')} with files missing, left out": seen.incomplete,
        f"{counted(len(seen.lost), 'episode')} left out for a lost card, which "
        "`evorl dataset check` names": len(seen.lost),
    }
    damaged = [f"damaged, and set aside: {path}" for path in seen.damaged_journals]
    return [line for line, count in counts.items() if count] + damaged


def _table(title: str, groups: dict[str, Figures]) -> list[str]:
    rows = [[title, "episodes", "time", "success", "human", "takeovers/episode"]]
    for name, it in groups.items():
        with_policy = ["-", "-"]
        if it.human_fraction is not None:
            with_policy = [f"{it.human_fraction:.0%}", f"{it.takeovers_per_episode:.2f}"]
        success = f"{it.outcomes.get('success', 0) / it.episodes:.0%}"
        rows.append([name, f"{it.episodes:,}", _time(it), success, *with_policy])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
    return ["", *lines] if groups else []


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
