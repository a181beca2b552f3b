"""An arbiter among ideal devices, each of which a test can upset."""

import numpy as np

from evorl.robot_runtime.arbiter import Arbiter
from evorl.sim.robots import simulated_calibration
from evorl.spec.control import ControlSource, Event, Mode
from evorl.spec.tick import NS_PER_S, ArmReading, Chunk, Health, Inputs, PedalReading
from tests.rigs import sim_rig

HOME = np.array([0.0, 70, -60, 10, 0, 0, 20] * 2)
GRIPPER = 6


def moved(joint, by):
    pose = HOME.copy()
    pose[joint] += by
    return pose


def sweep(request):
    """A policy that turns the first joint by 1° a step, carrying on from its last chunk."""
    start = np.array(request.prefix[0] if request.prefix else request.state)
    return [(start + np.eye(14)[0] * step).tolist() for step in range(50)]


class Bench:
    def __init__(
        self, *, has_policy=True, has_shadow=False, takes_wanted=None, trials=None, **sections
    ):
        self.rig = sim_rig(**sections)
        self.arbiter = Arbiter(
            self.rig,
            simulated_calibration(self.rig),
            has_policy=has_policy,
            has_shadow=has_shadow,
            takes_wanted=takes_wanted,
            trials=trials,
        )
        self.follower, self.leader = HOME.copy(), HOME.copy()
        self.stuck = set()  # roles that ignore their commands
        self.silent = set()  # devices that have stopped reporting
        self.reports = {}  # problems that nodes report
        self.pedal_down, self.others_down = False, [False] * (len(self.rig.pedals) - 1)
        self.policy, self.delay_ticks, self.checkpoint = sweep, 2, "first"
        self.now_ns = NS_PER_S
        self.ticks, self.requests, self.inputs = [], [], []
        self._replies, self._arms, self._images, self._health = [], {}, {}, {}

    @property
    def tick(self):
        return self.ticks[-1]

    @property
    def action(self):
        return np.array(self.tick.action)

    def step(self, *events, chunks=(), pedal=None, console=()):
        self.now_ns += NS_PER_S // self.rig.fps
        self._listen()
        if pedal is None:
            pedal = [] if "pedal" in self.silent else [self.pedal_down]
        due = [chunk for at, chunk in self._replies if at == len(self.ticks)]
        inputs = Inputs(
            now_ns=self.now_ns,
            arms=self._arms,
            image_stamps_ns=self._images,
            health=self._health,
            pedal=[
                PedalReading(stamp_ns=self.now_ns, pressed=down, others=self.others_down)
                for down in pedal
            ],
            console=[PedalReading(stamp_ns=self.now_ns, pressed=it) for it in console],
            events=list(events),
            chunks=[*due, *chunks],
        )
        tick, request = self.arbiter.step(inputs)
        if request:
            self.requests.append(request)
        if request and self.policy:
            self._replies.append((tick.index + self.delay_ticks, self.answer(request)))
        self.ticks.append(tick)
        self.inputs.append(inputs)
        if tick.action and "follower" not in self.stuck:
            self.follower = np.array(tick.action)
        if tick.leader_action and "leader" not in self.stuck:
            self.leader = np.array(tick.leader_action)
        return tick

    def answer(self, request, policy=None):
        actions = (policy or self.policy)(request)
        return Chunk(
            number=request.number, epoch=request.epoch, checkpoint=self.checkpoint, actions=actions
        )

    def run(self, ticks):
        return [self.step() for _ in range(ticks)]

    def until(self, condition, limit=400):
        """The ticks up to and including the first that meets the condition."""
        ticks = [self.step()]
        while not condition(ticks[-1]):
            assert len(ticks) < limit, f"stuck in {self.tick.mode}: {self.tick.fault}"
            ticks.append(self.step())
        return ticks

    def reach(self, situation):
        """Go from a fresh start to a named situation."""
        self.step()
        if situation == "reset":
            self.step(Event.RESUME)
        elif situation != "launched":
            self.step(Event.START)
        if situation in ("policy", "human", "aligning", "stopped", "paused"):
            self.until(lambda tick: tick.source is ControlSource.POLICY)
            self.run(12)
        if situation == "aligning":
            self.leader[1] += 60
        if situation in ("human", "aligning"):
            self.pedal_down = True
            self.step()
        if situation == "stopped":
            self.reports["policy_client"] = "the server has gone"
            self.until(lambda tick: tick.mode is Mode.STOPPED)
        if situation == "paused":
            self.step(Event.PAUSE)
        return self

    def _listen(self):
        now_ns = self.now_ns
        for name in self.rig.arm_ports.keys() - self.silent:
            side, role = name.split("_")
            pose = getattr(self, role)[:7] if side == "left" else getattr(self, role)[7:]
            self._arms[name] = ArmReading(stamp_ns=now_ns, position=pose.tolist())
        self._images |= dict.fromkeys(self.rig.cameras.keys() - self.silent, now_ns)
        for node in {
            "recorder",
            "policy_client",
            "terminal",
            *self._health,
            *self.reports,
        } - self.silent:
            self._health[node] = Health(stamp_ns=now_ns, problem=self.reports.get(node, ""))
