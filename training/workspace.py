"""`evorl round`: values, selection and fine-tuning in turn, in a folder that keeps them all."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from evorl.episodes.layout import datasets_in
from evorl.episodes.scores import Scores
from evorl.episodes.snapshot import FrozenDataset
from evorl.policy.loading import Stored
from evorl.spec.errors import EvorlError
from evorl.spec.files import writing
from evorl.spec.record import read_record, write_record
from evorl.spec.source import CheckpointSource
from evorl.training.job import Job, Plan, alone_in, open_datasets
from evorl.training.settings import TINY, SelectSettings, Settings, TrainSettings, ValueSettings
from evorl.training.team import Team
from evorl.training.tuning.mixture import needs_scores, require_recorded_sources
from evorl.training.tuning.run import fine_tune, new_learner, open_start
from evorl.training.value.learning import learn_values
from evorl.training.value.scoring import select

RECORD = "round.json"
SMALL_TOP, SMALL_KEEP_FRAMES = 0.5, 5
SMALL_SHARES = {"rl": {"selected": 1.0}, "evorl": {"corrections": 0.5, "selected": 0.5}}

Chosen = TypeVar("Chosen", bound=Settings)


class Round(Plan):
    format_version: Literal[1] = 1
    checkpoint: str | None = None  # its id, once the round is finished

    def is_repeated_by(
        self, settings: dict[str, Any], datasets: Sequence[FrozenDataset], *, names_parent: bool
    ) -> bool:
        asked = settings if names_parent else settings | {"parent": self.settings["parent"]}
        return asked == self.settings and self.has_the_data_of(datasets)


class Stages(NamedTuple):
    value: ValueSettings
    select: SelectSettings
    train: TrainSettings

    def written(self) -> dict[str, Any]:
        parts = self._asdict().items()
        return {name: it.model_dump(mode="json", exclude={"start"}) for name, it in parts}


class Workspace:
    def __init__(self, team: Team, root: Path) -> None:
        self._team, self._root = team, root.expanduser()
        self._roots = team.from_main(lambda: datasets_in(self._root))
        if not self._roots:
            raise EvorlError(
                f"There is no dataset in {self._root / 'datasets'}. Record one there, as with "
                f"`evorl collect --dataset {self._root / 'datasets/day1'}`, or link to one."
            )

    def run_round(
        self, stages: Stages, *, force: bool = False, pictures: bool = True, restart: bool = False
    ) -> Path:
        """Take up the unfinished round, or else start one. Returns its checkpoint."""
        team = self._team
        with alone_in(self._root, team):
            rounds = team.from_main(self._read_rounds)
            last = max((it for it in rounds if rounds[it].checkpoint), default=0)
            number, folder = last + 1, self._folder(last + 1)
            has_work = team.from_main(lambda: self._has_work(number))
            begun = rounds.get(number) if has_work and not restart else None
            datasets = self._open(begun)
            is_named, stages = bool(stages.train.start), self._with_a_start(stages, last)
            stored = open_start(stages.train, datasets)
            parent = team.from_main(stored.id) if stored else None
            if new_learner(stored, datasets, stages.train).is_small:
                stages = _for_a_small_policy(stages)
            settings = stages.written() | {"parent": parent}
            if begun:
                begun.take_up(settings, datasets, folder, team)
            elif last and rounds[last].is_repeated_by(settings, datasets, names_parent=is_named):
                team.say(f"Nothing has changed since round {last}, so there is nothing to do.")
                return self._checkpoint(last)
            else:
                if last and not is_named:
                    self._require_deployed(last, rounds[last], datasets)
                require_recorded_sources(datasets, stages.train.method, stages.train.share)
                begun = Round(settings=settings, inputs=[it.snapshot(folder) for it in datasets])
                team.from_main(lambda: self._clear_for(number, begun, rounds.get(number), datasets))
            team.say(f"Round {number}: {stages.train.method}, from {parent or 'nothing'}.")
            self._run_stages(number, stages, datasets, force, pictures)
            if team.is_main:
                made = Stored.at(self._checkpoint(number)).id()
                self._keep(number, begun.model_copy(update={"checkpoint": made}))
        return self._checkpoint(number)

    def _run_stages(
        self,
        number: int,
        stages: Stages,
        datasets: Sequence[FrozenDataset],
        force: bool,
        pictures: bool,
    ) -> None:
        """Each one's folder appears only when it is whole."""
        team, (value, scores, checkpoint) = self._team, self._outputs(number)
        if is_scored := needs_scores(stages.train.method, stages.train.share):
            if not team.from_main(value.exists):
                learn_values(team, datasets, value, stages.value)
            if not team.from_main(scores.exists):
                select(team, datasets, value, scores, stages.select, force=force, pictures=pictures)
        if not team.from_main(checkpoint.exists):
            fine_tune(
                team, datasets, checkpoint, stages.train, Scores(scores) if is_scored else None
            )

    def _open(self, begun: Round | None) -> list[FrozenDataset]:
        """A dataset that came after the round began waits for the next."""
        datasets = [it for it in open_datasets(self._team, self._roots) if len(it)]
        if not datasets:
            raise EvorlError(f"The datasets in {self._root} have no episode yet.")
        later = [it for it in datasets if begun and not begun.input_for(it)]
        for dataset in later:
            self._team.say(f"Left out: {dataset.layout.root}, which came later.")
        return [it for it in datasets if it not in later] or datasets

    def _has_work(self, number: int) -> bool:
        return any(
            it.exists() or Job(self._team, it).has_progress() for it in self._outputs(number)
        )

    def _with_a_start(self, stages: Stages, last: int) -> Stages:
        if stages.train.start or (not last and stages.train.method == "sft"):
            return stages
        if not last:
            raise EvorlError(
                "The first round needs a policy to improve. Name it with --from, or train one on "
                "the demonstrations with --method sft."
            )
        start = CheckpointSource(location=str(self._checkpoint(last).resolve()))
        return stages._replace(train=stages.train.model_copy(update={"start": start}))

    def _require_deployed(
        self, number: int, done: Round, datasets: Sequence[FrozenDataset]
    ) -> None:
        """After a rollback, the last round's checkpoint is not the one to go on from."""
        newer = [
            it
            for dataset in datasets
            for it in done.news_in(dataset)
            if it.has_policy and it.checkpoint
        ]
        newest = max(newer, key=lambda card: card.recorded_at or "", default=None)
        if newest and newest.checkpoint != done.checkpoint:
            raise EvorlError(
                f"Round {number} made {done.checkpoint}, but {newest.checkpoint} drove the newest "
                "episodes. Say which to improve with --from."
            )

    def _clear_for(
        self, number: int, new: Round, old: Round | None, datasets: Sequence[FrozenDataset]
    ) -> None:
        """Of an abandoned try, the stages that would come out the same are kept."""
        outputs = self._outputs(number)
        if outputs[-1].exists():
            raise EvorlError(f"{outputs[-1]} is in the way of round {number}. Move it.")
        is_same = bool(old and old.has_the_data_of(datasets))
        for stage, output in zip(Stages._fields, outputs, strict=True):
            is_same = bool(is_same and old and old.settings[stage] == new.settings[stage])
            shutil.rmtree(Job(self._team, output).folder, ignore_errors=True)
            if not is_same:
                shutil.rmtree(output, ignore_errors=True)
        self._keep(number, new)

    def _keep(self, number: int, record: Round) -> None:
        with writing(path := self._folder(number) / RECORD):
            write_record(path, record)

    def _read_rounds(self) -> dict[int, Round]:
        paths = (it for it in self._root.glob(f"rounds/*/{RECORD}") if it.parent.name.isdecimal())
        return {int(path.parent.name): read_record(Round, path) for path in paths}

    def _outputs(self, number: int) -> tuple[Path, Path, Path]:
        folder = self._folder(number)
        return folder / "value", folder / "scores", self._checkpoint(number)

    def _folder(self, number: int) -> Path:
        return self._root / "rounds" / str(number)

    def _checkpoint(self, number: int) -> Path:
        return self._root / "checkpoints" / f"round-{number}"


def _for_a_small_policy(stages: Stages) -> Stages:
    """It is for a machine with no GPU, where SigLIP would take hours, and for minutes of data.

    A tenth of those would cover little of the task, so the better half stands in for the whole.
    """
    value, selection, train = stages
    if not value.frozen:
        value = _unless_chosen(value, encoder=TINY)
    if train.method in SMALL_SHARES:
        selection = _unless_chosen(selection, top=SMALL_TOP, keep=SMALL_KEEP_FRAMES)
        train = train.model_copy(update={"share": train.share or SMALL_SHARES[train.method]})
    return Stages(value, selection, train)


def _unless_chosen(settings: Chosen, **usual: object) -> Chosen:
    unset = usual.keys() - settings.model_fields_set
    return settings.model_copy(update={name: usual[name] for name in unset})
