"""Emulated arms behind their real drivers, watched all the while for a fall or a jump."""

import numpy as np

from evorl.robot_runtime.arbiter import Arbiter
from evorl.robot_runtime.lockstep import SimulatedArms
from evorl.sim.robots import simulated_calibration
from evorl.spec.control import Event, Mode
from evorl.spec.tick import Chunk, Health, Inputs, PedalReading
from tests.rigs import sim_rig

FOLLOWER, LEADER = "right_follower", "right_leader"
FALL_M = 0.03


class Watch:
    """Raises as soon as an arm is too fast, or has dropped while nothing told it to."""

    def __init__(self, world):
        self._world, self._advance = world, world.advance
        self.limit_deg_s = 1.5 * world.rig.control.joint_speed_deg_s
        self.top_speed_deg_s = 0.0
        self.excused = set()  # arms that are meant to be slack
        self._heights_m = {}
        world.advance = self._advance_and_look

    def forget(self, name):
        """Watch it again, from where a hand has left it."""
        self.excused.discard(name)
        self._heights_m.pop(name, None)

    def height_m(self, name):
        kinematics, position = self._world.KINEMATICS, self._world.arms[name].body.position
        return self._height_of(kinematics, position)

    @staticmethod
    def _height_of(kinematics, position):
        wrist = kinematics.link_poses(np.radians(position[:-1]))[-1]
        return (wrist @ kinematics.grip_on_last_link)[2, 3]

    def _advance_and_look(self, duration_s):
        self._advance(duration_s)
        for name in self._world.rig.arm_ports.keys() - self.excused:
            arm = self._world.arms[name]
            speed_deg_s = np.abs(arm.body.speed_per_s[:-1]).max()
            self.top_speed_deg_s = max(self.top_speed_deg_s, speed_deg_s)
            assert speed_deg_s <= self.limit_deg_s, f"{name} jumped: {arm.body.speed_per_s.round()}"
            if arm.is_free:
                floor_m = self._heights_m.setdefault(name, self.height_m(name)) - FALL_M
            else:
                self._heights_m.pop(name, None)
                target = arm.target.copy()
                if (blocked := arm.body.blocked_joint) is not None:
                    target[blocked] = arm.body.position[blocked]
                floor_m = self._height_of(self._world.KINEMATICS, target) - FALL_M
            assert self.height_m(name) > floor_m, f"{name} fell"


class Station(SimulatedArms):
    """One pair, with the arbiter and a policy that swings the base to and fro."""

    def __init__(self, robot, prepare=lambda world: None, calibration=None, **sections):
        self.rig = rig = sim_rig(robot=robot, **{"arms": {"left": None}} | sections)
        self.calibration = calibration or simulated_calibration(rig)
        super().__init__(rig, self.calibration, seed=0)
        prepare(self.world)
        self.watch = Watch(self.world)
        self.arbiter = Arbiter(rig, self.calibration, has_policy=True)
        self.follower, self.leader = self.world.arms[FOLLOWER], self.world.arms[LEADER]
        self.ticks, self._chunks, self.pedal_down = [], [], False

    @property
    def tick(self):
        return self.ticks[-1]

    def step(self, *events):
        now_ns, alive = self.now_ns, Health(stamp_ns=self.now_ns)
        tick, request = self.arbiter.step(
            Inputs(
                now_ns=now_ns,
                arms=self.readings(),
                image_stamps_ns=dict.fromkeys(self.rig.cameras, now_ns),
                health=self.health()
                | dict.fromkeys(("recorder", "policy_client", "terminal"), alive),
                pedal=[PedalReading(stamp_ns=now_ns, pressed=self.pedal_down)],
                events=list(events),
                chunks=self._chunks,
            )
        )
        self._chunks = [self._swing(request, tick)] if request else []
        self.ticks.append(tick)
        self.advance(tick)
        return tick

    def run(self, seconds):
        return [self.step() for _ in range(round(seconds * self.rig.fps))]

    def until(self, condition, limit_s=10):
        for _ in range(limit_s * self.rig.fps):
            if condition(tick := self.step()):
                return tick
        raise AssertionError(f"stuck in {tick.mode}: {tick.fault or tick.waiting_for}")

    def drive(self):
        """Until the policy has the arms moving."""
        self.until(lambda tick: not tick.waiting_for)
        self.step(Event.RESUME)
        self.step(Event.START)
        self.until(lambda tick: tick.source == "policy")
        self.run(0.5)
        return self

    def take_over(self):
        self.leader.body.guide(self.leader.body.position)
        self.pedal_down = True
        self.until(lambda tick: tick.mode is Mode.HUMAN and self.leader.is_free)
        return self

    def assert_still(self, seconds=1.0):
        self.run(0.4)
        before = [body.position for body in self.world.bodies.values()]
        self.run(seconds)
        after = [body.position for body in self.world.bodies.values()]
        assert np.abs(np.subtract(after, before))[:, :-1].max() < 0.5

    def _swing(self, request, tick):
        actions = np.tile(tick.action, (50, 1))
        actions[:, 0] = 25 * np.sin((tick.index + np.arange(50)) / 15)
        return Chunk(
            number=request.number, epoch=request.epoch, checkpoint="swing", actions=actions.tolist()
        )
