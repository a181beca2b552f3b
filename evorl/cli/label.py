"""`evorl dataset label`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from evorl.cli.arguments import DatasetArgument, episode_numbers
from evorl.spec.errors import EvorlError

if TYPE_CHECKING:
    from evorl.episodes.annotations import EpisodeCard
    from evorl.episodes.edits import Edit

CHANGES_SHOWN = 10


def _option(text: str, **more: Any) -> Any:
    return typer.Option(help=text, **more)


def label(
    root: DatasetArgument,
    episode: Annotated[
        str | None, _option("Which to label, as 3,5-9. Without it: the dataset.")
    ] = None,
    outcome: Annotated[
        str | None, _option("success, failure, timeout, aborted or unlabelled.")
    ] = None,
    discard: Annotated[
        bool | None, typer.Option("--discard/--restore", help="Leave it out of training, or not.")
    ] = None,
    evaluation: Annotated[
        bool | None, _option("Whether it judges a policy, and so is never trained on.")
    ] = None,
    quality: Annotated[int | None, _option("From 1 to 5.")] = None,
    mistakes: Annotated[int | None, _option("How many.")] = None,
    instruction: Annotated[str | None, _option("The episode's prompt.")] = None,
    scene: Annotated[str | None, _option("The episode's scene.")] = None,
    note: Annotated[str | None, _option("Anything else about the episode.")] = None,
    round: Annotated[int | None, _option("The episode's round.")] = None,
    stage_attempts: Annotated[str | None, _option("A count for each stage: 1,3,1.")] = None,
    stages_done: Annotated[int | None, _option("How many of a trial's stages succeeded.")] = None,
    trim: Annotated[str | None, _option("Keep only these frames: START..END.")] = None,
    exclude: Annotated[list[str] | None, _option("Leave out these frames: START..END.")] = None,
    exclude_correction: Annotated[
        list[int] | None, _option("Leave out this correction, counted from 1.")
    ] = None,
    subtask: Annotated[
        str | None, _option("Add a subtask with this instruction, over --frames.")
    ] = None,
    frames: Annotated[str | None, _option("The subtask's frames: START..END.")] = None,
    active_arm: Annotated[str | None, _option("The subtask's arm: left, right or both.")] = None,
    attributes: Annotated[str | None, _option("The subtask's attributes: A,B.")] = None,
    objects: Annotated[str | None, _option("The subtask's or the dataset's objects: A,B.")] = None,
    task: Annotated[str | None, _option("The dataset's task.")] = None,
    scene_domain: Annotated[str | None, _option("The dataset's scene domain.")] = None,
    difficulty: Annotated[str | None, _option("The dataset's difficulty.")] = None,
    coordination: Annotated[str | None, _option("The coordination that the task needs.")] = None,
    precision: Annotated[str | None, _option("The precision that the task needs.")] = None,
    clear: Annotated[
        list[str] | None, _option("Empty this label, such as trim or subtasks.")
    ] = None,
    csv: Annotated[Path | None, _option("Take the labels from a spreadsheet's CSV file.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Reverse the last edit.")] = False,
    history: Annotated[bool, typer.Option("--history", help="List the edits.")] = False,
) -> None:
    """Label the dataset, episodes or subtasks. Edits can be undone, and touch no frame or video."""
    from evorl.episodes.annotations import DatasetLabels, EpisodeLabels
    from evorl.episodes.dataset import Dataset
    from evorl.episodes.sheet import CLEAR, counts, empty_label, outcome_in, read_sheet, words
    from evorl.episodes.spans import merged, parse_span

    typed: dict[str, tuple[Any, Callable[[Any], Any]]] = {
        "outcome": (outcome, outcome_in),
        "discarded": (discard, bool),
        "evaluation": (evaluation, bool),
        "stage_attempts": (stage_attempts, counts),
        "trim": (trim, parse_span),
        "excluded": (exclude, lambda spans: list(map(parse_span, spans))),
        "frames": (frames, parse_span),
        "objects": (objects, words),
        "attributes": (attributes, words),
        "active_arm": (active_arm, str.lower),
    }
    plain = {"quality": quality, "mistakes": mistakes, "round": round, "note": note, "task": task}
    plain |= {"instruction": instruction, "scene": scene, "scene_domain": scene_domain}
    plain |= {"difficulty": difficulty, "coordination": coordination, "precision": precision}
    plain |= {"stages_done": stages_done}
    values: dict[str, Any] = {name: it for name, it in plain.items() if it is not None}
    for name, (text, parse) in typed.items():
        try:
            values |= {} if text is None else {name: parse(text)}
        except ValueError as error:
            raise EvorlError(f"{name}: {error}.") from None
    added = _subtask(subtask, values)
    fields = (EpisodeLabels if episode else DatasetLabels).model_fields
    if not episode and (added or exclude_correction or values.keys() - fields.keys()):
        raise EvorlError("Those are labels of an episode. Say which with --episode.")
    cleared = {
        name: empty_label(name)
        for name in (it.strip().lower().replace("-", "_") for it in clear or [])
    }
    is_typed = bool(values or added or exclude_correction or cleared)
    if is_typed + bool(csv) + undo + history != 1 or (episode and (csv or undo)):
        raise EvorlError("Give labels, or one of --csv, --undo and --history. See --help.")

    dataset, numbers = Dataset(root), episode_numbers(episode) if episode else []

    def labels_of(card: "EpisodeCard") -> dict[str, Any]:
        """Exclusions and subtasks add to those that the episode has."""
        labels, spans = (
            cleared | values,
            [*values.get("excluded", []), *_corrections(card, exclude_correction or [])],
        )
        if spans:
            # An empty span must reach the check, and not vanish in the merge.
            old = () if "excluded" in cleared else card.excluded
            labels["excluded"] = merged([*old, *spans]) if all(a < b for a, b in spans) else spans
        if added:
            kept = [it.model_dump() for it in card.subtasks if "subtasks" not in cleared]
            kept = [
                it
                for it in kept
                if (it["start_frame"], it["end_frame"])
                != (added["start_frame"], added["end_frame"])
            ]
            labels["subtasks"] = sorted([*kept, added], key=lambda it: it["start_frame"])
        return labels

    if history:
        lines = [
            line
            for number, it in enumerate(dataset.history(), 1)
            for line in _lines(it, f"{number} {it.at} ", numbers)
        ]
        print("\n".join(lines) or "No edits.")
        return
    if undo:
        edit: Edit | None = dataset.undo()
    elif csv:
        sheet = read_sheet(csv.expanduser(), dataset)
        edit = dataset.label_many(sheet.labels)
        if sheet.other_columns:
            print(f"Ignored these columns, which are no labels: {', '.join(sheet.other_columns)}.")
        if kept := sheet.left_as_they_were:
            print(f"Empty cells left {kept:,} labels as they were. To empty one, write {CLEAR}.")
    elif numbers:
        dataset.require_episode(max(numbers), dataset.totals().total_episodes)
        edit = dataset.label_many(
            {number: labels_of(dataset.episode(number)) for number in numbers}
        )
    else:
        edit = dataset.label(None, **cleared | values)
    lines = _lines(edit, "", []) if edit else ["Nothing changed."]
    more = [f"... and {len(lines) - CHANGES_SHOWN:,} more"] * (len(lines) > CHANGES_SHOWN)
    print("\n".join(lines[:CHANGES_SHOWN] + more))


def _subtask(instruction: str | None, values: dict[str, Any]) -> dict[str, Any] | None:
    """Takes the subtask's own values out of `values`."""
    if instruction is None:
        if values.keys() & {"frames", "attributes", "active_arm"}:
            raise EvorlError("--frames, --active-arm and --attributes describe a --subtask.")
        return None
    if "frames" not in values:
        raise EvorlError("--subtask needs --frames START..END.")
    start, end = values.pop("frames")
    details = {
        name: values.pop(name) for name in ("objects", "active_arm", "attributes") if name in values
    }
    return {"start_frame": start, "end_frame": end, "instruction": instruction} | details


def _corrections(card: "EpisodeCard", numbers: list[int]) -> list[tuple[int, int]]:
    from evorl.episodes.spans import show_spans

    for number in numbers:
        if not 1 <= number <= len(card.corrections):
            raise EvorlError(
                f"Episode {card.episode_index} has no correction {number}. "
                f"It has {len(card.corrections)}: "
                f"{show_spans(card.corrections) or 'no human took over'}."
            )
    return [card.corrections[number - 1] for number in numbers]


def _lines(edit: "Edit", prefix: str, episodes: list[int]) -> list[str]:
    def shown(value: object) -> str:
        return json.dumps(value, ensure_ascii=False)

    wanted, suffix = set(episodes), f" (undoing {edit.undoes})" if edit.undoes else ""
    return [
        f"{prefix}{'dataset' if change.episode is None else f'episode {change.episode}'}: "
        + ", ".join(
            f"{name} {shown(change.old[name])} → {shown(it)}" for name, it in change.new.items()
        )
        + suffix
        for change in edit.changes
        if not wanted or change.episode in wanted
    ]
