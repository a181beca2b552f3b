"""The supervised test that a PiperX leader must pass before it is ever set free.

Sources disagree on what torque a joint makes of a torque frame. So stiff springs carry the arm
while the model's torques are added in different measures, and the right measure is the one that
leaves the springs slack.
"""

from collections.abc import Callable
from math import tau

import numpy as np

from evorl.calibration.handling import Arms, eased, glide_time_s
from evorl.drivers.piperx.leader import PiperXLeader
from evorl.drivers.piperx.model import gravity_torques_nm
from evorl.spec.arrays import Vector
from evorl.spec.calibration import Commissioning
from evorl.spec.embodiment import PIPERX
from evorl.spec.errors import DeviceError
from evorl.spec.rig import Rig

TEST_POSE_DEG = np.array([0.0, 75, -65, 25, 35, 0])  # joint 1 stays where it is
STIFFNESS_NM_RAD = (30.0, 60.0, 60.0, 20.0, 10.0, 5.0)
DAMPING_NM_S_RAD = (1.5, 1.5, 1.5, 0.8, 0.5, 0.3)
LOADED = [1, 2, 3]  # joints 2 to 4. Joint 5 carries too little to measure, and has joint 4's motor
FIRST_SCALES = 0.25, 0.5  # low, since a joint may make four times what it is told
SCALE_RANGE = 0.15, 2.5
ROCK_DEG, ROCK_PERIOD_S, ROCKS = 3.0, 2.0, 2  # to and fro, so that friction cancels
TIGHTEN_S, FIRST_STIFFNESS_SHARE = 3.0, 0.005
BLEND_S = 1.0
MAX_ERROR_DEG = 15.0
FLOAT_S, MAX_DRIFT_DEG = 3.0, 4.0
GUARDIAN_GRACE_S = 0.3


def provisional(firmware: str) -> Commissioning:
    return Commissioning(firmware=firmware, torque_scales=[FIRST_SCALES[0]] * 6)


class LeaderTest:
    """Whether it passes or raises DeviceError, it leaves the arm holding."""

    def __init__(self, rig: Rig, arms: Arms, say: Callable[[str], None]) -> None:
        ((self._name, leader),) = arms.arms.items()
        assert isinstance(leader, PiperXLeader)
        self._rig, self._arms, self._leader, self._say = rig, arms, leader, say
        self._scales: Vector = np.full(6, FIRST_SCALES[0])

    def run(self, rest: Vector) -> Commissioning:
        arms, leader = self._arms, self._leader
        arms.hold()
        arms.glide({self._name: rest})
        start_deg = arms.poses[self._name][:6]
        pose_deg = np.append(start_deg[0], TEST_POSE_DEG[1:])
        with arms.holding_afterwards():
            self._say("Rising on springs...")
            # From rest it has nowhere to fall. The springs tighten slowly, so that a joint that
            # takes its frames backwards goes wrong slowly.
            for _ in arms.cycles(TIGHTEN_S):
                share = FIRST_STIFFNESS_SHARE ** max(1 - arms.elapsed_s / TIGHTEN_S, 0)
                self._pull(start_deg, stiffness_share=share)
            rise_s = glide_time_s(np.abs(pose_deg - start_deg).max(), self._rig)
            for _ in arms.cycles(rise_s):
                self._pull(start_deg + eased(arms.elapsed_s / rise_s) * (pose_deg - start_deg))
            self._say("Weighing the arm...")
            self._weigh(pose_deg)
            assert leader.firmware is not None
            scales = np.round(self._scales, 3).tolist()
            leader.commissioning = Commissioning(firmware=leader.firmware, torque_scales=scales)
            self._say(f"Torque scales: {', '.join(f'{it:.2f}' for it in scales)}. Floating...")
            self._float()
            self._say("Falling silent, to see the guardian take hold...")
            self._abandon()
        return leader.commissioning

    def _pull(
        self, towards_deg: Vector, scales: Vector | None = None, stiffness_share: float = 1.0
    ) -> Vector:
        """Returns how far each spring is stretched."""
        angles_deg = self._arms.poses[self._name][:6]
        error_deg = towards_deg - angles_deg
        if abs(error_deg[worst := int(np.abs(error_deg).argmax())]) > MAX_ERROR_DEG:
            raise DeviceError(
                f"{self._name}: {PIPERX.names[worst]} is {abs(error_deg[worst]):.0f}° from where "
                "torque frames pull it; it is blocked, or its firmware reads them another way"
            )
        torques_nm = np.array(gravity_torques_nm(np.radians(angles_deg)))
        torques_nm *= self._scales if scales is None else scales
        stiffness = [stiffness_share * it for it in STIFFNESS_NM_RAD]
        self._leader.pull(
            np.radians(towards_deg).tolist(), stiffness, DAMPING_NM_S_RAD, torques_nm.tolist()
        )
        return error_deg

    def _weigh(self, pose_deg: Vector) -> None:
        """The mean stretch is a straight line in the scale. Two points aim; a third corrects."""
        tried: list[Vector] = []
        stretches: list[Vector] = []
        for scale in (*FIRST_SCALES, None):
            tried.append(self._zero(tried, stretches) if scale is None else np.full(6, scale))
            self._blend(pose_deg, tried[-1])
            stretches.append(self._rock(pose_deg))
        self._blend(pose_deg, self._zero(tried, stretches))

    def _blend(self, pose_deg: Vector, scales: Vector) -> None:
        for _ in self._arms.cycles(1.5 * BLEND_S):
            share = eased(self._arms.elapsed_s / BLEND_S)
            self._pull(pose_deg, self._scales + share * (scales - self._scales))
        self._scales = scales

    def _rock(self, pose_deg: Vector) -> Vector:
        """The mean stretch over whole rocks. The first half rock only sets the arm going."""
        stretches = []
        for _ in self._arms.cycles((ROCKS + 0.5) * ROCK_PERIOD_S):
            phase = self._arms.elapsed_s / ROCK_PERIOD_S
            stretch = self._pull(pose_deg + ROCK_DEG * np.sin(tau * phase))
            stretches += [stretch] * (phase > 0.5)
        mean: Vector = np.mean(stretches, axis=0)
        return mean

    def _zero(self, tried: list[Vector], stretches: list[Vector]) -> Vector:
        scales = np.ones(6)
        for joint in LOADED:
            xs, ys = np.array(tried)[:, joint], np.array(stretches)[:, joint]
            slope = np.polyfit(xs, ys, 1)[0]
            scales[joint] = xs[-1] - ys[-1] / slope if slope else np.inf
            if not SCALE_RANGE[0] <= scales[joint] <= SCALE_RANGE[1]:
                raise DeviceError(
                    f"{self._name}: {PIPERX.names[joint]} would need {scales[joint]:.2f} times the "
                    "model's torque; the arm must stand upright, with only its gripper on it"
                )
        scales[4] = scales[3]
        return scales

    def _float(self) -> None:
        start = self._arms.poses[self._name]
        for poses in self._arms.cycles(FLOAT_S):
            joint, drift_deg = PIPERX.worst_gap(poses[self._name], start)
            if drift_deg > MAX_DRIFT_DEG:
                raise DeviceError(
                    f"{self._name}: {joint} drifts when it is free, so it is not safe"
                )
            self._leader.float_freely()

    def _abandon(self) -> None:
        for _ in self._arms.cycles(self._rig.control.guardian_timeout_s * 2 + GUARDIAN_GRACE_S):
            if not self._leader.is_in_torque_mode:
                return
        raise DeviceError(f"{self._name}: the guardian did not take hold when the frames stopped")
