"""Each robot's simulated rig."""

from typing import Any, NamedTuple

from evorl.sim.hands import Hands
from evorl.sim.piperx.hands import InsertionHands
from evorl.sim.piperx.world import Insertion
from evorl.sim.so101.hands import PickAndPlaceHands
from evorl.sim.so101.world import PickAndPlace
from evorl.sim.world import World
from evorl.spec.calibration import Calibration
from evorl.spec.errors import RigError
from evorl.spec.rig import SIM, Rig


class _Task(NamedTuple):
    world: type[Insertion | PickAndPlace]
    hands: type[Hands[Any]]


_TASKS = {
    "piperx": _Task(Insertion, InsertionHands),
    "so101": _Task(PickAndPlace, PickAndPlaceHands),
}


def new_world(rig: Rig, seed: int) -> World:
    return _TASKS[rig.robot].world(rig, seed)


def new_hands(world: World) -> Hands[Any]:
    return _TASKS[world.rig.robot].hands(world)


def simulated_calibration(rig: Rig) -> Calibration:
    return _TASKS[rig.robot].world.calibration(rig)


def simulated_cameras(rig: Rig) -> list[str]:
    names = [name for name, camera in rig.cameras.items() if camera.source == SIM]
    for name in names:
        if name not in (known := rig.embodiment.cameras):
            raise RigError(f"The simulator has no camera {name}. It has {', '.join(known)}.")
    return names
