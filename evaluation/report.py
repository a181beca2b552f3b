"""Checkpoints side by side, from the trials that datasets hold."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from evorl.episodes.annotations import EpisodeCard
from evorl.episodes.dataset import Dataset
from evorl.episodes.layout import datasets_in
from evorl.evaluation.metrics import LEVEL, Estimate, Ratio, Tally, counts, ratios, tally
from evorl.spec.errors import DatasetError, EvorlError
from evorl.spec.record import Record
from evorl.spec.trials import Task

COMPARED = {"asr": "ASR", "stages_per_hour": "throughput"}


class Row(Record):
    checkpoint: str
    trials: int
    assisted_trials: int
    void_trials: int  # discarded, or ended by a fault, and in no other figure
    repeated_trials: int  # of a simulated scene that it had met already, and in no other figure
    hours: float
    successes: list[int]  # by stage
    attempts: list[int]
    asr: Estimate
    stages_per_hour: Estimate
    tasks_per_hour: Estimate
    human_fraction_in_trials: Estimate
    human_fraction_in_collection: Estimate | None


class Comparison(Record):
    checkpoint: str
    baseline: str
    metric: str
    difference: float
    p_value: float
    is_established: bool
    statement: str


class Table(Record):
    task: Task
    rigs: list[str]
    rows: list[Row]
    comparisons: list[Comparison]


class Report(Record):
    tables: list[Table]


class _Episode(NamedTuple):
    dataset: Dataset
    card: EpisodeCard


def make_report(
    folders: Sequence[Path],
    task: str | None = None,
    checkpoints: Sequence[str] = (),
    baseline: str | None = None,
) -> Report:
    episodes, by_rules = _episodes(folders), defaultdict(list)
    for episode in episodes:
        if (trial := episode.card.trial) and episode.card.checkpoint:
            by_rules[trial.task.name, (trial.task.rules, trial.is_simulated)].append(episode)
    chosen = [it for (name, _), it in by_rules.items() if (task or name).lower() == name.lower()]
    if task and by_rules and not chosen:
        known = ", ".join(dict.fromkeys(name for name, _ in by_rules))
        raise EvorlError(f"There is no trial of {task}. There are trials of {known}.")
    tried = [it for trials in chosen for it in _in_order(trials)]
    if not tried:
        raise EvorlError(
            f"There is no finished trial in {', '.join(map(str, folders))}. `evorl eval` "
            "holds some."
        )
    wanted, base = [_named(it, tried) for it in checkpoints], baseline and _named(baseline, tried)
    wanted = list(dict.fromkeys([base, *wanted] if base and wanted else wanted))
    collected = defaultdict(list)
    for _, card in episodes:
        if card.has_policy and card.may_teach and not card.trial:
            collected[card.checkpoint].append(card)
    tables = [_table(trials, wanted, base, collected) for trials in chosen]
    return Report(tables=[it for it in tables if it.rows])


def _episodes(folders: Sequence[Path]) -> list[_Episode]:
    """Oldest first. A take that two copies of a dataset hold counts once."""
    found: dict[str, _Episode] = {}
    for folder in map(Path.expanduser, folders):
        for root in datasets_in(folder) or [folder]:
            dataset = Dataset(root)
            found |= {card.take_id: _Episode(dataset, card) for card in dataset.episodes()}
    return sorted(found.values(), key=lambda it: it.card.recorded_at or "")


def _in_order(trials: Sequence[_Episode]) -> list[str]:
    """As they were named to `evorl eval`, except that rounds go by their numbers."""
    held = {card.checkpoint for _, card in trials if counts(card)}
    named = (it for _, card in trials if card.trial for it in card.trial.checkpoints if it in held)
    order = list(dict.fromkeys(named))
    numbers = {it: int(match[1]) for it in order if (match := re.match(r"round-(\d+)-", it))}
    rounds = iter(sorted(numbers, key=numbers.__getitem__))
    return [next(rounds) if it in numbers else it for it in order]


def _named(name: str, ids: Sequence[str]) -> str:
    matches = {it for it in ids if Path(name).name in (it, it.rpartition("-")[0])}
    if len(matches) != 1:
        raise EvorlError(
            f"{name} must name one of these checkpoints: {', '.join(dict.fromkeys(ids))}."
        )
    return matches.pop()


def _table(
    trials: Sequence[_Episode],
    wanted: Sequence[str],
    baseline: str | None,
    collected: dict[str | None, list[EpisodeCard]],
) -> Table:
    tried, rows, figures = _in_order(trials), [], {}
    for checkpoint in (it for it in wanted or tried if it in tried):
        own = [it for it in trials if it.card.checkpoint == checkpoint]
        finished = [it for it in own if counts(it.card)]
        distinct = {_chance(it.card): it for it in reversed(finished)}.values()
        cards, tallies = [it.card for it in distinct], list(map(_tally, distinct))
        figures[checkpoint] = ratios(tallies)
        successes, attempts, hours = zip(*tallies, strict=True)
        others = collected.get(checkpoint)
        rows.append(
            Row(
                checkpoint=checkpoint,
                trials=len(cards),
                assisted_trials=sum(card.human_frames > 0 for card in cards),
                void_trials=len(own) - len(finished),
                repeated_trials=len(finished) - len(cards),
                hours=sum(hours),
                successes=list(map(sum, zip(*successes, strict=True))),
                attempts=list(map(sum, zip(*attempts, strict=True))),
                **{name: ratio.estimate() for name, ratio in figures[checkpoint].items()},
                human_fraction_in_trials=_human_fraction(cards),
                human_fraction_in_collection=_human_fraction(others) if others else None,
            )
        )
    names = list(figures)
    pairs = (
        [(it, baseline) for it in names] if baseline else list(zip(names[1:], names, strict=False))
    )
    comparisons = [
        _compare(new, old, metric, figures[new][metric], figures[old][metric])
        for new, old in pairs
        if old in figures and old != new
        for metric in COMPARED
    ]
    assert trials[-1].card.trial is not None
    rigs = sorted({card.rig or "an unnamed rig" for _, card in trials})
    return Table(task=trials[-1].card.trial.task, rigs=rigs, rows=rows, comparisons=comparisons)


def _chance(card: EpisodeCard) -> object:
    """The same for trials that are no fresh evidence: the simulator repeats itself."""
    return card.scene if card.trial and card.trial.is_simulated and card.scene else card.take_id


def _tally(episode: _Episode) -> Tally:
    try:
        return tally(episode.card, episode.dataset.recorded_card.interface.fps)
    except DatasetError as error:
        raise DatasetError(f"In {episode.dataset.layout.root}, {error}. Mend its labels.") from None


def _human_fraction(cards: Sequence[EpisodeCard]) -> Estimate:
    longest = max(card.frames for card in cards)
    return Ratio([(it.human_frames, it.frames) for it in cards], (longest, longest)).estimate()


def _compare(new: str, old: str, metric: str, ours: Ratio, theirs: Ratio) -> Comparison:
    gap, p_value = ours.value - theirs.value, ours.p_value(theirs)
    size = f"{100 * gap:+.1f} points" if metric == "asr" else f"{gap:+.1f} stages an hour"
    evidence = f"{size}, p {'< 0.001' if p_value < 0.001 else f'= {p_value:.3f}'}"
    if is_established := p_value < LEVEL:
        statement = f"{new} has a {'higher' if gap > 0 else 'lower'} {COMPARED[metric]} than {old}"
    else:
        statement = f"No difference in {COMPARED[metric]} is established between {new} and {old}"
    return Comparison(
        checkpoint=new,
        baseline=old,
        metric=metric,
        difference=gap,
        p_value=p_value,
        is_established=is_established,
        statement=f"{statement} ({evidence}).",
    )
