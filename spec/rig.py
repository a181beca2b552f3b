"""A rig: its arms, cameras, pedal and control settings."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, StringConstraints, model_validator

from evorl.spec.embodiment import PIPERX, Joints
from evorl.spec.interface import Interface
from evorl.spec.record import Record

SIM = "sim"
SIDES = ("left", "right")
ROLES = ("follower", "leader")


def _lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _sim_in_any_case(value: Any) -> Any:
    return SIM if _lower_case(value) == SIM else value


AnyCase = BeforeValidator(_lower_case)
Device = Annotated[str, StringConstraints(min_length=1), BeforeValidator(_sim_in_any_case)]
# These names become parts of ROS topics and of paths.
RigName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z]([_-]?[A-Za-z0-9])*$", max_length=40)]
CameraName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z](_?[A-Za-z0-9])*$", max_length=40)]


class Section(Record):
    model_config = ConfigDict(allow_inf_nan=False)


class ArmPair(Section):
    """CAN interfaces, or `sim`."""

    follower: Device
    leader: Device


class Arms(Section):
    left: ArmPair
    right: ArmPair


class Camera(Section):
    source: Annotated[Literal["sim", "video"], AnyCase]
    path: Path | None = None
    width_px: int = Field(default=640, ge=32, le=1920, multiple_of=2)
    height_px: int = Field(default=480, ge=32, le=1200, multiple_of=2)

    @model_validator(mode="after")
    def _path_goes_with_video(self) -> "Camera":
        if (self.source == "video") != (self.path is not None):
            raise ValueError("`source: video` and `path` go together")
        return self


class Pedal(Section):
    device: Device
    key_code: int = Field(default=48, ge=1, le=767)
    mode: Annotated[Literal["hold", "toggle"], AnyCase] = "hold"


class Control(Section):
    joint_speed_deg_s: float = Field(default=120, gt=0, le=180)
    gripper_speed_mm_s: float = Field(default=200, gt=0, le=500)
    align_speed_deg_s: float = Field(default=30, gt=0, le=60)
    takeover_offset_deg: float = Field(default=15, ge=5, le=30)
    tracking_error_deg: float = Field(default=20, ge=5, le=45)
    handback_hold_s: float = Field(default=0.3, ge=0, le=5)
    ramp_s: float = Field(default=0.3, ge=0.1, le=5)
    replan_steps: int = Field(default=10, ge=1, le=100)
    episode_limit_s: float = Field(default=300, ge=1, le=7200)
    arm_timeout_s: float = Field(default=0.25, ge=0.1, le=5)
    image_age_s: float = Field(default=0.2, ge=0.05, le=5)
    device_loss_s: float = Field(default=1, ge=0.5, le=10)
    policy_timeout_s: float = Field(default=2, ge=0.1, le=30)


class Scene(Section):
    """The simulated insertion task."""

    pairs: int = Field(default=1, ge=1, le=5)
    clearance_mm: float = Field(default=3, ge=1, le=6)
    parts_start: Annotated[Literal["grippers", "table"], AnyCase] = "grippers"
    log: Path | None = None


class Rig(Section):
    name: RigName
    robot: Annotated[Literal["piperx"], AnyCase]
    fps: int = Field(default=30, ge=15, le=60)
    arms: Arms
    cameras: dict[CameraName, Camera] = Field(min_length=1, max_length=8)
    pedal: Pedal | None = None
    control: Control = Control()
    discovery: Annotated[Literal["localhost", "subnet"], AnyCase] = "localhost"
    sim: Scene = Scene()

    @model_validator(mode="after")
    def _devices_fit_together(self) -> "Rig":
        if self.control.arm_timeout_s * self.fps < 3:
            raise ValueError(f"control.arm_timeout_s must cover three ticks at {self.fps} fps")
        real_ports = [port for port in self.arm_ports.values() if port != SIM]
        for port in real_ports:
            if real_ports.count(port) > 1:
                raise ValueError(f"two arms use {port}; each needs its own CAN adapter")
        sources = [camera.source for camera in self.cameras.values()]
        devices = [*self.arm_ports.values(), *sources, self.pedal and self.pedal.device]
        if real_ports and SIM in devices:
            raise ValueError("real arms cannot share a rig with simulated devices")
        return self

    @cached_property
    def arm_ports(self) -> dict[str, str]:
        """By arm name, such as `left_follower`."""
        return {
            f"{side}_{role}": getattr(getattr(self.arms, side), role)
            for role in ROLES
            for side in SIDES
        }

    @property
    def namespace(self) -> str:
        return "/" + self.name.replace("-", "_")

    @property
    def is_simulated(self) -> bool:
        return SIM in self.arm_ports.values()

    @property
    def arm_joints(self) -> Joints:
        return PIPERX

    @property
    def joints(self) -> Joints:
        return self.arm_joints.on_sides(SIDES)

    @property
    def robot_type(self) -> str:
        return f"bi_{self.robot}"

    @property
    def interface(self) -> Interface:
        return Interface(fps=self.fps, joint_units=self.joints.units, cameras=list(self.cameras))
