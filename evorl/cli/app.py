"""The `evorl` command."""

import sys
from io import TextIOWrapper
from typing import cast

import typer

from evorl.cli import checkpoint, collect, dataset, judge, learn, rig, serve
from evorl.spec.errors import EvorlError

LEARN_MODULES = ("accelerate", "safetensors", "tensorboard", "tokenizers", "torch", "transformers")

app = typer.Typer(
    help="Run a policy on a robot, correct it, record it and train it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    collect.demo,
    *(rig.setup, rig.calibrate, rig.doctor, collect.collect, rig.park),
    *(learn.round, learn.value, learn.select, learn.train),
    *(serve.serve, serve.swap, serve.keys),
    *(judge.review, judge.eval, judge.report),
    rig.emulate,
):
    app.command()(command)
app.add_typer(dataset.app, name="dataset")
app.add_typer(checkpoint.app, name="checkpoint")


def main() -> None:
    cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8")
    try:
        app(prog_name="evorl")
    except EvorlError as error:
        sys.exit(f"Error: {error}")
    except ModuleNotFoundError as error:
        if error.name not in LEARN_MODULES:
            raise
        sys.exit(f"Error: this needs {error.name}. Install evorl's `learn` extra.")
