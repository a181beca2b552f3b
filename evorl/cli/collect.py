"""`evorl collect` and `evorl demo`."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from evorl.cli.rig import RigOption
from evorl.cli.serve import RobotKeyOption
from evorl.spec.errors import EvorlError

if TYPE_CHECKING:
    from evorl.spec.rig import Rig

DEMO_RIG, DEMO_CHECKPOINT, DEMO_TASK = "sim-piperx", "sim-piperx-insertion", "Insert the screw"


class Operator(str, Enum):
    PERSON = "person"
    SCRIPTED = "scripted"


DatasetOption = Annotated[Path, typer.Option(help="The folder to record into, new or resumed.")]
OperatorOption = Annotated[Operator, typer.Option(help="Who works the pedal and the keys.")]
EpisodesOption = Annotated[
    int | None, typer.Option(min=1, help="Stop after this many kept episodes.")
]
LockstepOption = Annotated[
    bool, typer.Option("--lockstep", help="Simulate without ROS, at full speed.")
]
ConsoleOption = Annotated[
    str | None, typer.Option(help="The console's HOST:PORT. Any but loopback gets a token.")
]
BrowserOption = Annotated[bool, typer.Option(help="Open the page, where there is a desktop.")]


def collect(
    dataset: DatasetOption,
    task: Annotated[str, typer.Option(help="The instruction, for the policy and the recording.")],
    rig: RigOption = None,
    policy: Annotated[
        str | None, typer.Option(help="A policy server's endpoint. Leave it out to demonstrate.")
    ] = None,
    operator: OperatorOption = Operator.PERSON,
    episodes: EpisodesOption = None,
    seed: Annotated[int, typer.Option(min=0, help="The simulator's first scene.")] = 0,
    lockstep: LockstepOption = False,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="You drive. The policy's targets are only recorded.")
    ] = False,
    round: Annotated[
        int | None, typer.Option(min=0, max=1_000_000, help="The round to label the episodes with.")
    ] = None,
    evaluation: Annotated[
        bool, typer.Option("--evaluation", help="Label the episodes as never to be trained on.")
    ] = False,
    key: RobotKeyOption = None,
    console: ConsoleOption = None,
) -> None:
    """Record demonstrations, or a policy with your corrections."""
    from evorl.spec.rig_file import load_rig

    labels: dict[str, Any] = {"round": round, "evaluation": evaluation, "shadow": shadow}
    more: dict[str, Any] = {"key": key, "episodes": episodes, "seed": seed, "console": console}
    record(load_rig(rig), dataset, task, policy, operator, lockstep=lockstep, **labels, **more)


def demo(
    dataset: DatasetOption = Path("data/demo"),
    operator: OperatorOption = Operator.SCRIPTED,
    episodes: EpisodesOption = 20,
    rig: Annotated[str, typer.Option(help="A simulated rig.")] = DEMO_RIG,
    console: ConsoleOption = None,
    browser: BrowserOption = True,
) -> None:
    """Run a small trained policy on the simulated rig, with takeovers."""
    from evorl.spec.rig_file import load_rig

    if not (chosen := load_rig(rig)).is_simulated:
        raise EvorlError(
            f"The demo's policy is for the simulator, and {chosen.name} is not simulated."
        )
    with own_server(DEMO_CHECKPOINT) as endpoint:
        record(
            chosen,
            dataset,
            DEMO_TASK,
            endpoint,
            operator,
            opens_browser=browser,
            episodes=episodes,
            console=console,
        )


def record(
    rig: "Rig",
    dataset: Path,
    task: str,
    policy: str | None,
    operator: Operator,
    *,
    lockstep: bool = False,
    **options: Any,
) -> None:
    from evorl.robot_runtime.collection import Collection
    from evorl.robot_runtime.say import say

    scripted = operator is Operator.SCRIPTED
    if lockstep and not (scripted and all(it.source == "sim" for it in rig.cameras.values())):
        raise EvorlError("--lockstep needs --operator scripted, and a rig with simulated cameras.")
    collection = Collection(
        rig, dataset, task, policy, scripted_operator=scripted, lockstep=lockstep, **options
    )
    try:
        if lockstep:
            from evorl.robot_runtime.lockstep import collect_in_lockstep

            collect_in_lockstep(collection.run)
        else:
            from evorl.robot_runtime.supervisor import supervise

            supervise(collection.run)
    finally:
        say(collection.finish())


@contextmanager
def own_server(checkpoint: str, *options: str) -> Iterator[str]:
    """A policy server on this machine. Gives its endpoint."""
    with tempfile.TemporaryDirectory(prefix="evorl-") as folder:
        endpoint = f"ipc://{folder}/policy"
        command = [sys.executable, "-m", "evorl", "serve", checkpoint, "--bind", endpoint, *options]
        # In its own session, so that Ctrl-C stops the robot first and the server after it.
        with subprocess.Popen(
            [*command, "--with-parent"], stdout=subprocess.PIPE, text=True, start_new_session=True
        ) as server:
            try:
                if not (server.stdout and (serving := server.stdout.readline())):
                    raise EvorlError("The policy server did not start.")
                print(serving, end="", flush=True)
                yield endpoint
            finally:
                server.terminate()
