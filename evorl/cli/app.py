"""The `evorl` command."""

import sys
from io import TextIOWrapper
from typing import Annotated, cast

import typer

import evorl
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
    app.command(short_help=command.__doc__)(command)  # or the list cuts it short
app.add_typer(dataset.app, name="dataset")
app.add_typer(checkpoint.app, name="checkpoint")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"evorl {evorl.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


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
