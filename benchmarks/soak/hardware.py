"""The workbench of `evorl emulate`, calibrated, with small cameras, a log and scripted hands.

Like real arms, it stays on while runs come and go, and waits for nobody.
"""

import multiprocessing
from collections.abc import Iterator
from contextlib import closing, contextmanager
from multiprocessing.connection import Connection

import yaml

from benchmarks.soak.place import Place
from evorl.calibration.discovery import INPUT, SERIAL, VIDEO, stable_paths
from evorl.calibration.store import Store
from evorl.drivers.can_adapters import can_adapters
from evorl.sim.operator import Helper
from evorl.sim.robots import new_world, simulated_calibration
from evorl.sim.workbench import Workbench
from evorl.sim.world import World
from evorl.spec.control import Mode
from evorl.spec.lifetime import claim_real_time
from evorl.spec.rig import Rig
from evorl.spec.rig_file import load_rig
from evorl.spec.tick import Tick

CAMERA_SIZE = {"width_px": 128, "height_px": 96}
REAL_TIME_PRIORITY = 9  # under the nodes', so that rendering makes no tick late
LET_GO_NS = 300_000_000  # after the last tick


@contextmanager
def hardware(robot: str, place: Place) -> Iterator[Connection]:
    """Send it the workbench's commands, and each tick for the hands to go by."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_emulate, args=[robot, place, theirs], daemon=True)
    process.start()
    theirs.close()
    ours.recv()
    try:
        yield ours
    finally:
        ours.send(None)
        process.join()


class _Hands:
    """They leave a PiperX leader to itself whenever they can, so that a fall would show."""

    def __init__(self, world: World) -> None:
        self._world, self._tick = world, None
        self._helper = Helper(world, lambda tick: tick.index)
        self.are_on = False

    def follow(self, tick: Tick) -> None:
        rig, arms = self._world.rig, self._world.arms
        is_slack = any(arms[f"{side}_leader"].is_limp for side in rig.sides)
        if tick.mode is Mode.HUMAN or not is_slack:
            self._helper.step(tick)
            self._tick, self.are_on = tick, tick.mode is Mode.HUMAN

    def mind_silence(self, now_ns: int) -> None:
        if self.are_on and now_ns - self._tick.stamp_ns > LET_GO_NS:
            self.follow(self._tick.model_copy(update={"mode": Mode.PAUSED}))


def _emulate(robot: str, place: Place, line: Connection) -> None:
    settings = load_rig(f"sim-{robot}").model_dump(mode="json")
    settings["sim"]["log"] = place.simulator_log
    for camera in settings["cameras"].values():
        camera |= CAMERA_SIZE
    world = new_world(Rig.model_validate(settings), 0)
    hands = _Hands(world)
    place.devices.mkdir()
    with closing(Workbench(world, place.devices, _complain)) as bench:
        _set_up(world.rig, place)
        claim_real_time(REAL_TIME_PRIORITY)
        line.send("plugged in")
        for now_ns in bench.live.steps():
            were_on = hands.are_on
            while line.poll():
                if (message := line.recv()) is None:
                    return
                hands.follow(message) if isinstance(message, Tick) else bench.enqueue(message)
            hands.mind_silence(now_ns)
            if hands.are_on != were_on:
                bench.live.note(now_ns, hands=hands.are_on)
            bench.step()


def _complain(answer: str) -> None:
    assert answer.startswith("Done"), answer


def _set_up(simulated: Rig, place: Place) -> None:
    """Write what `evorl setup` and `evorl calibrate` would. The rig is then a real one to evorl."""
    root, settings = place.devices, simulated.model_dump(mode="json", exclude={"sim", "control"})
    names = {it.port.resolve().name: name for name, it in can_adapters(root).items()}
    for kind in (SERIAL, VIDEO, INPUT):
        links = {link.resolve(): link.name for link in root.iterdir()}
        names |= {links[node]: str(name) for node, name in stable_paths(root, kind).items()}
    for arm in simulated.arm_ports:
        side, role = arm.split("_")
        settings["arms"][side][role] = names[arm]
    for name, camera in settings["cameras"].items():
        camera |= {"source": "v4l2", "path": names[name]}
    settings["pedal"]["device"] = names["pedal"]
    settings |= {"name": "soak", "emulator": str(root), "sounds": False}
    place.rig.write_text(yaml.safe_dump(settings, sort_keys=False))
    rig, calibration = load_rig(str(place.rig)), simulated_calibration(simulated)
    for arm, port in rig.arm_ports.items():
        calibration = calibration.updated(arm, port=port)
    Store(rig).save(calibration)
