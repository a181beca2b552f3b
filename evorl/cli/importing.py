"""`evorl dataset import`."""

from pathlib import Path
from typing import Annotated

import typer

from evorl.cli.arguments import one_of, renames
from evorl.spec.errors import EvorlError
from evorl.spec.progress import with_progress


def import_dataset(
    source: Annotated[str, typer.Argument(help="A LeRobot dataset: a folder, or a Hub id.")],
    root: Annotated[Path, typer.Argument(help="A new dataset, or one to add to.", metavar="DEST")],
    units: Annotated[
        str | None, typer.Option(help="degrees, radians, normalised (−100..100) or raw.")
    ] = None,
    kind: Annotated[
        str | None, typer.Option(help="demonstration or autonomous, where the files do not say.")
    ] = None,
    outcome: Annotated[
        str | None, typer.Option(help="success, failure or unlabelled, where the files do not say.")
    ] = None,
    gripper_units: Annotated[
        str | None,
        typer.Option(help="mm, metres, percent, fraction or raw. A known arm has a default."),
    ] = None,
    robot: Annotated[
        str | None, typer.Option(help="piperx, so101 or other. Default: what the files say.")
    ] = None,
    calibration: Annotated[
        list[Path] | None,
        typer.Option(help="A follower's LeRobot file, for --units normalised. Left first."),
    ] = None,
    zero: Annotated[
        str | None,
        typer.Option(help="`absolute`, or the home pose that the joints are offsets from."),
    ] = None,
    camera: Annotated[list[str] | None, typer.Option(help="Rename one: OLD=NEW.")] = None,
    joint: Annotated[list[str] | None, typer.Option(help="Rename one: OLD=NEW.")] = None,
    state: Annotated[
        list[str] | None, typer.Option(help="The state's column. Repeat to join several.")
    ] = None,
    action: Annotated[
        list[str] | None, typer.Option(help="The action's column. Repeat to join several.")
    ] = None,
    names: Annotated[str | None, typer.Option(help="The joints' names in order: A,B,...")] = None,
    task: Annotated[
        str | None, typer.Option(help="An instruction to replace the files' own.")
    ] = None,
    round: Annotated[
        int | None, typer.Option(min=0, max=1_000_000, help="The round to label the episodes with.")
    ] = None,
    subfolder: Annotated[str, typer.Option(help="Where the dataset lies inside SOURCE.")] = "",
) -> None:
    """Bring in a LeRobot dataset, which is left as it is. It asks for what the files cannot say."""
    from evorl.episodes.dataset import Dataset
    from evorl.episodes.importing.answers import Answers
    from evorl.episodes.importing.importer import MAX_TASK_CHARACTERS, Importer
    from evorl.episodes.importing.vectors import ANGLE_UNITS, GRIPPER_UNITS
    from evorl.episodes.sheet import words
    from evorl.episodes.summary import counted, summarise
    from evorl.spec import hub
    from evorl.spec.control import EpisodeKind, Outcome
    from evorl.spec.rig import robot_name

    if task is not None and not (
        0 < len(task.strip()) <= MAX_TASK_CHARACTERS and task.isprintable()
    ):
        raise EvorlError(f"--task must be 1 to {MAX_TASK_CHARACTERS} printable characters.")
    answers = Answers(
        units=one_of("--units", units, ANGLE_UNITS),
        gripper_units=one_of("--gripper-units", gripper_units, GRIPPER_UNITS),
        kind=one_of("--kind", kind, map(str, EpisodeKind)),
        outcome=one_of("--outcome", outcome, [*map(str, Outcome), "unlabelled"]),
        robot=one_of("--robot", robot and robot_name(robot), ("piperx", "so101", "other")),
        calibration=[path.expanduser() for path in calibration or []],
        zero=zero and zero.strip().lower(),
        state=state or [],
        action=action or [],
        names=words(names or ""),
        joints=renames("--joint", joint),
        cameras=renames("--camera", camera),
        task=task and task.strip(),
        round=round,
    )
    folder, root, subfolder = Path(source).expanduser(), root.expanduser(), subfolder.strip("/")
    name = folder.resolve().name
    if hub.is_meant(source):
        folder, name = (
            hub.download(
                source, "dataset", allow_patterns=[f"{subfolder}/*"] if subfolder else None
            ),
            source,
        )
    elif not folder.is_dir():
        raise EvorlError(f"There is no folder {folder}.")
    importer = Importer(folder / subfolder, "/".join(filter(None, [name, subfolder])), answers)
    count = len(importer.source.episodes)
    for title, steps in (("Reading", importer.survey()), ("Importing", importer.write(root))):
        for _ in with_progress(steps, title, count):
            pass
    print(
        f"Imported {counted(count - importer.skipped, 'episode')}"
        + f"; {importer.skipped:,} were there already" * bool(importer.skipped)
        + "."
    )
    print(
        "Cameras: "
        + ", ".join(f"{key.rpartition('.')[2]} as {it}" for key, it in importer.cameras.items())
    )
    if unconverted := [it for it, unit in importer.vectors.units.items() if unit == "raw"]:
        print(f"Left in their own units: {', '.join(unconverted)}")
    if importer.left_out:
        print(f"Left out: {', '.join(importer.left_out)}")
    if importer.encoded_again:
        print(
            "Encoded again, for want of a keyframe at the start: "
            f"{counted(importer.encoded_again, 'video')}"
        )
    print(summarise(Dataset(root), in_full=True))
