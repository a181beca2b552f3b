"""Opening a dataset to add to it."""

from pathlib import Path
from typing import IO

from evorl.episodes.annotations import DatasetCard
from evorl.episodes.dataset import Dataset
from evorl.episodes.layout import Layout, try_lock
from evorl.episodes.totals import require_nothing_missing
from evorl.spec.errors import DatasetError
from evorl.spec.files import make_folder


def claim_dataset(root: Path, card: DatasetCard, newcomer: str = "the rig") -> IO[str]:
    """Create the dataset, or check that it fits. It is ours until the result is closed."""
    layout = Layout(root)
    if layout.card.exists():
        _require_fit(Dataset(root), card, newcomer)
    elif root.is_file() or (root.exists() and not _is_bare(layout)):
        raise DatasetError(
            f"{root} exists and is not an evorl dataset. Name a new or empty folder."
        )
    try:
        make_folder(layout.journals)
        lock = (layout.journals / "recording.lock").open("a")
        if not try_lock(lock):
            lock.close()
            raise DatasetError(f"Another run is recording into {root}.")
        if not layout.card.exists():
            layout.write(layout.card, card.model_dump_json(indent=2).encode())
    except OSError as error:
        raise DatasetError(f"Cannot write to {root}: {error.strerror}.") from error
    return lock


def _is_bare(layout: Layout) -> bool:
    """It holds no more than a crash while making a dataset would have left."""
    ours = {layout.journals, layout.card.parent.parent, layout.root / "lost+found"}
    in_meta = set(layout.card.parent.parent.rglob("*"))
    return set(layout.root.iterdir()) <= ours and in_meta <= {layout.card.parent}


def _require_fit(dataset: Dataset, card: DatasetCard, newcomer: str) -> None:
    root = dataset.layout.root
    if problems := _differences(dataset.recorded_card, card, newcomer):
        raise DatasetError(
            f"{root} was recorded with another set-up: {'; '.join(problems)}. Use a new folder."
        )
    require_nothing_missing(dataset, dataset.totals().total_episodes)


def _differences(stored: DatasetCard, new: DatasetCard, newcomer: str) -> list[str]:
    problems = stored.interface.unmet_by(new.interface, newcomer)
    if not problems and list(stored.interface.joint_units) != list(new.interface.joint_units):
        problems.append(f"{newcomer} has its joints in another order")
    if stored.robot_type != new.robot_type:
        problems.append(f"{newcomer} is a {new.robot_type}, not a {stored.robot_type}")
    for camera, size in new.image_sizes_px.items():
        if camera not in stored.image_sizes_px:
            problems.append(f"{newcomer} has an extra camera {camera}")
        elif size != (old := stored.image_sizes_px[camera]):
            problems.append(
                f"{newcomer} has {camera} at {size[0]}×{size[1]}, not {old[0]}×{old[1]}"
            )
    if odd := dict(stored.extra_features.items() ^ new.extra_features.items()):
        problems.append(f"they do not share the columns {', '.join(sorted(odd))}")
    return problems
