"""`evorl dataset`: its commands, of which `label` and `import` have files of their own."""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from evorl.cli import importing, label
from evorl.cli.arguments import DatasetArgument, JsonOption, episode_numbers, one_of
from evorl.spec.errors import EvorlError
from evorl.spec.progress import with_progress

FLAWS_SHOWN = 20  # of each kind that is not damage

app = typer.Typer(
    help="Inspect, label, import and export episodes.", no_args_is_help=True, rich_markup_mode=None
)


@app.command()
def info(
    root: DatasetArgument,
    as_json: JsonOption = False,
    as_csv: Annotated[
        bool,
        typer.Option("--csv", help="Print each episode's labels, as `label --csv` reads them."),
    ] = False,
) -> None:
    """Hours, outcomes and takeovers, by kind, round and checkpoint."""
    from evorl.episodes.dataset import Dataset
    from evorl.episodes.overview import overview
    from evorl.episodes.sheet import write_sheet
    from evorl.episodes.summary import summarise

    dataset = Dataset(root)
    if as_csv:
        write_sheet(dataset.episodes(), sys.stdout)
    elif as_json:
        print(overview(dataset, dataset.episodes()).model_dump_json(indent=2))
    else:
        print(summarise(dataset, in_full=True))


@app.command()
def check(root: DatasetArgument, as_json: JsonOption = False) -> None:
    """Decode everything, and list what is damaged or would train badly. Damage gives status 1."""
    from evorl.episodes.check import check_dataset
    from evorl.episodes.dataset import Dataset
    from evorl.episodes.summary import counted

    dataset = Dataset(root)
    count = dataset.totals().total_episodes
    flaws = [
        it for found in with_progress(check_dataset(dataset), "Checking", count + 1) for it in found
    ]
    is_damaged, kinds = any(flaw.is_damage for flaw in flaws), Counter[str]()
    if as_json:
        listed = [flaw.model_dump() for flaw in flaws]
        print(json.dumps({"episodes": count, "damaged": is_damaged, "flaws": listed}, indent=2))
        raise typer.Exit(is_damaged)
    for flaw in flaws:
        kinds[flaw.kind] += 1
        if flaw.is_damage or kinds[flaw.kind] <= FLAWS_SHOWN:
            print(
                f"{'dataset' if flaw.episode is None else f'episode {flaw.episode}'}: {flaw.kind}: "
                f"{flaw.text}"
            )
    found = ", ".join(f"{number:,} {kind}" for kind, number in kinds.items()) or "nothing amiss"
    more = " --json lists them all." * (max(kinds.values(), default=0) > FLAWS_SHOWN)
    print(
        f"Checked {counted(count, 'episode')}: {found}. "
        f"{'It is DAMAGED' if is_damaged else 'No damage'}.{more}"
    )
    raise typer.Exit(is_damaged)


app.command()(label.label)
app.command("import")(importing.import_dataset)


@app.command()
def export(
    root: DatasetArgument,
    folder: Annotated[Path, typer.Argument(help="A new folder.", metavar="DEST")],
    only: Annotated[
        str | None, typer.Option(help="successes, demonstrations, corrections or selected.")
    ] = None,
    scores: Annotated[
        Path | None, typer.Option(help="The scores.parquet that says which are selected.")
    ] = None,
    episode: Annotated[str | None, typer.Option(help="Only these episodes, as 3,5-9.")] = None,
    kind: Annotated[str | None, typer.Option(help="Only episodes of this kind.")] = None,
    outcome: Annotated[str | None, typer.Option(help="Only episodes with this outcome.")] = None,
    round: Annotated[int | None, typer.Option(help="Only episodes of this round.")] = None,
    checkpoint: Annotated[str | None, typer.Option(help="Only this checkpoint's episodes.")] = None,
    push: Annotated[
        str | None, typer.Option(help="Then upload it to this Hub id, privately.")
    ] = None,
    public: Annotated[bool, typer.Option("--public", help="Let anyone see the upload.")] = False,
) -> None:
    """Write a plain LeRobot dataset. It has nothing that is discarded, trimmed or excluded."""
    from evorl.episodes import subsets
    from evorl.episodes.dataset import Dataset
    from evorl.episodes.export import Part
    from evorl.episodes.export import export as write
    from evorl.episodes.scores import Scores
    from evorl.episodes.summary import counted
    from evorl.spec import hub
    from evorl.spec.control import EpisodeKind, Outcome

    dataset, folder = Dataset(root), folder.expanduser()
    only = one_of(
        "--only",
        only or ("selected" if scores else None),
        ("successes", "demonstrations", "corrections", "selected"),
    )
    if (only == "selected") != bool(scores):
        raise EvorlError("--only selected and --scores FILE go together.")
    if push:
        hub.require_hub(push)
    subset = Scores(scores).selected(dataset) if scores else getattr(subsets, only or "everything")
    if episode:
        dataset.require_episode(max(numbers := episode_numbers(episode)), len(dataset))
    cards = list(map(dataset.episode, numbers)) if episode else dataset.episodes()
    wanted = {
        "kind": one_of("--kind", kind, map(str, EpisodeKind)),
        "outcome": one_of("--outcome", outcome, [*map(str, Outcome), "unlabelled"]),
        "round": round,
        "checkpoint": checkpoint,
    }
    for name, value in wanted.items():
        if value is not None:
            cards = [
                it
                for it in cards
                if getattr(it, name) == (None if value == "unlabelled" else value)
            ]
    parts = [Part(card, *span) for card in cards for span in subset(card)]
    for _ in with_progress(write(dataset, parts, folder), "Exporting", len(parts)):
        pass
    frames = sum(part.end - part.start for part in parts)
    print(f"Wrote {counted(len(parts), 'episode')}, {counted(frames, 'frame')}, to {folder}.")
    if push:
        hub.push(folder, push, is_public=public)
        print(f"Pushed it to {push}.")


@app.command()
def publish(root: DatasetArgument) -> None:
    """Encode the takes that a crash left. It also mends the totals and the index."""
    from evorl.episodes.dataset import Dataset
    from evorl.episodes.publish import publish_all
    from evorl.episodes.summary import summarise
    from evorl.episodes.totals import mend_indexes
    from evorl.episodes.writer import adding_to

    dataset = Dataset(root)
    publish_all(dataset)
    with adding_to(dataset):
        mend_indexes(dataset)
    print(summarise(dataset))
