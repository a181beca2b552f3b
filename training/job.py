"""Long work that the same command takes up again, on the inputs that it began with."""

import fcntl
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from evorl.episodes.annotations import EpisodeCard
from evorl.episodes.snapshot import TRAINED_LABELS, FrozenDataset, Snapshot
from evorl.spec.errors import EvorlError
from evorl.spec.files import make_folder, new_folder, writing
from evorl.spec.record import Record, read_record, write_record
from evorl.training.settings import differences
from evorl.training.team import Team

PLAN, PROGRESS, LOGS = "plan.json", "progress", "logs"


class Plan(Record):
    settings: dict[str, Any]
    inputs: list[Snapshot]

    def input_for(self, dataset: FrozenDataset) -> Snapshot | None:
        return next((it for it in self.inputs if it.episodes and it.is_of(dataset)), None)

    def news_in(self, dataset: FrozenDataset) -> list[EpisodeCard]:
        """The later episodes that could be learned from."""
        known = self.input_for(dataset)
        return [it for it in dataset.episodes()[known.episodes if known else 0 :] if it.may_teach]

    def has_the_data_of(self, datasets: Sequence[FrozenDataset]) -> bool:
        known = [it for it in datasets if self.input_for(it)]
        return not (self._changes_in(known) or any(map(self.news_in, datasets)))

    def take_up(
        self, settings: dict[str, Any], datasets: Sequence[FrozenDataset], folder: Path, team: Team
    ) -> None:
        """Cut the datasets back to what they held. Refuses if anything else has changed."""
        problems = differences(self.settings, settings) + self._changes_in(datasets)
        if problems:
            raise EvorlError(
                f"{folder} holds unfinished work, but {'; '.join(problems)}. "
                "Change that back to go on with it, or add --restart."
            )
        for old, dataset in zip(self.inputs, datasets, strict=True):
            if newer := len(dataset) - old.episodes:
                team.say(
                    f"Left out: {newer} of {dataset.layout.root}'s episodes, which came later."
                )
            dataset.keep_first(old.episodes)

    def _changes_in(self, datasets: Sequence[FrozenDataset]) -> list[str]:
        if len(self.inputs) != len(datasets):
            return [f"its datasets were {', '.join(Path(it.dataset).name for it in self.inputs)}"]
        pairs = zip(self.inputs, datasets, strict=True)
        return list(filter(None, (old.changes_in(it, TRAINED_LABELS) for old, it in pairs)))


def open_datasets(team: Team, roots: Sequence[Path]) -> list[FrozenDataset]:
    distinct = {root.expanduser().resolve(): root for root in roots}
    datasets = [FrozenDataset(root) for root in distinct.values()]
    for dataset in datasets:
        dataset.keep_first(min(team.gather([len(dataset)])))  # one may be recorded into meanwhile
        if waiting := len(dataset.layout.unpublished()):
            team.say(f"Left out: {waiting} of {dataset.layout.root}'s episodes, not published yet.")
    return datasets


@contextmanager
def alone_in(folder: Path, team: Team) -> Iterator[None]:
    """The lock ends with this process, and its loaders do not inherit it."""
    with writing(folder):
        make_folder(folder)
        lock = (folder / ".lock").open("a")
    with lock:
        try:
            if team.is_main:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise EvorlError(f"Another run is working in {folder}.") from None
        yield


class Job:
    """Its work lies in OUTPUT.partial, until the output appears whole."""

    def __init__(self, team: Team, output: Path) -> None:
        self.team, self.output = team, output
        self.folder = output.resolve().with_name(f"{output.resolve().name}.partial")
        self.progress, self.logs = self.folder / PROGRESS, self.folder / LOGS

    @contextmanager
    def running(
        self, settings: dict[str, Any], datasets: Sequence[FrozenDataset], *, restart: bool
    ) -> Iterator[None]:
        """A failure with nothing to go on from leaves nothing behind."""
        team, folder = self.team, self.folder
        if team.from_main(lambda: any(folder.glob("[!.]*")) and not (folder / PLAN).exists()):
            raise EvorlError(f"{folder} is in the way. Move it, or name another output.")
        if self.output.resolve().is_mount():
            raise EvorlError(f"{self.output} is a disk's top folder. Name a new folder inside it.")
        with alone_in(folder, team):
            try:
                if team.from_main(self.has_progress) and not restart:
                    read_record(Plan, folder / PLAN).take_up(settings, datasets, folder, team)
                else:
                    inputs = [it.snapshot(folder) for it in datasets]
                    team.from_main(lambda: self._begin(Plan(settings=settings, inputs=inputs)))
                yield
                team.wait()
            finally:
                if team.is_main and not self.has_progress():
                    shutil.rmtree(folder)

    @contextmanager
    def finishing(self) -> Iterator[Path]:
        """For the main process alone."""
        with new_folder(self.output.resolve(), self.folder) as staged:
            yield staged
            if self.logs.exists():
                shutil.copytree(self.logs, staged / LOGS)
        shutil.rmtree(self.progress)

    def has_progress(self) -> bool:
        return any(self.progress.glob("[!.]*"))

    def _begin(self, plan: Plan) -> None:
        with writing(self.folder):
            for old in (self.progress, self.logs):
                shutil.rmtree(old, ignore_errors=True)
            write_record(self.folder / PLAN, plan)
            make_folder(self.progress)
