"""One arm's own guard: it smooths the commands, and holds when they stop or look wrong."""

from collections import deque
from contextlib import suppress

import numpy as np

from evorl.drivers.arm import Arm
from evorl.robot_runtime.limiter import HOLD_SLACK_DEG, Limiter
from evorl.spec.arrays import Vector
from evorl.spec.control import Mode
from evorl.spec.errors import DeviceError
from evorl.spec.rig import SIDES, Rig
from evorl.spec.tick import NS_PER_S, Tick

SPEED_HEADROOM = 1.5  # over the arbiter's limit, to catch up after a late tick
MAX_CYCLE_S = 0.02  # a longer cycle earns no longer step
MAX_WAYPOINTS = 8
ENGAGE_DEG = 2 * HOLD_SLACK_DEG


class ArmController:
    """Engages in two steps after any trouble: a paused tick acknowledges it, a later one drives."""

    def __init__(self, rig: Rig, name: str) -> None:
        side, role = name.split("_")
        width = len(rig.arm_joints)
        self._columns = slice(SIDES.index(side) * width, (SIDES.index(side) + 1) * width)
        self._is_leader = role == "leader"
        self._limiter = Limiter(rig.arm_joints, rig.control)
        self._keeps_setpoint = rig.arm_joints.is_gripper & (not self._is_leader)
        self._period_s = 1 / rig.fps
        self._timeout_ns = rig.control.arm_timeout_s * NS_PER_S
        self._waypoints: deque[Vector] = deque(maxlen=MAX_WAYPOINTS)
        self._leg_left_s = self._period_s
        self._setpoint: Vector | None = None
        self._engaged = self._free = False
        self._freed_at: Vector | None = None  # the last pose, until a position target follows
        self._tick_ns = self._cycle_ns = 0
        self._trip, self._device_problem = "waiting for the arbiter", ""
        self.position: Vector | None = None  # None while the device is unfit

    @property
    def problem(self) -> str:
        return self._device_problem or self._trip

    def cycle(self, arm: Arm, ticks: list[Tick], now_ns: int) -> None:
        """Read the arm, take in new ticks, and send it one setpoint."""
        elapsed_s = min((now_ns - self._cycle_ns) / NS_PER_S, MAX_CYCLE_S)
        self._cycle_ns = now_ns
        try:
            position = arm.read(now_ns / NS_PER_S)
            if self._setpoint is None:
                self._setpoint = position
            elif self.position is None:  # back from a loss: stay here, and keep the squeeze
                self._setpoint = np.where(self._keeps_setpoint, self._setpoint, position)
            self.position = position
            for tick in ticks:
                if now_ns - tick.stamp_ns < self._timeout_ns:
                    self._take_in(tick, position)
            if self._engaged and now_ns - self._tick_ns > self._timeout_ns:
                self._disengage("the arbiter has gone silent")
            if self._free:
                self._setpoint = self._freed_at = position
                arm.float_freely()
            else:
                self._setpoint = self._advance(self._setpoint, elapsed_s)
                arm.move(self._setpoint)
                self._freed_at = None
            self._device_problem = ""
        except DeviceError as error:
            # A leader must not be left with its last torque, wherever it has got to by now.
            if self._freed_at is not None:
                with suppress(DeviceError):
                    arm.creep_to(self._freed_at)
            self.lose_device(str(error))

    def lose_device(self, cause: str) -> None:
        """When it is back, start again from wherever it is."""
        self.position = None
        self._device_problem = cause
        if self._engaged:
            self._disengage(cause)

    def hold(self, arm: Arm, now_ns: int) -> None:
        """Leave the arm holding, before this process ends."""
        self._disengage("the node has stopped")
        self.cycle(arm, [], now_ns)

    def _take_in(self, tick: Tick, position: Vector) -> None:
        self._tick_ns = tick.stamp_ns
        if tick.mode is Mode.PAUSED and not self._engaged:
            self._trip = ""
            return
        if self._trip or tick.action is None:
            return
        command = tick.leader_action if self._is_leader else tick.action
        target = position if command is None else np.array(command[self._columns])
        if not self._engaged:
            joint, gap_deg = self._limiter.worst_gap(target, position)
            if gap_deg > ENGAGE_DEG:
                self._trip = f"the first command was {gap_deg:.0f}° from the arm in {joint}"
                return
        if not np.isfinite(target).all():
            self._disengage("a command was not a number")
            return
        if self._free and command is not None:
            self._setpoint = position
        self._engaged, self._free = True, command is None
        if self._free:
            self._waypoints.clear()
        else:
            self._waypoints.append(target)

    def _disengage(self, cause: str) -> None:
        if self._setpoint is not None and self.position is not None:
            self._setpoint = self._limiter.hold_target(self._setpoint, self.position)
        self._waypoints.clear()
        self._engaged, self._free, self._trip = False, False, cause

    def _advance(self, setpoint: Vector, elapsed_s: float) -> Vector:
        """Pass through every waypoint exactly, one tick after it came, or sooner if behind."""
        if not self._waypoints:
            return setpoint
        waypoint = self._limiter.within_range(setpoint, self._waypoints[0])
        spent_s = elapsed_s * len(self._waypoints)
        arriving = spent_s >= self._leg_left_s - elapsed_s / 2
        aim = (
            waypoint if arriving else setpoint + (waypoint - setpoint) * spent_s / self._leg_left_s
        )
        self._leg_left_s -= spent_s
        setpoint = self._limiter.step(setpoint, aim, SPEED_HEADROOM * elapsed_s)
        if arriving and (setpoint == waypoint).all():
            self._waypoints.popleft()
            self._leg_left_s = self._period_s
        return setpoint
