"""The simulated rig in one process with no ROS, as fast as it will go.

The drivers, arm controllers, arbiter and recorder are the ones that the nodes run.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from evorl.drivers.piperx.driver import PiperX
from evorl.episodes.dataset import Dataset
from evorl.episodes.publish import publish_all
from evorl.policy_server.client import Link, PolicyClient
from evorl.robot_runtime.arbiter import Arbiter
from evorl.robot_runtime.arm_controller import ArmController
from evorl.robot_runtime.lifetime import StopFlag
from evorl.robot_runtime.monitor import POLICY_CLIENT, RECORDER, TERMINAL
from evorl.robot_runtime.recorder import Recorder
from evorl.robot_runtime.run import Run
from evorl.robot_runtime.say import say_saved
from evorl.sim.operator import ScriptedOperator
from evorl.sim.renderer import Renderer
from evorl.sim.wiring import DirectBus
from evorl.sim.world import World
from evorl.spec.control import Event
from evorl.spec.images import encode_jpeg
from evorl.spec.rig import Rig
from evorl.spec.tick import (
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

Policy = Callable[[ChunkRequest, dict[str, bytes]], Chunk]

CYCLES_PER_TICK = 3
POLICY_DELAY_TICKS = 3
SERVER_TIMEOUT_S = 120.0  # simulated time stands still meanwhile


class SimulatedArms:
    """The world, and the four drivers and controllers on it, on a clock of their own."""

    def __init__(self, rig: Rig, seed: int) -> None:
        self.world = World(rig, seed)
        self.now_ns = NS_PER_S
        self._cycle_ns = NS_PER_S // (rig.fps * CYCLES_PER_TICK)
        self._buses = {name: DirectBus(arm) for name, arm in self.world.arms.items()}
        timeout_s = rig.control.arm_timeout_s
        self._drivers = {
            name: PiperX(bus, is_leader=name.endswith("leader"), timeout_s=timeout_s)
            for name, bus in self._buses.items()
        }
        self.controllers = {name: ArmController(rig, name) for name in self._buses}
        self.unplugged: set[str] = set()

    def advance(self, tick: Tick | None) -> None:
        """Deliver a tick to the arms, and let one tick's time pass."""
        for cycle in range(CYCLES_PER_TICK):
            for name, controller in self.controllers.items():
                if name not in self.unplugged:
                    self._buses[name].send_feedback(self.now_ns / NS_PER_S)
                ticks = [tick] if tick and cycle == 0 else []
                controller.cycle(self._drivers[name], ticks, self.now_ns)
            self.world.advance(self._cycle_ns / NS_PER_S)
            self.now_ns += self._cycle_ns

    def readings(self) -> dict[str, ArmReading]:
        return {
            name: ArmReading(stamp_ns=self.now_ns, position=controller.position.tolist())
            for name, controller in self.controllers.items()
            if controller.position is not None
        }

    def problems(self) -> dict[str, str]:
        return {name: controller.problem for name, controller in self.controllers.items()}

    def close(self) -> None:
        for driver in self._drivers.values():
            driver.close()


def run_lockstep(
    run: Run,
    recorder: Recorder,
    policy: Policy | None,
    *,
    corrects: bool = True,
    should_stop: Callable[[], bool] = lambda: False,
) -> None:
    """Let the scripted operator record `run.episodes` episodes."""
    rig = run.rig
    arbiter = Arbiter(rig, has_policy=policy is not None, takes_wanted=run.episodes)
    with ExitStack() as stack:
        stack.callback(recorder.abort, "the run failed")
        arms = stack.enter_context(closing(SimulatedArms(rig, run.first_seed)))
        renderer = stack.enter_context(closing(Renderer(rig, arms.world)))
        operator = ScriptedOperator(
            rig, arms.world, run.first_seed, has_policy=policy is not None, corrects=corrects
        )
        event: Event | None = None
        replies: dict[int, list[Chunk]] = {}
        index = 0
        while not arbiter.finished:
            now_ns = arms.now_ns
            problems = arms.problems() | {
                RECORDER: recorder.problem,
                POLICY_CLIENT: "",
                TERMINAL: "",
            }
            event = Event.QUIT if should_stop() else event
            tick, request = arbiter.step(
                Inputs(
                    now_ns=now_ns,
                    arms=arms.readings(),
                    image_stamps_ns=dict.fromkeys(rig.cameras, now_ns),
                    health={
                        name: Health(stamp_ns=now_ns, problem=it) for name, it in problems.items()
                    },
                    pedal=[PedalReading(stamp_ns=now_ns, pressed=operator.pedal_down)],
                    events=[event] if event else [],
                    chunks=replies.pop(index, []),
                )
            )
            if tick.take or index == 0:  # nobody looks at the images of a reset
                jpegs = {camera: encode_jpeg(renderer.render(camera)) for camera in rig.cameras}
                for camera, jpeg in jpegs.items():
                    recorder.add_image(camera, now_ns, jpeg)
                if request and policy:
                    replies[index + POLICY_DELAY_TICKS] = [policy(request, jpegs)]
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
            link = stack.enter_context(closing(Link(run.policy)))
            policy = PolicyClient(link, run.rig.interface, run.task, SERVER_TIMEOUT_S)
        run_lockstep(run, Recorder(run, on_saved), policy, should_stop=StopFlag())
