"""`evorl checkpoint`, and how any command names one."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import evorl
from evorl.cli.arguments import renames
from evorl.spec.errors import EvorlError

if TYPE_CHECKING:
    from evorl.spec.source import CheckpointSource

BUILT_IN_FOLDER = Path(evorl.__file__).parent / "checkpoints"

CheckpointArgument = Annotated[
    str, typer.Argument(help="A folder, a Hub id, or the built-in sim-piperx-insertion.")
]
TrainedOnOption = Annotated[
    str | None, typer.Option(help="For a LeRobot checkpoint: the rig that it was trained on.")
]
RenameOption = Annotated[
    list[str] | None, typer.Option(help="Its camera or joint, and the rig's: THEIRS=OURS.")
]
TokenizerOption = Annotated[
    str | None, typer.Option(help="A folder or Hub id, if its own tokenizer cannot be had.")
]
NewFolderArgument = Annotated[Path, typer.Argument(help="A new folder.", metavar="DEST")]

app = typer.Typer(
    help="Convert π0.5 checkpoints from and to LeRobot's.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


def find_checkpoint(name: str) -> str:
    """A folder's whole path, or a Hub id."""
    from evorl.spec import hub

    folder, built_in = Path(name).expanduser(), BUILT_IN_FOLDER / name
    if built_in.is_dir() and not folder.exists():
        return str(built_in.resolve())
    return name if hub.is_meant(name) else str(folder.resolve())


def checkpoint_source(
    name: str, rig: str | None = None, rename: list[str] | None = None, tokenizer: str | None = None
) -> "CheckpointSource":
    from evorl.spec.rig_file import load_rig
    from evorl.spec.source import CheckpointSource

    return CheckpointSource(
        location=find_checkpoint(name),
        rig=load_rig(rig).interface if rig else None,
        renames=renames("--rename", rename),
        tokenizer=tokenizer and find_checkpoint(tokenizer),
    )


def require_new(folder: Path) -> Path:
    folder = folder.expanduser()
    if folder.is_file() or (folder.exists() and any(folder.iterdir())):
        raise EvorlError(f"{folder} already exists. Name a new folder.")
    return folder


@app.command("import")
def import_checkpoint(
    checkpoint: CheckpointArgument,
    folder: NewFolderArgument,
    rig: TrainedOnOption = None,
    rename: RenameOption = None,
    tokenizer: TokenizerOption = None,
) -> None:
    """Save LeRobot's π0.5 as ours, which needs no flags and no network."""
    folder, source = require_new(folder), checkpoint_source(checkpoint, rig, rename, tokenizer)

    from evorl.policy.checkpoint import checkpoint_id
    from evorl.policy.loading import Stored

    stored = Stored(source)
    loaded = stored.checkpoint()
    replace(loaded, card=loaded.card.model_copy(update={"parent": stored.id()})).save(folder)
    print(f"Saved {checkpoint_id(folder)} in {folder}")


@app.command("export")
def export_checkpoint(checkpoint: CheckpointArgument, folder: NewFolderArgument) -> None:
    """Save one of ours as a folder that LeRobot loads."""
    folder, source = require_new(folder), checkpoint_source(checkpoint)

    from evorl.policy.lerobot.writing import export
    from evorl.policy.loading import Stored

    export(Stored(source).checkpoint(), folder)
    print(f"Saved it for LeRobot in {folder}")
