"""What RW-RL adds to a LeRobot dataset. LeRobot drops unknown keys, so it has its own files."""

from evorl.spec.control import EpisodeKind, Outcome
from evorl.spec.interface import Interface
from evorl.spec.record import Record
from evorl.spec.rig import Rig

FORMAT_VERSION = 1


class DatasetCard(Record):
    format_version: int = FORMAT_VERSION
    robot_type: str
    interface: Interface
    image_sizes_px: dict[str, tuple[int, int]]  # width and height, by camera
    task: str
    scene_domain: str | None = None
    difficulty: str | None = None
    objects: list[str] = []
    coordination: str | None = None
    precision: str | None = None

    @classmethod
    def of(cls, rig: Rig, task: str) -> "DatasetCard":
        sizes_px = {name: (it.width_px, it.height_px) for name, it in rig.cameras.items()}
        return cls(
            robot_type=rig.robot_type, interface=rig.interface, image_sizes_px=sizes_px, task=task
        )


class Provenance(Record):
    """What is known of a take when it starts."""

    take_id: str
    recorded_at: str
    instruction: str
    has_policy: bool
    shadow: bool = False  # a policy was asked, and its targets stored, but it moved nothing
    operator: str  # `person` or `scripted`
    rig: str
    calibration_fingerprint: str
    scene: str | None = None
    round: int | None = None


class Subtask(Record):
    start_frame: int
    end_frame: int  # exclusive
    instruction: str
    objects: list[str] = []
    active_arm: str | None = None
    attributes: list[str] = []


class EpisodeCard(Provenance):
    episode_index: int
    frames: int
    kind: EpisodeKind
    outcome: Outcome | None  # None is unlabelled, and never counts as a success
    end_reason: str
    discarded: bool
    checkpoint: str | None
    human_frames: int
    hold_frames: int
    takeovers: int
    quality: int | None = None
    mistakes: int | None = None
    stage_attempts: list[int] = []
    subtasks: list[Subtask] = []
