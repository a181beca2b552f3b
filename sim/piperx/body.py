"""A PiperX's motors."""

import mujoco
import numpy as np

from evorl.sim.body import ArmBody, Build
from evorl.spec.arrays import Vector
from evorl.spec.embodiment import PIPERX

BUILD = Build(
    PIPERX,
    # The gripper's joint is one finger, which travels half of the opening.
    qpos_per_unit=PIPERX.si_per_unit * np.where(PIPERX.is_gripper, 0.5, 1.0),
    qpos_at_zero=np.zeros(len(PIPERX)),
    hand_stiffness=np.array([300.0, 300, 300, 100, 100, 60, 4000]),
    hand_force=np.array([40.0, 40, 40, 15, 15, 15, 20]),
)
SERVO_STIFFNESS = np.array([600.0, 600, 600, 150, 150, 60])
SERVO_LAG_S = 0.035
SERVO_TORQUE_NM = np.array([25.0, 25, 25, 8, 8, 8])
FINGER_STIFFNESS_N_M = 8000.0
FINGER_FORCE_N_PER_EFFORT = 0.04


class PiperXBody(ArmBody):
    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, name: str) -> None:
        super().__init__(model, data, name, BUILD)
        self._other_finger = data.joint(f"{name}_finger").qpos
        first = model.body(f"{name}_link_1").id
        links = int((model.body_rootid == model.body_rootid[first]).sum()) - 1
        self._gravity_cancelled = model.body_gravcomp[first : first + links]

    def place(self, position: Vector) -> None:
        super().place(position)
        self._other_finger[:] = self.qpos[-1]

    def servo(self, angles_deg: Vector) -> None:
        """A real servo's integral term leaves no sag, so here gravity is cancelled."""
        self._gravity_cancelled[:] = 1
        damping = SERVO_STIFFNESS * SERVO_LAG_S
        self.motors.set(slice(6), np.radians(angles_deg), SERVO_STIFFNESS, damping, SERVO_TORQUE_NM)

    def torque(
        self, joint: int, position_rad: float, kp: float, kd: float, torque_nm: float
    ) -> None:
        self._gravity_cancelled[:] = 0
        self.motors.set(joint, position_rad, kp, kd, SERVO_TORQUE_NM[joint], torque_nm)

    def go_limp(self) -> None:
        self._gravity_cancelled[:] = 0
        self.motors.set(slice(6), 0.0, 0.0, 0.0, SERVO_TORQUE_NM)

    def grip(self, opening_mm: float, effort: int) -> None:
        """No effort leaves the fingers free."""
        force_n = effort * FINGER_FORCE_N_PER_EFFORT
        stiffness = FINGER_STIFFNESS_N_M if effort else 0.0
        rest_m = opening_mm * BUILD.qpos_per_unit[6]
        self.motors.set(6, rest_m, stiffness, stiffness / 100, force_n or 1)
