"""A dataset in figures, from its cards alone."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from evorl.episodes.annotations import DatasetCard, EpisodeCard
from evorl.episodes.dataset import Dataset
from evorl.spec.control import EpisodeKind
from evorl.spec.record import Record


class Figures(Record):
    episodes: int
    frames: int
    hours: float
    outcomes: dict[str, int]
    # These three count only the episodes with a policy, and the last two are None without any.
    takeovers: int
    takeovers_per_episode: float | None
    human_fraction: float | None


class Overview(Record):
    """Discarded episodes count in `discarded` alone."""

    root: str
    card: DatasetCard
    total: Figures
    by_kind: dict[str, Figures]
    by_round: dict[str, Figures]
    by_checkpoint: dict[str, Figures]
    discarded: int
    frames_left_out: int  # trimmed off, or excluded
    unpublished: int
    incomplete: int
    lost: list[int]  # episodes whose cards are missing or damaged, which count in nothing else
    damaged_journals: list[str]


def overview(dataset: Dataset, episodes: Sequence[EpisodeCard]) -> Overview:
    """`episodes` are all of the dataset's."""
    card, layout = dataset.card, dataset.layout
    kept = [episode for episode in episodes if not episode.discarded]
    runs = {it.episode_index: (it.takeovers, it.human_frames) for it in kept if it.has_policy}

    def figures(group: Sequence[EpisodeCard]) -> Figures:
        frames = sum(episode.frames for episode in group)
        driven = [episode for episode in group if episode.has_policy]
        takeovers, human = (sum(runs[it.episode_index][i] for it in driven) for i in (0, 1))
        outcomes = Counter(episode.outcome for episode in group).most_common()
        return Figures(
            episodes=len(group),
            frames=frames,
            hours=frames / card.interface.fps / 3600,
            outcomes={str(outcome or "unlabelled"): count for outcome, count in outcomes},
            takeovers=takeovers,
            takeovers_per_episode=takeovers / len(driven) if driven else None,
            human_fraction=human / sum(episode.frames for episode in driven) if driven else None,
        )

    def grouped(key: Callable[[EpisodeCard], object]) -> dict[str, Figures]:
        groups = defaultdict(list)
        for episode in kept:
            groups[key(episode)].append(episode)
        return {str(name): figures(group) for name, group in groups.items() if name is not None}

    kinds, rounds = grouped(lambda it: it.kind), grouped(lambda it: it.round)
    lost = [it.episode_index for it in episodes if it.is_lost]
    cut = (it for it in kept if it.trim or it.excluded)
    return Overview(
        root=str(layout.root),
        card=card,
        total=figures(kept),
        by_kind={kind.value: kinds[kind.value] for kind in EpisodeKind if kind.value in kinds},
        by_round={name: rounds[name] for name in sorted(rounds, key=int)},
        by_checkpoint=grouped(lambda it: it.checkpoint if it.has_policy else None),
        discarded=len(episodes) - len(kept) - len(lost),
        frames_left_out=sum(
            it.frames - sum(end - start for start, end in it.usable()) for it in cut
        ),
        unpublished=len(layout.unpublished()),
        incomplete=dataset.totals().total_episodes - len(episodes),
        lost=lost,
        damaged_journals=[str(path) for path in sorted(layout.journals.glob("*.damaged"))],
    )
