"""One arm in the physics, and what can push it: its motors, a hand, and an obstacle."""

from dataclasses import dataclass

import mujoco

from evorl.spec.arrays import Vector
from evorl.spec.embodiment import Joints

HAND_LAG_S = 0.03
BLOCKED_INERTIA = 1e6


@dataclass(frozen=True)
class Build:
    """How an embodiment's joints appear in MuJoCo, and how firmly a hand guides them."""

    joints: Joints
    qpos_per_unit: Vector
    qpos_at_zero: Vector
    hand_stiffness: Vector
    hand_force: Vector


class Springs:
    """An actuator on each joint, which is a damped spring with a constant force beside it."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, first: str, count: int) -> None:
        own = slice(model.actuator(first).id, model.actuator(first).id + count)
        self._bias, self._range = model.actuator_biasprm[own], model.actuator_forcerange[own]
        self._force = data.ctrl[own]
        self.exerted: Vector = data.actuator_force[own]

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
    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, name: str, build: Build) -> None:
        self._build, count, first = build, len(build.joints), build.joints.names[0]
        joint = model.joint(f"{name}_{first}")
        self.qpos: Vector = data.qpos[joint.qposadr[0] :][:count]
        self._qvel = data.qvel[joint.dofadr[0] :][:count]
        self._inertia = model.dof_armature[joint.dofadr[0] :][:count]
        self._own_inertia = self._inertia.copy()
        self.blocked_joint: int | None = None
        self.motors = Springs(model, data, f"{name}_motor_{first}", count)
        self._hand = Springs(model, data, f"{name}_hand_{first}", count)

    @property
    def position(self) -> Vector:
        return (self.qpos - self._build.qpos_at_zero) / self._build.qpos_per_unit

    @property
    def speed_per_s(self) -> Vector:
        speed: Vector = self._qvel / self._build.qpos_per_unit
        return speed

    def qpos_of(self, position: Vector) -> Vector:
        return position * self._build.qpos_per_unit + self._build.qpos_at_zero

    def place(self, position: Vector) -> None:
        self.qpos[:], self._qvel[:] = self.qpos_of(position), 0

    def guide(self, position: Vector | None) -> None:
        """Pull the arm towards a pose by hand, or let go of it."""
        stiffness = self._build.hand_stiffness * (position is not None)
        rest = 0.0 if position is None else self.qpos_of(position)
        self._hand.set(slice(None), rest, stiffness, stiffness * HAND_LAG_S, self._build.hand_force)

    def block(self, joint: int | None) -> None:
        """Jam one joint where it is, or free them all."""
        self._inertia[:], self.blocked_joint = self._own_inertia, joint
        if joint is not None:
            self._inertia[joint], self._qvel[joint] = BLOCKED_INERTIA, 0
