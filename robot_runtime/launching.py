"""The body of each launch file. Only `ros2 launch` imports this."""

import atexit
from functools import partial
from pathlib import Path
from typing import Any

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, OpaqueFunction, Shutdown

from evorl.robot_runtime.collection import Collection
from evorl.robot_runtime.processes import RESPAWN_DELAY_S, STOP_GRACE_S, environment, processes
from evorl.robot_runtime.say import say
from evorl.spec.errors import EvorlError
from evorl.spec.rig_file import load_rig

ARGUMENTS = {
    "rig": "A rig file, or a built-in rig's name. Default: ~/.config/evorl/rig.yaml.",
    "dataset": "The folder to record into, new or resumed.",
    "task": "The instruction, for the policy and the recording.",
    "policy": "A policy server's endpoint. Leave it out to demonstrate.",
    "key": "robot.key, for a server that has a key.",
    "shadow": "`true` records what the policy would do, while you drive.",
    "round": "The round to label the episodes with.",
    "evaluation": "`true` labels the episodes as never to be trained on.",
    "console": "Where to serve the console, as HOST:PORT. Default: 127.0.0.1:8757.",
    "operator": "`scripted` lets a script work the pedal and keys of a simulated rig.",
    "episodes": "Stop after this many kept episodes.",
}


def describe_launch(robot: str) -> Any:
    arguments = [
        DeclareLaunchArgument(name, default_value="", description=text)
        for name, text in ARGUMENTS.items()
    ]
    return LaunchDescription([*arguments, OpaqueFunction(function=partial(_start, robot))])


def _prepare(robot: str, given: dict[str, str]) -> Collection:
    rig = load_rig(given["rig"])
    if rig.robot != robot:
        raise EvorlError(f"Rig {rig.name} is no {robot}. Launch {rig.robot}_collect.launch.py.")
    if not (given["dataset"] and given["task"]):
        raise EvorlError('Say where to record and what: dataset:=DIR task:="Insert the screw".')
    if given["operator"] not in ("", "person", "scripted"):
        raise EvorlError(f"operator must be person or scripted, not {given['operator']!r}.")
    for flag in ("shadow", "evaluation"):
        if given[flag].lower() not in ("", "true", "false"):
            raise EvorlError(f"{flag} must be true or false, not {given[flag]!r}.")
    if given["episodes"] and not (given["episodes"].isdecimal() and int(given["episodes"])):
        raise EvorlError(f"episodes must be a count from 1, not {given['episodes']!r}.")
    if given["round"] and not (given["round"].isdecimal() and len(given["round"]) <= 6):
        raise EvorlError(f"round must be a count from 0, not {given['round']!r}.")
    return Collection(
        rig,
        Path(given["dataset"]),
        given["task"],
        given["policy"] or None,
        key=Path(given["key"]) if given["key"] else None,
        shadow=given["shadow"].lower() == "true",
        round=int(given["round"]) if given["round"] else None,
        evaluation=given["evaluation"].lower() == "true",
        console=given["console"] or None,
        scripted_operator=given["operator"] == "scripted",
        episodes=int(given["episodes"]) if given["episodes"] else None,
    )


def _start(robot: str, context: Any) -> list[Any]:
    collection = _prepare(robot, {name: context.launch_configurations[name] for name in ARGUMENTS})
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
