"""`evorl collect` and `evorl demo`."""

import subprocess
import sys
import tempfile
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from evorl.cli.rig import RigOption
from evorl.cli.serve import RobotKeyOption
from evorl.spec.errors import EvorlError

DEMO_RIG, DEMO_CHECKPOINT, DEMO_TASK = "sim-piperx", "sim-piperx-insertion", "Insert the screw"


class Operator(str, Enum):
    PERSON = "person"
    SCRIPTED = "scripted"


DatasetOption = Annotated[Path, typer.Option(help="The folder to record into, new or resumed.")]
OperatorOption = Annotated[Operator, typer.Option(help="Who works the pedal and the keys.")]
EpisodesOption = Annotated[
    int | None, typer.Option(min=1, help="Stop after this many kept episodes.")
]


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
    lockstep: Annotated[
        bool, typer.Option("--lockstep", help="Simulate without ROS, at full speed.")
    ] = False,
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
) -> None:
    """Record demonstrations, or a policy with your corrections."""
    from evorl.robot_runtime.collection import Collection
    from evorl.robot_runtime.say import say
    from evorl.spec.rig_file import load_rig

    chosen, scripted = load_rig(rig), operator is Operator.SCRIPTED
    if lockstep and not (scripted and all(it.source == "sim" for it in chosen.cameras.values())):
        raise EvorlError("--lockstep needs --operator scripted, and a rig with simulated cameras.")
    collection = Collection(
        chosen,
        dataset,
        task,
        policy,
        key=key,
        shadow=shadow,
        round=round,
        evaluation=evaluation,
        scripted_operator=scripted,
        episodes=episodes,
        seed=seed,
        lockstep=lockstep,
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


def demo(
    dataset: DatasetOption = Path("data/demo"),
    operator: OperatorOption = Operator.SCRIPTED,
    episodes: EpisodesOption = 8,
    rig: Annotated[str, typer.Option(help="A simulated rig.")] = DEMO_RIG,
) -> None:
    """Run a small trained policy on the simulated rig, with takeovers."""
    with tempfile.TemporaryDirectory(prefix="evorl-") as folder:
        endpoint = f"ipc://{folder}/policy"
        command = [sys.executable, "-m", "evorl", "serve", DEMO_CHECKPOINT, "--bind", endpoint]
        # In its own session, so that Ctrl-C stops the robot first and the server after it.
        with subprocess.Popen(
            [*command, "--with-parent"], stdout=subprocess.PIPE, text=True, start_new_session=True
        ) as server:
            try:
                if not (server.stdout and (serving := server.stdout.readline())):
                    raise EvorlError("The policy server did not start.")
                print(serving, end="", flush=True)
                collect(dataset, DEMO_TASK, rig, endpoint, operator, episodes)
            finally:
                server.terminate()
