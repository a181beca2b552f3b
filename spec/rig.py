"""A rig: its arms, cameras, pedals and control settings."""

from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, StringConstraints, model_validator

from evorl.spec.control import Event
from evorl.spec.embodiment import EMBODIMENTS, Embodiment, Joints, side_by_side
from evorl.spec.interface import Interface
from evorl.spec.record import Record

SIM = "sim"
SIDES = ("left", "right")
ROLES = ("follower", "leader")
PEDALS = ("pedal", "pedal_2", "pedal_3")
GESTURES = ("tap", "double_tap", "triple_tap", "long_press")


class ClashError(ValueError):
    """A setting that does not fit the others. `place` leads from its section to its line."""

    def __init__(self, place: str, cause: str) -> None:
        super().__init__(cause)
        self.place = tuple(place.split("."))


def _lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _sim_in_any_case(value: Any) -> Any:
    return SIM if _lower_case(value) == SIM else value


def robot_name(value: Any) -> Any:
    """`SO-101` and `Piper X` are how the boxes spell them."""
    return "".join(filter(str.isalnum, value.lower())) if isinstance(value, str) else value


AnyCase = BeforeValidator(_lower_case)
Device = Annotated[str, StringConstraints(min_length=1), BeforeValidator(_sim_in_any_case)]
# These names become parts of ROS topics and of paths.
RIG_NAME_PATTERN = r"^[A-Za-z]([_-]?[A-Za-z0-9])*$"
RigName = Annotated[str, StringConstraints(pattern=RIG_NAME_PATTERN, max_length=40)]
CameraName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z](_?[A-Za-z0-9])*$", max_length=40)]
FileStem = Annotated[str, StringConstraints(pattern=r"^[^/\x00]+$", max_length=200)]
Action = Annotated[
    Literal["start", "resume", "pause", "success", "failure", "undo", "discard", "home"], AnyCase
]


class Section(Record):
    model_config = ConfigDict(allow_inf_nan=False)


class ArmPair(Section):
    """Each arm's port, and the name of an SO-101's calibration file."""

    follower: Device
    leader: Device
    follower_id: FileStem | None = None
    leader_id: FileStem | None = None


class Arms(Section):
    left: ArmPair | None = None
    right: ArmPair | None = None

    @model_validator(mode="after")
    def _has_a_side(self) -> "Arms":
        if not (self.left or self.right):
            raise ValueError("give `left`, `right` or both")
        return self


class Camera(Section):
    source: Annotated[Literal["v4l2", "realsense", "video", "sim"], AnyCase]
    path: Path | None = None
    serial: str | None = None
    width_px: int = Field(default=640, ge=32, le=1920, multiple_of=2)
    height_px: int = Field(default=480, ge=32, le=1200, multiple_of=2)
    exposure_ms: float | None = Field(default=None, ge=0.1)
    white_balance_k: int | None = Field(default=None, ge=2000, le=10000)
    mount: Annotated[Literal["fixed", "wrist"], AnyCase] = "fixed"

    @model_validator(mode="after")
    def _settings_fit_the_source(self) -> "Camera":
        sources = {
            "path": ("v4l2", "video"),
            "serial": ("realsense",),
            "exposure_ms": ("v4l2", "realsense"),
            "white_balance_k": ("v4l2", "realsense"),
        }
        for setting, takers in sources.items():
            if getattr(self, setting) is not None and self.source not in takers:
                raise ClashError(setting, f"only `source: {'` or `'.join(takers)}` takes this")
        for setting in ("path", "serial"):
            if getattr(self, setting) is None and self.source in sources[setting]:
                raise ClashError("source", f"`source: {self.source}` needs a `{setting}`")
        return self


class Switch(Section):
    """One pedal, and what each way of pressing it does."""

    device: Device
    key_code: int = Field(default=48, ge=1, le=767)
    tap: Action | None = None
    double_tap: Action | None = None
    triple_tap: Action | None = None
    long_press: Action | None = None

    @property
    def gestures(self) -> dict[str, Event]:
        return {name: Event(action) for name in GESTURES if (action := getattr(self, name))}


class Pedal(Switch):
    """The first pedal, which takes over."""

    mode: Annotated[Literal["hold", "toggle"], AnyCase] = "hold"

    @model_validator(mode="after")
    def _a_toggle_does_nothing_else(self) -> "Pedal":
        if self.mode == "toggle" and self.gestures:
            raise ClashError(
                next(iter(self.gestures)), "with `mode: toggle`, each press already changes over"
            )
        return self


class Control(Section):
    joint_speed_deg_s: float = Field(default=120, gt=0, le=180)
    gripper_speed_mm_s: float = Field(default=200, gt=0, le=500)
    gripper_speed_percent_s: float = Field(default=200, gt=0, le=500)
    align_speed_deg_s: float = Field(default=30, gt=0, le=60)
    takeover_offset_deg: float = Field(default=15, ge=5, le=30)
    tracking_error_deg: float = Field(default=20, ge=5, le=45)
    stall_s: float = Field(default=0.5, ge=0.1, le=5)
    handback_hold_s: float = Field(default=0.3, ge=0, le=5)
    ramp_s: float = Field(default=0.3, ge=0.1, le=5)
    replan_steps: int = Field(default=10, ge=1, le=100)
    episode_limit_s: float = Field(default=300, ge=1, le=7200)
    arm_timeout_s: float = Field(default=0.25, ge=0.1, le=5)
    guardian_timeout_s: float = Field(default=0.05, ge=0.02, le=2)
    image_age_s: float = Field(default=0.2, ge=0.05, le=5)
    device_loss_s: float = Field(default=1, ge=0.5, le=10)
    policy_timeout_s: float = Field(default=2, ge=0.1, le=30)

    def speed_limits(self, joints: Joints) -> list[float]:
        """In each joint's own unit, per second."""
        by_unit = {
            "deg": self.joint_speed_deg_s,
            "mm": self.gripper_speed_mm_s,
            "percent": self.gripper_speed_percent_s,
        }
        return [by_unit[joint.unit] for joint in joints]


