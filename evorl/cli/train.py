"""`evorl train`."""

import tempfile
from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from evorl.cli.checkpoint import RenameOption, TokenizerOption, checkpoint_source, require_new
from evorl.spec.errors import EvorlError

LOSS_REPORTS = 10


class Preset(str, Enum):
    SMALL = "small"
    FULL = "full"


def train(
    dataset: Annotated[
        list[Path], typer.Option(help="A dataset of demonstrations. Repeat for more.")
    ],
    output: Annotated[Path, typer.Option(help="A new folder for the checkpoint.")],
    preset: Annotated[
        Preset, typer.Option(help="The model's size, and the defaults below.")
    ] = Preset.SMALL,
    start: Annotated[
        str | None,
        typer.Option(
            "--from", help="Start from this checkpoint or base model: a folder or a Hub id."
        ),
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1)] = None,
    batch_size: Annotated[int | None, typer.Option(min=1)] = None,
    learning_rate: Annotated[float | None, typer.Option(min=0)] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    rename: RenameOption = None,
    tokenizer: TokenizerOption = None,
) -> None:
    """Train a policy on successful demonstrations."""
    output = require_new(output)

    from rich.progress import track

    from evorl.episodes.dataset import Dataset
    from evorl.policy.checkpoint import checkpoint_id
    from evorl.policy.config import PRESETS
    from evorl.policy.lerobot.reading import LeRobotPi05
    from evorl.policy.loading import Stored
    from evorl.spec.views import Fit, View
    from evorl.training import sft
    from evorl.training.demonstrations import Demonstrations
    from evorl.training.initial import new_checkpoint, share_out_of_range

    datasets = [Dataset(root.expanduser()) for root in dataset]
    for it in datasets:
        if waiting := len(it.layout.unpublished()):
            print(
                f"Left out: {waiting} of {it.layout.root}'s episodes, which are not published yet."
            )
    stored = base = parent = None
    if start:
        source = checkpoint_source(start, None, rename, tokenizer)
        stored = Stored(source.model_copy(update={"rig": datasets[0].card.interface}))
        base = LeRobotPi05(stored.lerobot) if stored.lerobot and stored.lerobot.is_base else None
        parent = None if base else stored.checkpoint()
    parent_id = stored.id() if stored else None
    config = parent.card.model if parent else base.config if base else PRESETS[preset.value]
    if not config.vision.stem_channels:
        preset = Preset.FULL
    chosen = {
        "steps": steps,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "seed": seed,
    }
    recipe = sft.RECIPES[preset.value].model_copy(
        update={name: value for name, value in chosen.items() if value is not None}
    )
    # LeRobot's own resizing, wherever it could load the result.
    fit: Fit = "area" if preset is Preset.SMALL else "bilinear"
    view = parent.card.view if parent else View.square(config.vision.image_px, fit)
    data = Demonstrations(datasets, (parent or datasets[0]).card.interface, view)
    sft.require_memory(config)
    checkpoint = parent or new_checkpoint(config, data, seed, base)
    if parent:
        share = share_out_of_range(parent.card, data)
        print(
            f"{share:.1%} of the data's values lie outside the checkpoint's 1st to 99th "
            "percentiles."
        )
    weights = sum(weight.numel() for weight in checkpoint.model.parameters())
    print(f"{weights:,} weights; {len(data.episodes):,} episodes, {len(data.starts):,} frames.")

    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".frames-", dir=output.parent)
    except OSError as error:
        raise EvorlError(f"Cannot write to {output.parent}: {error.strerror}.") from error
    with scratch as cache:
        for _ in track(
            data.reader.cache_images(Path(cache), data.starts), "Decoding", len(data.episodes)
        ):
            pass
        losses = []
        for step, loss in enumerate(
            track(sft.train(checkpoint, data, recipe), "Training", recipe.steps), 1
        ):
            losses.append(loss)
            if len(losses) * LOSS_REPORTS >= recipe.steps:
                print(f"Step {step}: loss {sum(losses) / len(losses):.4f}", flush=True)
                losses.clear()

    history = {
        "tasks": list(dict.fromkeys(checkpoint.card.tasks + data.tasks)),
        "parent": parent_id,
        "training": {
            "datasets": [it.layout.root.resolve().name for it in datasets],
            "episodes": len(data.episodes),
            "frames": len(data.starts),
            **recipe.model_dump(),
        },
    }
    replace(checkpoint, card=checkpoint.card.model_copy(update=history)).save(output)
    print(f"Saved {checkpoint_id(output)} in {output}")
