"""The simulated rig in one process with no ROS, as fast as it will go.

The drivers, arm controllers, arbiter and recorder are the ones that the nodes run.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

from evorl.episodes.dataset import Dataset
from evorl.episodes.publish import publish_all
from evorl.policy_server.client import Link, PolicyClient
from evorl.robot_runtime.arm_controller import ArmController
from evorl.robot_runtime.monitor import POLICY_CLIENT, RECORDER, TERMINAL
from evorl.robot_runtime.recorder import Recorder
from evorl.robot_runtime.run import Run
from evorl.robot_runtime.say import say_saved
from evorl.sim.direct import DirectWiring
from evorl.sim.operator import ScriptedOperator
from evorl.sim.renderer import Renderer
from evorl.sim.robots import new_world
from evorl.spec.calibration import Calibration
from evorl.spec.control import Event
from evorl.spec.errors import LinkError, PolicyError
from evorl.spec.images import encode_jpeg
from evorl.spec.lifetime import StopFlag
from evorl.spec.rig import Rig
from evorl.spec.tick import (
    MAX_MOMENTS,
    NS_PER_S,
    ArmReading,
    Chunk,
    ChunkRequest,
    Ending,
    Health,
    Inputs,
    PedalReading,
    Tick,
)

Policy = Callable[[ChunkRequest, Callable[[str, int], bytes]], Chunk]

CYCLES_PER_TICK = 3
SERVER_TIMEOUT_S = 120.0  # simulated time stands still meanwhile


class SimulatedArms:
    """The world, and the drivers and controllers on it, on a clock of their own."""

    def __init__(self, rig: Rig, calibration: Calibration, seed: int) -> None:
        self.world = new_world(rig, seed)
        self.wiring = DirectWiring(self.world)
        self.now_ns = NS_PER_S
        self._cycle_ns = NS_PER_S // (rig.fps * CYCLES_PER_TICK)
        self.drivers = {
            it: self.wiring.arm(it, calibration, may_float=True) for it in rig.arm_ports
        }
        self.controllers = {name: ArmController(rig, name, calibration) for name in rig.arm_ports}

    def advance(self, tick: Tick | None) -> None:
        """Deliver a tick to the arms, and let one tick's time pass."""
        for cycle in range(CYCLES_PER_TICK):
            ticks = [tick] if tick and cycle == 0 else []
            for name, controller in self.controllers.items():
                with suppress(LinkError):  # these wires need no opening again
                    controller.cycle(self.drivers[name], ticks, self.now_ns)
            self.wiring.advance(self._cycle_ns / NS_PER_S)
            self.now_ns += self._cycle_ns

    def readings(self) -> dict[str, ArmReading]:
        return {
            name: ArmReading(stamp_ns=self.now_ns, position=controller.position.tolist())
            for name, controller in self.controllers.items()
            if controller.position is not None
        }

    def health(self) -> dict[str, Health]:
        return {
            name: Health(stamp_ns=self.now_ns, problem=it.problem, is_mild=it.is_blocked)
            for name, it in self.controllers.items()
        }

    def close(self) -> None:
        for driver in self.drivers.values():
            driver.close()
        self.wiring.close()


def delay_ticks(rig: Rig) -> int:
    """From a request to its chunk. Even one that takes no time comes after the tick that asked."""
    return max(1, round(rig.sim.lockstep_delay_s * rig.fps))


def run_lockstep(
    run: Run,
    recorder: Recorder,
    policy: Policy | None,
    *,
    corrects: bool = True,
    should_stop: Callable[[], bool] = lambda: False,
) -> None:
    """Let the scripted operator record `run.episodes` episodes."""
    rig, arbiter = run.rig, run.new_arbiter()
    with ExitStack() as stack:
        stack.callback(recorder.abort, "the run failed")
        arms = stack.enter_context(closing(SimulatedArms(rig, run.calibration, run.first_seed)))
        renderer = stack.enter_context(closing(Renderer(rig, arms.world)))
        operator = ScriptedOperator(
            arms.world,
            run.scene_seed,
            has_policy=run.policy_drives,
            corrects=corrects,
            trials=run.trials,
        )
        event: Event | None = None
        replies: dict[int, list[Chunk]] = {}
        jpegs: dict[tuple[str, int], bytes] = {}
        index, is_sparse = 0, run.evaluation and rig.sim.sparse_trials

        def jpeg_at(camera: str, stamp_ns: int) -> bytes:
            if (camera, stamp_ns) not in jpegs:
                raise PolicyError("This policy looks at earlier frames. Remove sim.sparse_trials.")
            return jpegs[camera, stamp_ns]

        while not arbiter.finished:
            now_ns = arms.now_ns
            problems = {RECORDER: recorder.problem, POLICY_CLIENT: "", TERMINAL: ""}
            event = Event.QUIT if should_stop() else event
            tick, request = arbiter.step(
                Inputs(
                    now_ns=now_ns,
                    arms=arms.readings(),
                    image_stamps_ns=dict.fromkeys(rig.cameras, now_ns),
                    health=arms.health()
                    | {name: Health(stamp_ns=now_ns, problem=it) for name, it in problems.items()},
                    pedal=[PedalReading(stamp_ns=now_ns, pressed=operator.pedal_down)],
                    events=[event] if event else [],
                    chunks=replies.pop(index, []),
                )
            )
            # Nobody looks at the images of a reset.
            if index == 0 or (tick.take and (request or not (is_sparse and tick.take.frame))):
                for camera in rig.cameras:
                    jpegs[camera, now_ns] = encode_jpeg(renderer.render(camera))
                    recorder.add_image(camera, now_ns, jpegs[camera, now_ns])
                jpegs = dict(list(jpegs.items())[-MAX_MOMENTS * len(rig.cameras) :])
                if request and policy:
                    replies[index + delay_ticks(rig)] = [policy(request, jpeg_at)]
            recorder.add_tick(tick)
            recorder.write(None)
            event = operator.step(tick)
            arms.advance(tick)
            index += 1


def collect_in_lockstep(run: Run) -> None:
    """With the run's policy server, if it has one, and with encoding on another core."""
    dataset = Dataset(run.dataset)
    with ExitStack() as stack:
        publisher = stack.enter_context(ThreadPoolExecutor(1))

        def on_saved(ending: Ending) -> None:
            say_saved(ending)
            publisher.submit(publish_all, dataset)  # an error comes up again when the run finishes

        policy = None
        if run.policy:
            link = stack.enter_context(closing(Link(run.policy, run.key)))
            client = PolicyClient(link, run.rig.interface, run.task, SERVER_TIMEOUT_S, run.rivals)

            def policy(request: ChunkRequest, jpeg_at: Callable[[str, int], bytes]) -> Chunk:
                client.keep_rivals_loaded()
                return client(request, jpeg_at)

        run_lockstep(run, Recorder(run, on_saved), policy, should_stop=StopFlag())
