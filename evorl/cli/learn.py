"""`evorl value`, `select`, `train` and `round`. Each argument goes to the setting of its name."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from evorl.cli import learning_options as options
from evorl.cli.checkpoint import RenameOption, TokenizerOption, checkpoint_source, require_new
from evorl.cli.learning_options import settings_from, shares_from

if TYPE_CHECKING:
    from evorl.training.settings import TrainSettings
    from evorl.training.team import Team

MethodOption = Annotated[str, typer.Option(help="sft, intervention, rl, evorl or recap.")]


def value(
    dataset: options.Datasets,
    output: options.Output,
    method: Annotated[str, typer.Option(help="Whose rewards: evorl, rl or recap.")] = "evorl",
    encoder: options.Encoder = None,
    frozen: options.Frozen = False,
    camera: options.Cameras = None,
    takeover_cost: options.TakeoverCost = None,
    failure_cost: options.FailureCost = None,
    scale: options.Scale = None,
    held_out: options.HeldOut = None,
    steps: options.Steps = None,
    batch_size: options.BatchSize = None,
    learning_rate: options.LearningRate = None,
    seed: options.Seed = None,
    restart: options.Restart = False,
    cache: options.Cache = None,
    cache_gb: options.CacheGb = None,
    micro_batch: options.MicroBatch = None,
    workers: options.Workers = None,
    fsdp: options.Fsdp = False,
    save_minutes: options.SaveMinutes = None,
) -> None:
    """Train a value model, and judge it on held-out episodes."""
    given, output = dict(locals()), require_new(output)

    from evorl.training.settings import ValueSettings

    settings, team = settings_from(ValueSettings, given), _team(given)

    from evorl.training.job import open_datasets
    from evorl.training.value.learning import learn_values

    learn_values(team, open_datasets(team, dataset), output, settings, restart=restart)


def select(
    dataset: options.Datasets,
    value: Annotated[Path, typer.Option(help="The value model's folder.")],
    output: options.Output,
    method: Annotated[
        str | None, typer.Option(help="evorl, rl or recap. Default: the value model's.")
    ] = None,
    lookahead: options.Lookahead = None,
    top: options.Top = None,
    keep: options.Keep = None,
    force: options.Force = False,
    pictures: options.Pictures = True,
    restart: options.Restart = False,
    cache: options.Cache = None,
) -> None:
    """Score every frame, and select the segments with the best advantages."""
    given, output = dict(locals()), require_new(output)

    from evorl.training.settings import SelectSettings

    settings, team = settings_from(SelectSettings, given), _team(given)

    from evorl.training.job import open_datasets
    from evorl.training.value import scoring

    inputs = open_datasets(team, dataset), value.expanduser()
    scoring.select(team, *inputs, output, settings, force=force, pictures=pictures, restart=restart)


def train(
    dataset: options.Datasets,
    output: options.Output,
    method: MethodOption = "sft",
    start: options.Start = None,
    scores: Annotated[Path | None, typer.Option(help="The output of `evorl select`.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only print the mixture, statistics and steps.")
    ] = False,
    preset: options.Preset = None,
    share: options.Shares = None,
    epochs: options.Epochs = None,
    steps: options.Steps = None,
    batch_size: options.BatchSize = None,
    learning_rate: options.LearningRate = None,
    seed: options.Seed = None,
    tune: options.Tune = None,
    rtc_delay: options.RtcDelay = None,
    relative: options.Relative = None,
    augment: options.Augment = None,
    rename: RenameOption = None,
    tokenizer: TokenizerOption = None,
    restart: options.Restart = False,
    cache: options.Cache = None,
    cache_gb: options.CacheGb = None,
    micro_batch: options.MicroBatch = None,
    workers: options.Workers = None,
    fsdp: options.Fsdp = False,
    save_minutes: options.SaveMinutes = None,
) -> None:
    """Train a policy on demonstrations, corrections and selected segments."""
    given, output = dict(locals()), require_new(output)
    settings, team = _train_settings(given), _team(given)

    from evorl.episodes.scores import Scores
    from evorl.training.job import open_datasets
    from evorl.training.tuning.run import Tuning, fine_tune, open_start

    datasets, table = open_datasets(team, dataset), Scores(scores) if scores else None
    if dry_run:
        tuning = Tuning(team, open_start(settings, datasets), datasets, settings, table)
        team.say(f"\n{tuning.coverage.table()}")
    else:
        fine_tune(team, datasets, output, settings, table, restart=restart)


def round(
    workspace: Annotated[Path, typer.Argument(help="A folder with its datasets in datasets/.")],
    method: MethodOption = "evorl",
    start: options.Start = None,
    preset: options.Preset = None,
    share: options.Shares = None,
    epochs: options.Epochs = None,
    steps: options.Steps = None,
    batch_size: options.BatchSize = None,
    learning_rate: options.LearningRate = None,
    seed: options.Seed = None,
    tune: options.Tune = None,
    rtc_delay: options.RtcDelay = None,
    relative: options.Relative = None,
    augment: options.Augment = None,
    rename: RenameOption = None,
    tokenizer: TokenizerOption = None,
    encoder: options.Encoder = None,
    frozen: options.Frozen = False,
    camera: options.Cameras = None,
    takeover_cost: options.TakeoverCost = None,
    failure_cost: options.FailureCost = None,
    scale: options.Scale = None,
    held_out: options.HeldOut = None,
    value_steps: options.Steps = None,
    value_batch_size: options.BatchSize = None,
    value_learning_rate: options.LearningRate = None,
    lookahead: options.Lookahead = None,
    top: options.Top = None,
    keep: options.Keep = None,
    force: options.Force = False,
    pictures: options.Pictures = True,
    restart: options.Restart = False,
    cache: options.Cache = None,
    cache_gb: options.CacheGb = None,
    micro_batch: options.MicroBatch = None,
    workers: options.Workers = None,
    fsdp: options.Fsdp = False,
    save_minutes: options.SaveMinutes = None,
) -> None:
    """Learn values, select and fine-tune, for the next checkpoint. Run it again to resume."""
    given = dict(locals())

    from evorl.training.settings import SelectSettings, ValueSettings

    training = _train_settings(given)
    given["method"] = training.method if training.method in ("rl", "recap") else "evorl"
    chosen = settings_from(ValueSettings, given, "value_"), settings_from(SelectSettings, given)
    team = _team(given)

    from evorl.training.workspace import Stages, Workspace

    checkpoint = Workspace(team, workspace).run_round(
        Stages(*chosen, training), force=force, pictures=pictures, restart=restart
    )
    team.say(f"To try it: evorl swap {checkpoint}")


def _train_settings(given: dict[str, Any]) -> "TrainSettings":
    from evorl.training.settings import TrainSettings

    start = given["start"] and checkpoint_source(
        given["start"], None, given["rename"], given["tokenizer"]
    )
    return settings_from(
        TrainSettings, given | {"start": start, "share": shares_from(given["share"])}
    )


def _team(given: dict[str, Any]) -> "Team":
    from evorl.training.settings import Resources

    resources = settings_from(Resources, given)

    from evorl.training.team import Team

    return Team(resources)
