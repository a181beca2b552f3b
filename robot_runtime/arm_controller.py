"""One arm's own guard: it smooths the commands, and holds when they stop or look wrong."""

from collections import deque

import numpy as np

from evorl.drivers.arm import MAX_CYCLE_S, SPEED_HEADROOM, Arm, StallWatch
from evorl.robot_runtime.limiter import Limiter
from evorl.spec.arrays import Vector
from evorl.spec.calibration import Calibration
from evorl.spec.control import Mode
from evorl.spec.errors import DeviceError, LinkError
from evorl.spec.rig import Rig
from evorl.spec.tick import NS_PER_S, Tick

MAX_WAYPOINTS = 8


class ArmController:
    """Engages in two steps after any trouble: a paused tick acknowledges it, a later one drives."""

    def __init__(self, rig: Rig, name: str, calibration: Calibration) -> None:
        side, role = name.split("_")
        self._joints = calibration.arm_joints(rig, name)
        first = rig.sides.index(side) * len(self._joints)
        self._columns = slice(first, first + len(self._joints))
        self._is_leader = role == "leader"
        self._limiter = Limiter(self._joints, rig)
        self._stalls = StallWatch(self._joints, rig.control.stall_s)
        self._engage_deg = 2 * rig.embodiment.slack_deg
        self._keeps_setpoint = self._joints.is_gripper & (not self._is_leader)
        self._period_s = 1 / rig.fps
        self._timeout_ns = rig.control.arm_timeout_s * NS_PER_S
        self._waypoints: deque[Vector] = deque(maxlen=MAX_WAYPOINTS)
        self._leg_left_s = self._period_s
        self._setpoint: Vector | None = None
        self._engaged = self._free = self._stalled = False
        self._tick_ns = self._cycle_ns = 0
        self._trip, self._device_problem = "waiting for the arbiter", ""
        self.position: Vector | None = None  # None while the device is unfit

    @property
    def problem(self) -> str:
        return self._device_problem or self._trip

    @property
    def is_blocked(self) -> bool:
        """The problem is only that something stopped a joint. The arm itself is sound."""
        return self._stalled and not self._device_problem

    def cycle(self, arm: Arm, ticks: list[Tick], now_ns: int) -> bool:
        """Read the arm, take in new ticks, and send it one setpoint. Whether that went out.

        Raises only LinkError.
        """
        elapsed_s = min((now_ns - self._cycle_ns) / NS_PER_S, MAX_CYCLE_S)
        # The arbiter ran on for a while without this arm, so what it holds now may be far away.
        if self._engaged and now_ns - self._cycle_ns > self._timeout_ns:
            self._disengage("its process stalled")
        self._cycle_ns = now_ns
        try:
            is_fresh = self._read(arm, now_ns / NS_PER_S)
            if self.position is None or self._setpoint is None:
                return False
            for tick in ticks:
                # One from the future shows that this process froze after it read the clock.
                if abs(now_ns - tick.stamp_ns) < self._timeout_ns:
                    self._take_in(tick, self.position)
            if self._engaged and now_ns - self._tick_ns > self._timeout_ns:
                self._disengage("the arbiter has gone silent")
            if not is_fresh:
                return False
            if self._free:
                self._setpoint = self.position
                arm.float_freely()
            else:
                self._watch_for_stall(arm, self.position, now_ns / NS_PER_S)
                self._setpoint = self._advance(self._setpoint, elapsed_s)
                arm.move(self._setpoint)
            self._device_problem = ""
        except DeviceError as error:
            self.lose_device(str(error))
            if isinstance(error, LinkError):
                raise
        return not self._device_problem

    def lose_device(self, cause: str) -> None:
        """When it is back, start again from wherever it is."""
        self.position = None
        self._device_problem = cause
        if self._engaged:
            self._disengage(cause)

    def hold(self, arm: Arm, now_ns: int) -> bool:
        """Leave the arm holding, before this connection ends. False asks for another try."""
        if self.position is None:
            return True
        if self._engaged:
            self._disengage("the node has stopped")
        return self.cycle(arm, [], now_ns)

    def _read(self, arm: Arm, now_s: float) -> bool:
        """Whether the position is new."""
        if (position := arm.read(now_s)) is None:
            return False
        if self._setpoint is None or not arm.is_powered:
            self._setpoint = arm.standing_target
        elif self.position is None:  # back from a loss: stay here, and keep the squeeze
            self._setpoint = np.where(self._keeps_setpoint, self._setpoint, arm.standing_target)
        if not arm.is_powered:
            arm.move(self._setpoint)
            raise DeviceError("the arm's motors were off, and are being switched on")
        self.position = position
        return True

    def _watch_for_stall(self, arm: Arm, position: Vector, now_s: float) -> None:
        """Back off by halves, so that a joint that carries a load is not just dropped."""
        joint = self._stalls.stalled(arm.straining, position, now_s)
        if joint is not None and self._setpoint is not None:
            self._disengage(f"{self._joints.names[joint]} is blocked or overloaded")
            self._setpoint[joint] = (self._setpoint[joint] + position[joint]) / 2
            self._stalled = True

    def _take_in(self, tick: Tick, position: Vector) -> None:
        self._tick_ns = tick.stamp_ns
        if tick.mode is Mode.PAUSED and not self._engaged:
            self._trip, self._stalled = "", False
            return
        if self._trip or tick.action is None:
            return
        command = tick.leader_action if self._is_leader else tick.action
        target = position if command is None else np.array(command[self._columns])
        if not self._engaged:
            joint, gap_deg = self._joints.worst_gap(target, position)
            if gap_deg > self._engage_deg:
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
        self._engaged, self._free, self._stalled, self._trip = False, False, False, cause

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
