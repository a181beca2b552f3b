"""Reading and slowly moving arms outside a run, with a person watching."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from math import inf
from typing import Protocol

import numpy as np

from evorl.drivers.arm import MAX_CYCLE_S, Arm, GripperError, StallWatch
from evorl.spec.arrays import Vector
from evorl.spec.calibration import Calibration
from evorl.spec.errors import DeviceError, LinkError
from evorl.spec.metronome import Metronome
from evorl.spec.rig import Rig
from evorl.spec.tick import NS_PER_S

PATIENCE_TIMEOUTS = 12  # how many of `arm_timeout_s` to wait for an arm to come up, or obey
SETTLE_S = 0.3
STILL_DEG = 1.0

Clock = Callable[[], float]  # waits for one cycle, and gives the time
Poses = dict[str, Vector]


class ArmSource(Protocol):
    rig: Rig

    def arm(self, name: str, calibration: Calibration, *, may_float: bool = False) -> Arm: ...


def wall_clock(rate_hz: float) -> Clock:
    metronome = Metronome(rate_hz, time.monotonic_ns())
    return lambda: metronome.wait() / NS_PER_S


@contextmanager
def naming(name: str) -> Iterator[None]:
    try:
        yield
    except DeviceError as error:
        raise type(error)(f"{name}: {error}") from error


@dataclass
class Stage:
    """A rig's arms, and the clock that they live by."""

    devices: ArmSource
    clock: Clock

    @contextmanager
    def open(
        self, names: Iterable[str], calibration: Calibration, *, may_float: bool = False
    ) -> Iterator["Arms"]:
        arms: dict[str, Arm] = {}
        try:
            for name in names:
                with naming(name):
                    arms[name] = self.devices.arm(name, calibration, may_float=may_float)
            yield Arms(self.devices.rig, arms, self.clock)
        finally:
            for arm in arms.values():
                arm.close()


class Arms:
    """When anything goes wrong the commands stop, and so each arm that is on holds."""

    def __init__(self, rig: Rig, arms: Mapping[str, Arm], clock: Clock) -> None:
        self._rig, self.arms, self._clock = rig, arms, clock
        self._patience_s = PATIENCE_TIMEOUTS * rig.control.arm_timeout_s
        self.now_s = self.elapsed_s = 0.0
        self.poses: Poses = {}

    def only(self, names: Iterable[str]) -> "Arms":
        return Arms(self._rig, {name: self.arms[name] for name in names}, self._clock)

    def wait_until_fit(self) -> Poses:
        """Call it first, and after every pause in the reading."""
        deadline_s = self._clock() + self._patience_s
        while True:
            try:
                return next(self.cycles())
            except DeviceError as error:
                if isinstance(error, LinkError) or self._clock() > deadline_s:
                    raise

    def cycles(self, duration_s: float = inf) -> Iterator[Poses]:
        """The poses, on each cycle on which all are fresh. `elapsed_s` counts only those."""
        self.elapsed_s = 0.0
        while self.elapsed_s < duration_s:
            last_s, self.now_s, poses, errors = self.now_s, self._clock(), {}, []
            for name, arm in self.arms.items():
                try:  # each must be read on every cycle, or its feedback counts as old
                    with naming(name):
                        if (pose := _pose_of(arm, self.now_s)) is not None:
                            poses[name] = pose
                except DeviceError as error:
                    errors.append(error)
            if errors:
                raise errors[0]
            if len(poses) == len(self.arms):
                self.poses = poses
                self.elapsed_s += min(self.now_s - last_s, MAX_CYCLE_S)
                yield poses

    def still_poses(self, duration_s: float) -> Poses | None:
        """None if any arm moves meanwhile."""
        first, gap = self.wait_until_fit(), self._rig.arm_joints.worst_gap
        for poses in self.cycles(duration_s):
            if any(gap(poses[name], first[name])[1] > STILL_DEG for name in poses):
                return None
        return self.poses

    def hold(self) -> None:
        """Switch on, or stop floating, where each arm is."""
        targets = self._standing_targets()
        for _ in self.cycles(self._patience_s):
            for name, arm in self.arms.items():
                targets[name] = targets[name] if arm.is_powered else arm.standing_target
            self._move(targets)
            are_on = all(arm.is_powered and not arm.is_limp for arm in self.arms.values())
            if are_on and self.elapsed_s > SETTLE_S:
                return
        raise DeviceError(f"the motors of {' or '.join(self.arms)} do not come on")

    def glide(self, goals: Mapping[str, Vector]) -> None:
        """From a hold, in straight lines that start and end gently. Grips are kept."""
        rig, starts, ways = self._rig, self._standing_targets(), {}
        for name, start in starts.items():
            joints = self.arms[name].joints
            goal = np.clip(goals.get(name, start), joints.lower, joints.upper)
            ways[name] = np.where(joints.is_gripper | (name not in goals), 0.0, goal - start)
        watches = {name: StallWatch(rig.arm_joints, rig.control.stall_s) for name in starts}
        duration_s = glide_time_s(max(np.abs(way).max() for way in ways.values()), rig)
        for poses in self.cycles(duration_s + SETTLE_S):
            share = eased(self.elapsed_s / duration_s)
            targets = {name: starts[name] + share * way for name, way in ways.items()}
            for name, arm in self.arms.items():
                joint, gap_deg = arm.joints.worst_gap(targets[name], poses[name])
                stalled = watches[name].stalled(arm.straining, poses[name], self.now_s)
                if not arm.is_powered:
                    raise DeviceError(f"{name}: its motors went off on the way")
                if stalled is not None or gap_deg > rig.control.tracking_error_deg:
                    self._move({name: np.where(ways[name], poses[name], targets[name])})
                    joint = joint if stalled is None else arm.joints.names[stalled]
                    raise DeviceError(f"{name}: {joint} is blocked. The arms hold where they are")
            self._move(targets)

    @contextmanager
    def holding_afterwards(self) -> Iterator[None]:
        """For a spell without position control, however it ends."""
        try:
            yield
        except BaseException:
            with suppress(DeviceError):
                self.hold()
            raise
        self.hold()

    def release(self) -> None:
        """They fall, unless they are at rest or somebody is holding them."""
        self.wait_until_fit()
        for _ in self.cycles(self._patience_s):
            if not (names := [name for name, arm in self.arms.items() if not arm.is_limp]):
                return
            for name in names:
                with naming(name):
                    self.arms[name].release()
        raise DeviceError(f"the motors of {' or '.join(self.arms)} do not go off")

    def _standing_targets(self) -> Poses:
        self.wait_until_fit()
        return {name: arm.standing_target for name, arm in self.arms.items()}

    def _move(self, targets: Poses) -> None:
        for name, target in targets.items():
            with naming(name):
                self.arms[name].move(target)


def _pose_of(arm: Arm, now_s: float) -> Vector | None:
    """Nothing here moves a gripper, so a faulty one keeps no arm up in the air."""
    try:
        return arm.read(now_s)
    except GripperError as error:
        return error.position


def eased(share: float) -> float:
    share = min(share, 1.0)
    return share * share * (3 - 2 * share)


def glide_time_s(distance_deg: float, rig: Rig) -> float:
    """An eased move is half as fast again in its middle as on average."""
    return max(1.5 * float(distance_deg) / rig.control.align_speed_deg_s, SETTLE_S)
