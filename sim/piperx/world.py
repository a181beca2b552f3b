"""The insertion task: each screw must go into its sleeve."""

from typing import NamedTuple

import numpy as np

from evorl.sim.mjcf import ARMS
from evorl.sim.piperx.body import PiperXBody
from evorl.sim.piperx.emulator import FIRMWARE, PiperXEmulator
from evorl.sim.piperx.layout import draw_layout
from evorl.sim.piperx.scene import (
    GEAR_FRICTION_NM,
    KINEMATICS,
    PART_HALF_M,
    SCREW_TIP_M,
    SLEEVE_MOUTH_M,
    insertion_xml,
)
from evorl.sim.poses import inverse
from evorl.sim.world import Layout, Progress, World
from evorl.spec.calibration import Calibration, Commissioning
from evorl.spec.embodiment import PIPERX
from evorl.spec.rig import SIDES, Rig

INSERTED_DEPTH_M = 0.02
SAFELY_IN_M = 0.006
# On its last stretch a screw that is well led drifts towards the bore's axis, at this slant.
WATCHED_M, LAST_CHANCE_M, USUAL_SLANT = 0.016, 0.006, 0.25
CLOSED_MM = 15.0
HOLDING_MM = 2000 * PART_HALF_M
# So that commissioning a new arm has something to find.
NEW_TORQUE_GAINS = (1.0, 1.3, 0.85, 1.15, 1.15, 1.0)


class Fit(NamedTuple):
    """The screw's tip, seen from its sleeve's mouth."""

    depth_m: float  # negative in front of the mouth
    across_m: tuple[float, float]  # from the bore's axis, along its two sides

    @property
    def miss_m(self) -> float:
        return max(map(abs, self.across_m))


class Insertion(World):
    KINEMATICS = KINEMATICS
    # A follower's fingers lie on the table, which a leader has no shapes to touch.
    REST = {
        "follower": np.array([0.0, -2, 2, 56, 0, 0, 0]),
        "leader": np.array([0.0, -2, 2, 91, 0, 0, 0]),
    }
    HOME = np.array([0.0, 60, -55, 30, 0, 0, 0])
    arms: dict[str, PiperXEmulator]

    def __init__(self, rig: Rig, seed: int) -> None:
        super().__init__(rig, insertion_xml(rig))
        self.scene = rig.sim
        self.arms = {name: PiperXEmulator(PiperXBody(self.model, self.data, name)) for name in ARMS}
        self._set_up(seed, HOLDING_MM, CLOSED_MM if rig.sim.parts_start == "grippers" else None)

    @classmethod
    def calibration(cls, rig: Rig) -> Calibration:
        calibration = super().calibration(rig)
        passed = Commissioning(firmware=FIRMWARE, torque_scales=[1.0] * 6)
        for side in rig.sides:
            calibration = calibration.updated(f"{side}_leader", commissioning=passed)
        return calibration

    @property
    def repeats(self) -> int:
        return self.scene.pairs

    def repeats_done(self) -> int:
        return self.repeats if (pair := self.next_pair()) is None else pair

    def unbox(self) -> None:
        for name, arm in self.arms.items():
            arm.torque_gains[:] = NEW_TORQUE_GAINS
            # Followers are built without friction, which only an arm that is off would show.
            for joint in PIPERX.names[:6]:
                self.model.joint(f"{name}_{joint}").frictionloss[:] = GEAR_FRICTION_NM
        super().unbox()

    def draw_layout(self, seed: int) -> Layout:
        return draw_layout(self.scene, seed)

    def progress(self) -> Progress | None:
        if (pair := self.next_pair()) is None:
            return None
        fit, is_entered = self.fit(pair), self.is_entered(pair)
        is_coming = not is_entered and all(self.holds(it, pair) for it in SIDES)
        excess_m = fit.miss_m - (self.scene.clearance_mm + 0.5) / 1000
        mendable_m = USUAL_SLANT * max(0, -fit.depth_m - LAST_CHANCE_M)
        return Progress(
            score_m=pair + fit.depth_m - fit.miss_m,
            has_missed=is_coming and fit.depth_m > -0.001 and excess_m > 0,
            is_about_to_miss=is_coming and fit.depth_m > -WATCHED_M and excess_m > mendable_m,
            is_in_hard_part=is_entered,
            is_past_hard_part=is_entered and fit.depth_m > SAFELY_IN_M,
        )

    def holds(self, side: str, pair: int) -> bool:
        """Whether this side's fingers are closed on its part of the pair."""
        offset_m = self.part_pose(side, pair)[:3, 3] - self.grip_pose(side)[:3, 3]
        opening_mm = self.arms[f"{side}_follower"].body.position[6]
        return bool(np.linalg.norm(offset_m) < 0.025 and abs(opening_mm - HOLDING_MM) < 3)

    def fit(self, pair: int) -> Fit:
        screw = inverse(self.part_pose("left", pair)) @ self.part_pose("right", pair)
        along_m, sideways_m, up_m = (screw @ [SCREW_TIP_M, 0, 0, 1])[:3].tolist()
        return Fit(SLEEVE_MOUTH_M - along_m, (sideways_m, up_m))

    def is_entered(self, pair: int) -> bool:
        fit, widest_m = self.fit(pair), (self.scene.clearance_mm + 1) / 1000
        return 0.002 < fit.depth_m < SCREW_TIP_M and fit.miss_m < widest_m

    def next_pair(self) -> int | None:
        """The first pair that is not inserted. None means that the task is done."""
        for pair in range(self.scene.pairs):
            if not (self.is_entered(pair) and self.fit(pair).depth_m > INSERTED_DEPTH_M):
                return pair
        return None
