"""The pick-and-place task: each arm must put its cube in the tray."""

from math import tau

import numpy as np

from evorl.drivers.so101.bus import STEPS
from evorl.sim.body import ArmBody
from evorl.sim.mjcf import ARMS
from evorl.sim.poses import Pose, pose
from evorl.sim.so101.emulator import SO101Emulator
from evorl.sim.so101.scene import (
    BASE_Y_M,
    BUILD,
    CUBE_HALF_M,
    KINEMATICS,
    LINKS,
    TRAY_HALF_M,
    TRAY_WALL_M,
    TRAY_X_M,
    pick_and_place_xml,
)
from evorl.sim.world import Layout, Progress, World
from evorl.spec.calibration import Calibration, ServoCalibration, Servos
from evorl.spec.embodiment import SO101
from evorl.spec.rig import ROLES, SIDES, Rig

OPEN_PERCENT, HOLDING_PERCENT, CLOSED_PERCENT = 35.0, 15.5, 8.0
CARRY_HEIGHT_M = TRAY_WALL_M + CUBE_HALF_M + 0.025
_MIDDLE_STEP = 2047
# Horns go on at any angle, so some ranges cross their encoder's seam.
ZERO_STEPS = {
    name: np.random.default_rng(seed).integers(STEPS, size=len(SO101)).tolist()
    for seed, name in enumerate(ARMS)
}


def true_calibration(zero_steps: list[int]) -> Servos:
    servos = {}
    for number, (name, link, zero) in enumerate(zip(SO101.names, LINKS, zero_steps, strict=True)):
        low_rad, high_rad = (-tau / 2, tau / 2) if name == "wrist_roll" else link.range_rad
        middle, half = (it / 2 / tau * STEPS for it in (high_rad + low_rad, high_rad - low_rad))
        servos[name] = ServoCalibration(
            id=number + 1,
            drive_mode=0,
            homing_offset=max(round(zero + middle + 1) % STEPS - STEPS // 2, -2047),
            range_min=max(_MIDDLE_STEP - round(half), 0),
            range_max=_MIDDLE_STEP + round(half),
        )
    return servos


def drop_pose(side: str) -> Pose:
    return pose(TRAY_X_M, np.sign(BASE_Y_M[side]) * 0.04, CARRY_HEIGHT_M)


class PickAndPlace(World):
    KINEMATICS = KINEMATICS
    REST = dict.fromkeys(ROLES, np.array([0.0, -100, 90, 80, 0, 0]))
    HOME = np.array([0.0, -45, 30, 70, 0, 0])
    arms: dict[str, SO101Emulator]

    def __init__(self, rig: Rig, seed: int) -> None:
        super().__init__(rig, pick_and_place_xml(rig))
        self._fit_servos()
        for name, arm in self.arms.items():
            arm.calibrate(true_calibration(ZERO_STEPS[name]))
        self._set_up(seed, OPEN_PERCENT)

    @classmethod
    def calibration(cls, rig: Rig) -> Calibration:
        calibration = super().calibration(rig)
        for name in rig.arm_ports:
            calibration = calibration.updated(name, servos=true_calibration(ZERO_STEPS[name]))
        return calibration

    def unbox(self) -> None:
        self._fit_servos()
        super().unbox()

    def advance(self, duration_s: float) -> None:
        super().advance(duration_s)
        for arm in self.arms.values():
            arm.sense()

    def draw_layout(self, seed: int) -> Layout:
        random = np.random.default_rng(seed)
        grips, parts = {}, {}
        for side in SIDES:
            x_m, y_m, z_m = random.uniform((0.16, -0.02, 0.06), (0.2, 0.02, 0.075))
            grips[side] = pose(x_m, BASE_Y_M[side] + y_m, z_m)
            x_m, y_m, yaw_rad = random.uniform((0.17, -0.015, -0.3), (0.23, 0.06, 0.3))
            y_m = BASE_Y_M[side] + np.sign(BASE_Y_M[side]) * y_m
            parts[side] = [pose(x_m, y_m, CUBE_HALF_M, yaw_rad)]
        return Layout(grips, {side: parts[side] for side in self.rig.sides})

    def progress(self) -> Progress | None:
        if not (sides := self.sides_left()):
            return None
        score_m = 2.0 * (len(SIDES) - len(sides))
        for side in sides:
            is_held = self.holds(side)
            goal = drop_pose(side) if is_held else self.grip_pose(side)
            score_m += is_held - float(np.linalg.norm((goal - self.part_pose(side))[:3, 3]))
        are_held = all(map(self.holds, sides))
        are_lifted = all(self.part_pose(side)[2, 3] > CUBE_HALF_M + 0.01 for side in sides)
        return Progress(score_m, False, are_held, are_held and are_lifted)

    def holds(self, side: str) -> bool:
        offset_m = (self.part_pose(side) - self.grip_pose(side))[:3, 3]
        opening = self.arms[f"{side}_follower"].body.position[-1]
        return bool(np.linalg.norm(offset_m) < 0.016 and abs(opening - HOLDING_PERCENT) < 4)

    def sides_left(self) -> list[str]:
        """Those whose cube is not lying in the tray."""

        def is_placed(side: str) -> bool:
            x_m, y_m, z_m = self.part_pose(side)[:3, 3]
            is_inside = abs(x_m - TRAY_X_M) < TRAY_HALF_M[0] and abs(y_m) < TRAY_HALF_M[1]
            return bool(is_inside and z_m < CUBE_HALF_M + 0.002) and not self.holds(side)

        return [side for side in self.rig.sides if not is_placed(side)]

    def _fit_servos(self) -> None:
        self.arms = {
            name: SO101Emulator(ArmBody(self.model, self.data, name, BUILD), ZERO_STEPS[name])
            for name in ARMS
        }