class Scene(Section):
    """The simulated task. The first three are the PiperX's insertion."""

    pairs: int = Field(default=1, ge=1, le=5)
    clearance_mm: float = Field(default=3, ge=1, le=6)
    parts_start: Annotated[Literal["grippers", "table"], AnyCase] = "grippers"
    fallible_operator: bool = False
    lockstep_delay_s: float = Field(default=0.1, ge=0, le=10)
    sparse_trials: bool = False
    log: Path | None = None


class Rig(Section):
    name: RigName
    robot: Annotated[Literal["piperx", "so101"], BeforeValidator(robot_name)]
    fps: int = Field(default=30, ge=15, le=60)
    arms: Arms
    cameras: dict[CameraName, Camera] = Field(min_length=1, max_length=8)
    pedal: Pedal | None = None
    pedal_2: Switch | None = None
    pedal_3: Switch | None = None
    sounds: bool = True
    control: Control = Control()
    discovery: Annotated[Literal["localhost", "subnet"], AnyCase] = "localhost"
    sim: Scene = Scene()
    emulator: Path | None = None  # the folder in which `evorl emulate` keeps its devices

    @model_validator(mode="after")
    def _timing_fits_the_rate(self) -> "Rig":
        if self.control.arm_timeout_s * self.fps < 3:
            raise ClashError("control.arm_timeout_s", f"must cover three ticks at {self.fps} fps")
        for name, camera in self.cameras.items():
            if (camera.exposure_ms or 0) > 1000 / self.fps:
                raise ClashError(
                    f"cameras.{name}.exposure_ms",
                    f"a frame lasts only {1000 / self.fps:.1f} ms at {self.fps} fps",
                )
        return self

    @model_validator(mode="after")
    def _devices_fit_together(self) -> "Rig":
        for earlier, later in pairwise(PEDALS):
            if getattr(self, later) and not getattr(self, earlier):
                raise ClashError(later, f"needs a `{earlier}` before it")
        places = {arm: f"arms.{arm.replace('_', '.')}" for arm in self.arm_ports}
        devices = {places[arm]: port for arm, port in self.arm_ports.items()}
        devices |= {
            f"cameras.{name}": str(camera.path or camera.serial or SIM)
            for name, camera in self.cameras.items()
            if camera.source != "video"
        }
        devices |= {name: pedal.device for name, pedal in zip(PEDALS, self.pedals, strict=False)}
        if set(self.arm_ports.values()) != {SIM}:
            for place, device in devices.items():
                if device == SIM:
                    raise ClashError(place, "real arms cannot share a rig with simulated devices")
        for name, pedal in zip(PEDALS, self.pedals, strict=False):
            devices[name] = f"key {pedal.key_code} of {pedal.device}"
        for arm, name in self.calibration_ids.items():
            devices[f"{places[arm]}_id"] = f"the {arm.split('_')[1]} calibration {name}"
        users: dict[str, str] = {}
        for place, device in devices.items():
            if device != SIM and users.setdefault(device, place) != place:
                raise ClashError(place, f"{device} is already used by {users[device]}")
        return self

    @cached_property
    def sides(self) -> tuple[str, ...]:
        return tuple(side for side in SIDES if getattr(self.arms, side))

    @cached_property
    def arm_ports(self) -> dict[str, str]:
        """By arm name, such as `left_follower`."""
        return {
            f"{side}_{role}": getattr(getattr(self.arms, side), role)
            for role in ROLES
            for side in self.sides
        }

    @property
    def calibration_ids(self) -> dict[str, str]:
        """By arm name. The default is what LeRobot would call them, given the rig's name."""
        return {
            f"{side}_{role}": getattr(getattr(self.arms, side), f"{role}_id")
            or (f"{self.name}_{side}" if len(self.sides) > 1 else self.name)
            for role in ROLES
            for side in self.sides
        }

    @property
    def pedals(self) -> list[Switch]:
        return [pedal for pedal in (self.pedal, self.pedal_2, self.pedal_3) if pedal]

    @property
    def namespace(self) -> str:
        return "/" + self.name.replace("-", "_")

    @property
    def is_simulated(self) -> bool:
        """Whether each command starts a simulator of its own for it."""
        return SIM in self.arm_ports.values()

    @property
    def embodiment(self) -> Embodiment:
        return EMBODIMENTS[self.robot]

    @property
    def arm_joints(self) -> Joints:
        return self.embodiment.joints

    @property
    def joints(self) -> Joints:
        return side_by_side(dict.fromkeys(self.sides, self.arm_joints))

    @property
    def robot_type(self) -> str:
        return f"{'bi_' if len(self.sides) > 1 else ''}{self.embodiment.robot_type}"

    @property
    def interface(self) -> Interface:
        return Interface(fps=self.fps, joint_units=self.joints.units, cameras=list(self.cameras))
