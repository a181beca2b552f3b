"""Reading a dataset's published episodes, and opening one to record into."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ValidationError

from evorl.episodes.annotations import FORMAT_VERSION, DatasetCard, EpisodeCard
from evorl.episodes.columns import Columns, from_table
from evorl.episodes.layout import Layout, try_lock
from evorl.episodes.video import read_video
from evorl.spec.arrays import Image
from evorl.spec.errors import DatasetError
from evorl.spec.record import first_problem

Model = TypeVar("Model", bound=BaseModel)


class Totals(BaseModel):
    """The part of info.json that says how much has been published."""

    total_episodes: int = 0
    total_frames: int = 0


class _Version(BaseModel):
    format_version: int


class Dataset:
    def __init__(self, root: Path) -> None:
        self.layout = Layout(root)
        if not self.layout.card.is_file():
            raise DatasetError(f"{root} is not an evorl dataset: it has no meta/rwrl/dataset.json")
        if (version := _read(_Version, self.layout.card).format_version) > FORMAT_VERSION:
            raise DatasetError(f"{root} has format version {version}; upgrade evorl to open it")
        self.card = _read(DatasetCard, self.layout.card)

    def totals(self) -> Totals:
        return _read(Totals, self.layout.info) if self.layout.info.exists() else Totals()

    def episode(self, index: int) -> EpisodeCard:
        return _read(EpisodeCard, self.layout.episode_card(index))

    def episodes(self) -> list[EpisodeCard]:
        return [self.episode(index) for index in range(self.totals().total_episodes)]

    def columns(self, episode: int) -> Columns:
        return from_table(_read_table(self.layout.data(episode)))

    def images(self, episode: int, camera: str) -> Iterator[Image]:
        return read_video(self.layout.video(camera, episode))

    def tasks(self) -> list[str]:
        path = self.layout.tasks
        return _read_table(path)["task"].to_pylist() if path.exists() else []


def claim_for_recording(root: Path, card: DatasetCard) -> IO[str]:
    """Create the dataset, or check that it fits the rig. It is ours until the result is closed."""
    layout = Layout(root)
    if layout.card.exists():
        if problems := _differences(Dataset(root).card, card):
            raise DatasetError(
                f"{root} was recorded with another set-up: {'; '.join(problems)}. "
                "Record into a new folder."
            )
    elif root.is_file() or (root.exists() and any(p != layout.journals for p in root.iterdir())):
        raise DatasetError(
            f"{root} exists and is not an evorl dataset. Name a new or empty folder."
        )
    try:
        layout.journals.mkdir(parents=True, exist_ok=True)
        lock = (layout.journals / "recording.lock").open("a")
        if not try_lock(lock):
            lock.close()
            raise DatasetError(f"Another run is recording into {root}.")
        if not layout.card.exists():
            layout.write(layout.card, card.model_dump_json(indent=2).encode())
    except OSError as error:
        raise DatasetError(f"Cannot write to {root}: {error.strerror}.") from error
    return lock


def _differences(stored: DatasetCard, rig: DatasetCard) -> list[str]:
    problems = stored.interface.unmet_by(rig.interface, "the rig")
    if not problems and list(stored.interface.joint_units) != list(rig.interface.joint_units):
        problems.append("the rig has its joints in another order")
    if stored.robot_type != rig.robot_type:
        problems.append(f"the rig is a {rig.robot_type}, not a {stored.robot_type}")
    for camera, size in rig.image_sizes_px.items():
        if camera not in stored.image_sizes_px:
            problems.append(f"the rig has an extra camera {camera}")
        elif size != (old := stored.image_sizes_px[camera]):
            problems.append(f"the rig has {camera} at {size[0]}×{size[1]}, not {old[0]}×{old[1]}")
    return problems


def _read(model: type[Model], path: Path) -> Model:
    try:
        return model.model_validate_json(path.read_bytes())
    except OSError as error:
        raise DatasetError(f"{path} cannot be read: {error.strerror}") from error
    except ValidationError as error:
        raise DatasetError(f"{path} is damaged: {first_problem(error)}") from error


def _read_table(path: Path) -> pa.Table:
    try:
        return pq.ParquetFile(path).read(use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise DatasetError(f"{path} cannot be read: {error}") from error
