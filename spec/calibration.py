"""What has been measured and taught on a rig's own arms."""

import hashlib
import json

from pydantic import Field, FiniteFloat, model_validator

from evorl.spec.embodiment import Joints, side_by_side
from evorl.spec.record import Record
from evorl.spec.rig import Rig

FORMAT_VERSION = 1


class ServoCalibration(Record):
    """One motor's entry in a LeRobot calibration file, in encoder steps."""

    id: int
    drive_mode: int = Field(ge=0, le=1)
    homing_offset: int = Field(ge=-2047, le=2047)
    range_min: int = Field(ge=0)
    range_max: int = Field(le=4095)

    @model_validator(mode="after")
    def _has_a_range(self) -> "ServoCalibration":
        if self.range_min >= self.range_max:
            raise ValueError("range_min must be below range_max")
        return self


Servos = dict[str, ServoCalibration]


class Commissioning(Record):
    """A PiperX leader's passed test. It holds only for the firmware that it ran on."""

    firmware: str
    torque_scales: list[FiniteFloat] = Field(min_length=6, max_length=6)


class ArmCalibration(Record):
    port: str = ""  # the rest holds only for the arm on this port
    servos: Servos | None = None
    commissioning: Commissioning | None = None
    rest: list[FiniteFloat] | None = None
    home: list[FiniteFloat] | None = None
    ranges: dict[str, tuple[float, float]] = {}  # as the arm gives them, before each run


class Calibration(Record):
    format_version: int = FORMAT_VERSION
    arms: dict[str, ArmCalibration] = {}

    def arm(self, name: str) -> ArmCalibration:
        return self.arms.get(name) or ArmCalibration()

    def updated(self, name: str, **changes: object) -> "Calibration":
        return Calibration(arms=self.arms | {name: self.arm(name).model_copy(update=changes)})

    def arm_joints(self, rig: Rig, name: str) -> Joints:
        return rig.arm_joints.with_ranges(self.arm(name).ranges)

    def joints(self, rig: Rig, role: str) -> Joints:
        return side_by_side({side: self.arm_joints(rig, f"{side}_{role}") for side in rig.sides})

    def home(self, rig: Rig) -> list[float] | None:
        poses = [self.arm(f"{side}_follower").home for side in rig.sides]
        return [value for pose in poses for value in pose or []] if all(poses) else None

    def fingerprint(self, rig: Rig) -> str:
        """A short name for how the rig turns joint positions into numbers."""
        joints = self.joints(rig, "follower")
        servos = [self.arm(name).model_dump()["servos"] for name in rig.arm_ports]
        facts = [rig.robot_type, rig.arm_ports, joints.units, joints.ranges, servos]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:12]
