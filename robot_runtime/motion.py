"""The followers' and leaders' commands, from one tick to the next."""

import numpy as np

from evorl.robot_runtime.limiter import Limiter
from evorl.robot_runtime.teleop import Teleop
from evorl.spec.arrays import Vector
from evorl.spec.calibration import Calibration
from evorl.spec.rig import Rig

RESISTANCE_S = 0.25


class Motion:
    """Each tick calls `measure`, then `hold`, `go_towards`, `follow_leaders` or `follow_policy`."""

    def __init__(
        self, rig: Rig, calibration: Calibration, state: Vector, leader_state: Vector
    ) -> None:
        self._joints, self._control = rig.joints, rig.control
        self._limiter = Limiter(calibration.joints(rig, "follower"), rig)
        self._leader_limiter = Limiter(calibration.joints(rig, "leader"), rig)
        self._period_s = 1 / rig.fps
        self._align_step = self._period_s * np.where(
            self._joints.is_gripper, self._limiter.speed_per_s, rig.control.align_speed_deg_s
        )
        self.state, self.leader_state = state, leader_state
        self._readings = state, leader_state
        self.action = self._hold_target = state
        self.leader_action: Vector | None = leader_state  # None while the leaders are free
        self._teleop = Teleop(self._joints, state, leader_state)
        self._ramp_from, self._ramp_s = state, 0.0
        self._resisted_s = 0.0

    def measure(self, state: Vector, leader_state: Vector) -> None:
        """NaN stands for an arm that cannot be trusted now. Its last pose is kept."""
        self._readings = state, leader_state
        self.state = np.where(np.isnan(state), self.state, state)
        self.leader_state = np.where(np.isnan(leader_state), self.leader_state, leader_state)

    @property
    def leader_gap_deg(self) -> float:
        """From as near to the followers as the leaders' range lets them come."""
        reachable = self._leader_limiter.within_range(self.leader_state, self.action)
        return self._joints.worst_gap(self.leader_state, reachable)[1]

    def resistance(self) -> str:
        """Names an arm that has stayed far from its command. Call once per tick."""
        arms = [("follower", self.state, self.action)]
        if self.leader_action is not None:
            arms.append(("leader", self.leader_state, self.leader_action))
        for role, measured, command in arms:
            joint, gap_deg = self._joints.worst_gap(measured, command)
            if gap_deg > self._control.tracking_error_deg:
                self._resisted_s += self._period_s
                resists = self._resisted_s > RESISTANCE_S
                return f"the {role} resists: {joint} is {gap_deg:.0f}° off" if resists else ""
        self._resisted_s = 0.0
        return ""

    def latch(self) -> None:
        """Choose one target to hold, near the measured pose, so that nothing keeps pushing."""
        state, leader_state = self._readings
        self._hold_target = self._limiter.hold_target(self.action, state)
        self.leader_action = self._limiter.hold_target(self._leader_start, leader_state)

    def restart(self) -> None:
        """Carry on from where the arms are now."""
        self.action = self._hold_target = self._limiter.restart_target(self.action, self.state)
        self._resisted_s = 0.0
        self.restart_leaders()

    def restart_leaders(self) -> None:
        """A leader that was pushed off its command must not spring back to it."""
        self.leader_action = self._limiter.restart_target(self._leader_start, self.leader_state)

    def free_leaders(self) -> None:
        self._teleop = Teleop(self._joints, self.action, self.leader_state)
        self.leader_action = None

    def hold(self, *, bring_leaders: bool) -> None:
        self._move(self._hold_target, bring_leaders=bring_leaders)
        self._ramp_s = 0.0

    def go_towards(self, pose: Vector) -> bool:
        """Slowly, in a straight line, with the grips kept. Whether it has arrived."""
        pose = self._limiter.within_range(self.action, pose)
        way = np.where(self._joints.is_gripper, 0.0, pose - self.action)
        ticks_left = float(np.abs(way / self._align_step).max())
        self._hold_target = self.action + way / max(ticks_left, 1)
        self.hold(bring_leaders=True)
        return ticks_left <= 1

    def follow_leaders(self) -> None:
        self._move(self._teleop.target(self.leader_state), bring_leaders=False)
        self._hold_target, self._ramp_s = self.action, 0.0

    def follow_policy(self, target: Vector) -> None:
        """Ramps in after any tick on which the policy did not drive."""
        if not self._ramp_s:
            self._ramp_from = self.action
        self._ramp_s += self._period_s
        if (share := self._ramp_s / self._control.ramp_s) < 1:
            target = self._ramp_from + share * (target - self._ramp_from)
        self._move(target, bring_leaders=True)
        self._hold_target = self.action

    @property
    def _leader_start(self) -> Vector:
        return self.leader_state if self.leader_action is None else self.leader_action

    def _move(self, target: Vector, *, bring_leaders: bool) -> None:
        previous = self.action
        self.action = self._limiter.step(previous, target, self._period_s)
        if bring_leaders:
            # Leaders copy each step of the followers, and close any gap slowly.
            gap = self._leader_start - previous
            gap -= np.clip(gap, -self._align_step, self._align_step)
            self.leader_action = self._leader_limiter.step(
                self._leader_start, self.action + gap, self._period_s
            )
