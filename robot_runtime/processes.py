"""The processes of a run. `evorl collect` and the launch files both start this list."""

import os
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from evorl.robot_runtime.monitor import PEDAL, POLICY_CLIENT, RECORDER, TERMINAL, camera_node
from evorl.robot_runtime.run import Run
from evorl.spec.rig import SIM

RESPAWN_DELAY_S = 2.0
STOP_GRACE_S = 10.0
FAST_DDS = "rmw_fastrtps_cpp"
# Fast DDS renamed itself after Jazzy.
PROFILE_VARIABLE = (
    f"{'FASTRTPS' if os.environ.get('ROS_DISTRO') == 'jazzy' else 'FASTDDS'}_DEFAULT_PROFILES_FILE"
)


@dataclass(frozen=True)
class Process:
    name: str
    command: list[str]
    essential: bool  # the run ends with it. Any other is started again, and moves nothing by that


def processes(run: Run) -> list[Process]:
    rig = run.rig

    def node(kind: str, name: str, device: str = "", *, essential: bool = False) -> Process:
        command = [sys.executable, "-m", "evorl.robot_runtime.nodes", kind, str(run.file), device]
        command += ["--ros-args", "--disable-external-lib-logs"]
        command += ["-r", f"__node:={name}", "-r", f"__ns:={rig.namespace}"]
        return Process(name, command, essential)

    publisher = [sys.executable, "-m", "evorl.robot_runtime.publisher", str(run.dataset)]
    return [
        *([node("sim", SIM, essential=True)] if rig.is_simulated else []),
        node("arbiter", "arbiter", essential=True),
        node("terminal", TERMINAL, essential=True),
        *(node("arm", arm, arm, essential=True) for arm in rig.arm_ports),
        *(node("camera", camera_node(camera), camera) for camera in rig.cameras),
        *([node("pedal", PEDAL)] if rig.pedal else []),
        *([node("policy_client", POLICY_CLIENT)] if run.policy else []),
        node("recorder", RECORDER),
        node("console", "console"),
        Process("publisher", publisher, essential=False),
    ]


def with_deadline(should_stop: Callable[[], bool]) -> Callable[[], bool]:
    """SIGALRM ends a process that hangs on its way out, since its parent may be gone."""
    is_stopping = False

    def check() -> bool:
        nonlocal is_stopping
        if not is_stopping and (is_stopping := should_stop()):
            signal.setitimer(signal.ITIMER_REAL, STOP_GRACE_S)
        return is_stopping

    return check


def environment(run: Run) -> dict[str, str]:
    """What to add to each process's environment."""
    return {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **_discovery(run.rig.discovery)}


def _discovery(reach: str) -> dict[str, str]:
    """ROS's own set-up opens discovery to the subnet, where anyone could call our services."""
    if os.environ.get("ROS_DISTRO") == "humble":
        return {"ROS_LOCALHOST_ONLY": "1" if reach == "localhost" else "0"}
    if reach == "localhost" and os.environ.get("RMW_IMPLEMENTATION", FAST_DDS) == FAST_DDS:
        return {
            "RMW_IMPLEMENTATION": FAST_DDS,
            "ROS_AUTOMATIC_DISCOVERY_RANGE": "SYSTEM_DEFAULT",  # which leaves it to the profile
            PROFILE_VARIABLE: str(Path(__file__).with_name("fastdds.xml")),
        }
    return {"ROS_AUTOMATIC_DISCOVERY_RANGE": reach.upper()}
