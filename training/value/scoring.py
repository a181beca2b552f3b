"""`evorl select`: give each frame a value and an advantage, and select the best."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from evorl.episodes import scores
from evorl.episodes.annotations import EpisodeCard
from evorl.episodes.reader import FrameReader
from evorl.episodes.scores import EpisodeScores, ScoresCard, write_scores
from evorl.episodes.snapshot import FrozenDataset
from evorl.policy.checkpoint import WEIGHTS
from evorl.spec.errors import DatasetError, PolicyError
from evorl.spec.files import write_whole, writing
from evorl.spec.record import write_record
from evorl.training.job import Job
from evorl.training.settings import SelectSettings
from evorl.training.team import Team
from evorl.training.value.experience import require_task
from evorl.training.value.features import Features
from evorl.training.value.model import ValueCard, load_value_model, read_value_card
from evorl.training.value.pictures import draw_episode
from evorl.training.value.selection import Floats, Ranking, Rule

TOP_SHARE, RECAP_TOP_SHARE = 0.1, 0.3
PICTURES_AT_ONCE = 1000


def select(
    team: Team,
    datasets: Sequence[FrozenDataset],
    value: Path,
    output: Path,
    settings: SelectSettings,
    *,
    force: bool = False,
    pictures: bool = True,
    restart: bool = False,
) -> None:
    card = read_value_card(value)
    rule = _rule(card, settings)
    require_task(card.task, datasets)
    if not force:
        _require_merit(card, value)
    model, job = load_value_model(value), Job(team, output)
    model_id = (
        f"{value.resolve().name}-{hashlib.sha256((value / WEIGHTS).read_bytes()).hexdigest()[:8]}"
    )
    with job.running({"value model": model_id}, datasets, restart=restart):
        FrameReader(datasets, card.interface)  # refuses one that does not fit
        episodes = [
            (place, episode)
            for place, dataset in enumerate(datasets)
            for episode in dataset.episodes()
            if card.costs.covers(episode)
        ]
        if not episodes:
            raise DatasetError("There is no successful episode to score.")
        features = Features(team, card, model)

        def score(episode: tuple[int, EpisodeCard]) -> None:
            if not (path := _values_path(job, *episode)).exists():
                values = features.values((datasets[episode[0]], episode[1]))
                with writing(path):
                    write_whole(path, values.tobytes())

        team.share_out(score, episodes, "Scoring")
        if team.is_main:
            valued = [(*it, np.fromfile(_values_path(job, *it), np.float32)) for it in episodes]
            about = {"id": model_id, "encoder": card.encoder, "report": card.report}
            inputs = [dataset.snapshot(output) for dataset in datasets]
            made = ScoresCard(
                method=rule.method, settings=rule.model_dump(), value_model=about, inputs=inputs
            )
            with job.finishing() as folder:
                ranking = rank_and_write(team, valued, rule, made, folder)
                if pictures:
                    _draw_all(team, datasets, valued, ranking, card, folder / "pictures")
    team.say(
        f"Saved {output / scores.TABLE}" + f", and pictures in {output / 'pictures'}" * pictures
    )


def rank_and_write(
    team: Team,
    episodes: Sequence[tuple[int, EpisodeCard, Floats]],
    rule: Rule,
    card: ScoresCard,
    folder: Path,
) -> Ranking:
    ranking, starts, frames = Ranking(episodes, rule), Counter[str](), Counter[str]()

    def counted() -> Iterator[EpisodeScores]:
        for (_, episode, _), scored in zip(episodes, ranking, strict=True):
            starts[episode.kind] += int(np.count_nonzero(scored.selected_start))
            frames[episode.kind] += int(np.count_nonzero(scored.selected))
            yield scored

    rows = team.track(counted(), "Selecting", len(episodes))
    write_scores(folder / scores.TABLE, [it.dataset for it in card.inputs], rows)
    write_record(folder / scores.CARD, card)
    kinds = ", ".join(f"{count:,} from {kind} episodes" for kind, count in frames.items() if count)
    team.say(
        f"Scored {len(episodes):,} episodes. Selected {starts.total():,} of {ranking.candidates:,} "
        f"starts, which keep {frames.total():,} frames{kinds and f': {kinds}'}."
    )
    return ranking


def _rule(card: ValueCard, settings: SelectSettings) -> Rule:
    method = settings.method or card.method
    if (method == "recap") != (card.method == "recap"):
        raise PolicyError(
            f"This value model has the rewards of {card.method}, and {method} has others. "
            f"Train one with `evorl value --method {method}`."
        )
    return Rule(
        method=method,
        costs=card.costs,
        scale=card.scale,
        lookahead=settings.lookahead,
        top=settings.top or (RECAP_TOP_SHARE if method == "recap" else TOP_SHARE),
        keep=settings.keep,
    )


def _require_merit(card: ValueCard, folder: Path) -> None:
    if card.report is None:
        problem = "was not judged on any held-out episode"
    elif not card.report.beats_constant:
        errors = f"{card.report.error:.4f} against {card.report.constant_error:.4f}"
        problem = f"is no better than a constant on held-out episodes (an error of {errors})"
    else:
        return
    raise PolicyError(
        f"The value model in {folder} {problem}, so its selection may be noise. "
        "Make another with more episodes or other settings (in a round, with --restart), or go on "
        "with --force."
    )


def _values_path(job: Job, place: int, card: EpisodeCard) -> Path:
    return job.progress / f"{place}-{card.episode_index}.f32"


def _draw_all(
    team: Team,
    datasets: Sequence[FrozenDataset],
    episodes: Sequence[tuple[int, EpisodeCard, Floats]],
    ranking: Ranking,
    value: ValueCard,
    folder: Path,
) -> None:
    names = [dataset.layout.root.resolve().name for dataset in datasets]
    names = [it if names.count(it) == 1 else f"{it}-{at + 1}" for at, it in enumerate(names)]

    def draw(pair: tuple[EpisodeCard, EpisodeScores]) -> None:
        card, scored = pair
        path = folder / names[scored.dataset] / f"episode-{card.episode_index:06d}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(draw_episode(datasets[scored.dataset], card, scored, value, ranking.cut))

    pairs = zip((card for _, card, _ in episodes), ranking, strict=True)
    while some := list(islice(pairs, PICTURES_AT_ONCE)):
        team.threaded(draw, some, "Drawing")
