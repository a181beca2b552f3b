"""What every arm driver offers, and the few things that all of them need."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from evorl.spec.arrays import Mask, Vector
from evorl.spec.calibration import ArmCalibration
from evorl.spec.embodiment import Joints
from evorl.spec.errors import DeviceError
from evorl.spec.rig import Control

RANGE_MARGIN = 10  # units past a limit that still make a believable reading
SPEED_HEADROOM = 1.5  # an arm's own limit over the rig's, to catch up after a late tick
MAX_CYCLE_S = 0.02  # a longer cycle earns no longer step
GRIP_DEADBAND = 1
STALL_TRAVEL_DEG = 2.0


class GripperError(DeviceError):
    """Only the gripper is unfit, so the arm can still be parked. It carries the reading."""

    def __init__(self, cause: str, position: Vector | None = None) -> None:
        super().__init__(cause)
        self.position = position


@dataclass(frozen=True)
class Connection:
    """What `connect`, in the module `evorl.drivers.ROBOT.driver`, needs to give an `Arm`."""

    port: str | Path  # a network interface, or a file
    control: Control
    calibration: ArmCalibration
    is_leader: bool
    may_float: bool  # a leader that will be freed, and not just read or parked


class Arm(Protocol):
    """Positions are in the embodiment's units. No call waits for more than a few cycles.

    Each method but `describe` and `close` may raise DeviceError. After a LinkError, connect again.
    The properties are as of the last `read`.
    """

    @property
    def joints(self) -> Joints:
        """With this very arm's ranges."""

    @property
    def is_powered(self) -> bool:
        """It obeys targets, or floats."""

    @property
    def is_limp(self) -> bool:
        """No motor is on."""

    @property
    def standing_target(self) -> Vector:
        """The target that moves nothing. A servo that sags would sink if told its own pose."""

    @property
    def straining(self) -> Mask:
        """The joints that push hard. Never the gripper, whose job that is."""

    def read(self, now_s: float) -> Vector | None:
        """The measured pose, or None in a short gap, when nothing may be sent. It moves nothing.

        It gives none until every joint has reported, and raises while the arm is unfit to move.
        """

    def move(self, target: Vector) -> None:
        """Go straight to a nearby target, and stay there. Motors that are off come on."""

    def float_freely(self) -> None:
        """Be weightless, or slack, in the operator's hand. Call it on every cycle."""

    def release(self) -> None:
        """Switch the motors off, so that the arm falls. Call it until `is_limp`."""

    def describe(self) -> list[str]:
        """What the arm says of itself, for a person to read, even while it is unfit."""

    def close(self) -> None:
        """Let go of the connection. The arm keeps its last target."""


def require_in_range(joints: Joints, position: Sequence[float], remedy: str) -> None:
    for joint, value in zip(joints, position, strict=True):
        if not joint.lower - RANGE_MARGIN <= value <= joint.upper + RANGE_MARGIN:
            raise DeviceError(f"{joint.name} reads {value:.1f}, out of its range; {remedy}")


class FoundGrip:
    """A gripper found holding a part would go slack if it were told its measured opening."""

    def __init__(self) -> None:
        self._first_target: float | None = None
        self._is_ours = False

    def may_command(self, target: float, *, is_on: bool) -> bool:
        if self._first_target is None:
            self._first_target = target
        self._is_ours |= not is_on or abs(target - self._first_target) > GRIP_DEADBAND
        return self._is_ours


class StallWatch:
    """Finds a joint that strains and gets nowhere, before its motor's own protection drops it."""

    def __init__(self, joints: Joints, patience_s: float) -> None:
        self._patience_s = patience_s
        self._since_s = np.zeros(len(joints))
        self._from = np.full(len(joints), np.nan)

    def stalled(self, straining: Mask, position: Vector, now_s: float) -> int | None:
        """Call it on every cycle. It names a joint again each time the patience runs out."""
        if not straining.any():
            self._from[:] = np.nan
            return None
        stuck = straining & (np.abs(position - self._from) < STALL_TRAVEL_DEG)
        self._from = np.where(stuck, self._from, position)
        self._since_s = np.where(stuck, self._since_s, now_s)
        joint = int(self._since_s.argmin())
        if now_s - self._since_s[joint] < self._patience_s:
            return None
        self._since_s[joint] = now_s
        return joint
