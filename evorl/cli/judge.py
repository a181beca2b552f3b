"""`evorl review`, `evorl eval` and `evorl report`."""

import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from evorl.cli import collect
from evorl.cli.arguments import DatasetArgument, JsonOption
from evorl.cli.checkpoint import checkpoint_source
from evorl.cli.collect import Operator
from evorl.cli.rig import RigOption
from evorl.cli.serve import RobotKeyOption
from evorl.spec.errors import EvorlError

REVIEW_PORT = 8800
MAX_CHECKPOINTS = 8


def review(
    root: DatasetArgument,
    scores: Annotated[
        Path | None, typer.Option(help="From `evorl select`. Default: the workspace's newest.")
    ] = None,
    bind: Annotated[
        str | None, typer.Option(help="HOST:PORT. Any but loopback gets a token.")
    ] = None,
    browser: collect.BrowserOption = True,
) -> None:
    """Watch and label episodes in a browser."""
    from evorl.web.address import Address
    from evorl.web.catalogue import Catalogue
    from evorl.web.review import serve_review

    serve_review(Catalogue(root, scores), Address.free(bind, REVIEW_PORT, browser))


def eval(
    checkpoints: Annotated[list[str], typer.Argument(help="Several are interleaved blind.")],
    task: Annotated[str, typer.Option(help="A task file, or a built-in task's name.")],
    dataset: collect.DatasetOption,
    rig: RigOption = None,
    policy: Annotated[
        str | None, typer.Option(help="A policy server's endpoint. Default: start one here.")
    ] = None,
    trials: Annotated[
        int | None, typer.Option(min=1, max=10_000, help="For each. Default: the task's target.")
    ] = None,
    operator: Annotated[
        Operator | None, typer.Option(help="Who marks. Default: scripted, on a simulated rig.")
    ] = None,
    assist: Annotated[
        bool, typer.Option("--assist", help="The scripted operator takes over when it goes wrong.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0, help="The simulator's first scene.")] = 0,
    lockstep: collect.LockstepOption = False,
    key: RobotKeyOption = None,
    console: collect.ConsoleOption = None,
) -> None:
    """Run timed trials of checkpoints, stage by stage. Run it again to resume."""
    from evorl.evaluation.planning import plan_trials, rig_for
    from evorl.evaluation.tasks import load_task
    from evorl.policy_server.client import SWAP_TIMEOUT_S, Link
    from evorl.spec.rig_file import load_rig
    from evorl.spec.trials import Terms

    if len(checkpoints) > MAX_CHECKPOINTS:
        raise EvorlError(f"At most {MAX_CHECKPOINTS} checkpoints can be compared at once.")
    chosen, base = load_task(task), load_rig(rig)
    operator = operator or (Operator.SCRIPTED if base.is_simulated else Operator.PERSON)
    fitted = rig_for(base, chosen, is_scripted=operator is Operator.SCRIPTED)
    with ExitStack() as stack:
        ids = []
        if not policy:
            policy, key = stack.enter_context(collect.own_server(checkpoints[0])), None
            with closing(Link(policy)) as link:
                ids.append(link.describe(None, SWAP_TIMEOUT_S).checkpoint)
        with closing(Link(policy, key)) as link:
            link.describe(None, timeout_s=5)
            for name in checkpoints[len(ids) :]:
                ids.append(link.load(checkpoint_source(name), SWAP_TIMEOUT_S).checkpoint)
        terms = Terms(
            task=chosen, checkpoints=tuple(dict.fromkeys(ids)), is_simulated=base.is_simulated
        )
        plan = plan_trials(dataset, terms, trials or chosen.target, seed, is_assisted=assist)
        if plan.waiting:
            print(f"Trials to go: {len(plan.waiting)}, of up to {chosen.limit_s:g} s.", flush=True)
            options = {"trials": plan, "key": key, "console": console}
            collect.record(
                fitted, dataset, chosen.instruction, policy, operator, lockstep=lockstep, **options
            )
    if left := len(plan_trials(dataset, terms, trials or chosen.target, seed).waiting):
        print(f"Trials to go: {left}. The same command goes on with them.")
    else:
        print()
        report([dataset], chosen.name, list(terms.checkpoints))


def report(
    folders: Annotated[
        list[Path], typer.Argument(help="Datasets, or workspaces.", metavar="DIR...")
    ],
    task: Annotated[str | None, typer.Option(help="Only this task's trials.")] = None,
    checkpoint: Annotated[
        list[str] | None, typer.Option(help="Only these, in this order: each an id or a name.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(help="Compare each with this. Default: with the one before.")
    ] = None,
    as_json: JsonOption = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    html: Annotated[Path | None, typer.Option(help="Also write this page, with plots.")] = None,
) -> None:
    """Compare checkpoints by their trials."""
    from evorl.evaluation.page import as_page
    from evorl.evaluation.report import make_report
    from evorl.evaluation.tables import as_text, write_csv
    from evorl.spec.files import write_whole, writing

    if as_json and as_csv:
        raise EvorlError("Give --json or --csv, not both.")
    made = make_report(folders, task, checkpoint or [], baseline)
    if html:
        with writing(html):
            write_whole(html.expanduser(), as_page(made).encode())
    if as_csv:
        write_csv(made, sys.stdout)
    else:
        print(made.model_dump_json(indent=2) if as_json else as_text(made))
