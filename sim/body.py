"""One arm in the physics, and the two things that can push it: its motors and a hand."""

import mujoco
import numpy as np

from evorl.spec.arrays import Vector
from evorl.spec.embodiment import PIPERX

# The gripper's joint is one finger, which travels half of the opening.
_QPOS_PER_UNIT = PIPERX.si_per_unit * np.where(PIPERX.is_gripper, 0.5, 1.0)

SERVO_STIFFNESS = np.array([600.0, 600, 600, 150, 150, 60])
SERVO_LAG_S = 0.035
SERVO_TORQUE_NM = np.array([25.0, 25, 25, 8, 8, 8])
FINGER_STIFFNESS_N_M = 8000.0
FINGER_FORCE_N_PER_EFFORT = 0.04
HAND_STIFFNESS = np.array([300.0, 300, 300, 100, 100, 60, 4000])
HAND_LAG_S = 0.03
HAND_FORCE = np.array([40.0, 40, 40, 15, 15, 15, 20])


class _Springs:
    """Seven actuators, each a damped spring with a constant force beside it."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, prefix: str) -> None:
        first = model.actuator(f"{prefix}_{PIPERX.names[0]}").id
        own = slice(first, first + len(PIPERX))
        self._bias, self._range = model.actuator_biasprm[own], model.actuator_forcerange[own]
        self._force = data.ctrl[own]

    def set(
        self,
        joints: int | slice,
        rest: Vector | float,
        stiffness: Vector | float,
        damping: Vector | float,
        limit: Vector | float,
        force: float = 0.0,
    ) -> None:
        self._force[joints] = stiffness * rest + force
        self._bias[joints, 1], self._bias[joints, 2] = -stiffness, -damping
        self._range[joints, 0], self._range[joints, 1] = -limit, limit


class ArmBody:
    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, name: str) -> None:
        joint = model.joint(f"{name}_{PIPERX.names[0]}")
        self._qpos = data.qpos[joint.qposadr[0] :][: len(PIPERX) + 1]
        self._motors = _Springs(model, data, f"{name}_motor")
        self._hand = _Springs(model, data, f"{name}_hand") if name.endswith("leader") else None
        first = model.body(f"{name}_link_1").id
        links = int((model.body_rootid == model.body_rootid[first]).sum()) - 1
        self._gravity_cancelled = model.body_gravcomp[first : first + links]

    @property
    def position(self) -> Vector:
        position: Vector = self._qpos[:-1] / _QPOS_PER_UNIT
        return position

    def place(self, position: Vector) -> None:
        self._qpos[:-1] = position * _QPOS_PER_UNIT
        self._qpos[-1] = self._qpos[-2]

    def servo(self, angles_deg: Vector) -> None:
        """A real servo's integral term leaves no sag, so here gravity is cancelled."""
        self._gravity_cancelled[:] = 1
        damping = SERVO_STIFFNESS * SERVO_LAG_S
        self._motors.set(
            slice(6), np.radians(angles_deg), SERVO_STIFFNESS, damping, SERVO_TORQUE_NM
        )

    def torque(
        self, joint: int, position_rad: float, kp: float, kd: float, torque_nm: float
    ) -> None:
        self._gravity_cancelled[:] = 0
        self._motors.set(joint, position_rad, kp, kd, SERVO_TORQUE_NM[joint], torque_nm)

    def go_limp(self) -> None:
        self._gravity_cancelled[:] = 0
        self._motors.set(slice(6), 0.0, 0.0, 0.0, SERVO_TORQUE_NM)

    def grip(self, opening_mm: float, effort: int) -> None:
        """No effort leaves the fingers free."""
        force_n = effort * FINGER_FORCE_N_PER_EFFORT
        stiffness = FINGER_STIFFNESS_N_M if effort else 0.0
        self._motors.set(
            6, opening_mm * _QPOS_PER_UNIT[6], stiffness, stiffness / 100, force_n or 1
        )

    def guide(self, position: Vector | None) -> None:
        """Pull a leader towards a pose by hand, or let go of it."""
        assert self._hand is not None
        stiffness = HAND_STIFFNESS * (position is not None)
        rest = 0.0 if position is None else position * _QPOS_PER_UNIT
        self._hand.set(slice(7), rest, stiffness, stiffness * HAND_LAG_S, HAND_FORCE)
