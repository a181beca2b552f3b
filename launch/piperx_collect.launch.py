"""Record on a PiperX rig: `ros2 launch evorl piperx_collect.launch.py rig:=... policy:=...`."""

import atexit
from pathlib import Path

from launch import Action, LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, OpaqueFunction, Shutdown

from evorl.robot_runtime.collection import Collection
from evorl.robot_runtime.processes import RESPAWN_DELAY_S, STOP_GRACE_S, environment, processes
from evorl.robot_runtime.say import say
from evorl.spec.errors import EvorlError
from evorl.spec.rig_file import load_rig

ARGUMENTS = {
    "rig": "A rig file, or sim-piperx. Default: ~/.config/evorl/rig.yaml.",
    "dataset": "The folder to record into, new or resumed.",
    "task": "The instruction, for the policy and the recording.",
    "policy": "A policy server's endpoint. Leave it out to demonstrate.",
    "operator": "`scripted` lets a script work the pedal and keys of a simulated rig.",
    "episodes": "Stop after this many kept episodes.",
}


def prepare(given: dict[str, str]) -> Collection:
    rig = load_rig(given["rig"])
    if not (given["dataset"] and given["task"]):
        raise EvorlError('Say where to record and what: dataset:=DIR task:="Insert the screw".')
    if given["operator"] not in ("", "person", "scripted"):
        raise EvorlError(f"operator must be person or scripted, not {given['operator']!r}.")
    if given["episodes"] and not (given["episodes"].isdecimal() and int(given["episodes"])):
        raise EvorlError(f"episodes must be a count from 1, not {given['episodes']!r}.")
    return Collection(
        rig,
        Path(given["dataset"]),
        given["task"],
        given["policy"] or None,
        scripted_operator=given["operator"] == "scripted",
        episodes=int(given["episodes"]) if given["episodes"] else None,
    )


def start(context: LaunchContext) -> list[Action]:
    collection = prepare({name: context.launch_configurations[name] for name in ARGUMENTS})
    atexit.register(lambda: say(collection.finish()))
    return [
        ExecuteProcess(
            cmd=process.command,
            name=process.name,
            additional_env=environment(collection.run),
            output="screen",
            sigterm_timeout=str(STOP_GRACE_S),
            respawn=not process.essential,
            respawn_delay=RESPAWN_DELAY_S,
            on_exit=[Shutdown(reason=f"{process.name} ended")] if process.essential else None,
        )
        for process in processes(collection.run)
    ]


def generate_launch_description() -> LaunchDescription:
    arguments = [
        DeclareLaunchArgument(name, default_value="", description=text)
        for name, text in ARGUMENTS.items()
    ]
    return LaunchDescription([*arguments, OpaqueFunction(function=start)])
