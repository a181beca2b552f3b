"""What RW-RL adds to a LeRobot dataset. LeRobot drops unknown keys, so it has its own files."""

from collections.abc import Collection
from itertools import pairwise
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, StringConstraints

from evorl.episodes.spans import Span, merged, without
from evorl.spec.control import ControlSource, EpisodeKind, Outcome
from evorl.spec.interface import Interface
from evorl.spec.record import Record
from evorl.spec.rig import Rig
from evorl.spec.trials import Terms

FORMAT_VERSION = 1

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]
Count = Annotated[int, Field(ge=0, le=1_000_000)]


class Feature(Record):
    dtype: str
    names: tuple[str, ...] | None = None  # None for a single value


class DatasetLabels(Record):
    """What a person may say of a whole dataset."""

    task: Text
    scene_domain: Text | None = None
    difficulty: Text | None = None
    objects: tuple[Text, ...] = ()
    coordination: Text | None = None
    precision: Text | None = None


class DatasetCard(DatasetLabels):
    format_version: int = FORMAT_VERSION
    robot_type: str
    interface: Interface
    image_sizes_px: dict[str, tuple[int, int]]  # width and height, by camera
    # These come with an import.
    video_formats: dict[str, tuple[str, str]] = {}  # codec and pixel format, by camera
    extra_features: dict[str, Feature] = {}

    @classmethod
    def of(cls, rig: Rig, task: str) -> "DatasetCard":
        sizes_px = {name: (it.width_px, it.height_px) for name, it in rig.cameras.items()}
        return cls(
            robot_type=rig.robot_type, interface=rig.interface, image_sizes_px=sizes_px, task=task
        )


class Provenance(Record):
    """What is known of a take when it starts. An import may not know its time or its rig."""

    take_id: str
    recorded_at: str | None = None
    instruction: str
    has_policy: bool
    shadow: bool = False  # a policy was asked, and its targets stored, but it moved nothing
    operator: str | None = None  # `person` or `scripted`
    rig: str | None = None
    calibration_fingerprint: str | None = None
    imported_from: str | None = None
    scene: str | None = None
    round: int | None = None
    evaluation: bool = False
    trial: Terms | None = None


class Subtask(Record):
    start_frame: NonNegativeInt
    end_frame: NonNegativeInt  # exclusive
    instruction: Text
    objects: tuple[Text, ...] = ()
    active_arm: Literal["left", "right", "both"] | None = None
    attributes: tuple[Text, ...] = ()


class EpisodeLabels(Record):
    """What a person may say of an episode."""

    instruction: Text
    scene: Text | None = None
    round: Count | None = None
    outcome: Outcome | None = None  # None is unlabelled, and never counts as a success
    discarded: bool = False
    evaluation: bool = False  # it judges a policy, so nothing may learn from it
    quality: int | None = Field(default=None, ge=1, le=5)
    mistakes: Count | None = None
    note: Text | None = None
    stage_attempts: tuple[Count, ...] = ()
    stages_done: Count | None = None  # in a trial, before any help
    trim: Span | None = None  # the frames to keep
    excluded: tuple[Span, ...] = ()
    subtasks: tuple[Subtask, ...] = Field(default=(), max_length=10_000)


class EpisodeCard(EpisodeLabels, Provenance):
    episode_index: int
    frames: int
    kind: EpisodeKind
    end_reason: str
    checkpoint: str | None
    # So that choosing frames needs no table.
    control: tuple[tuple[ControlSource, int, int], ...]
    idle_frames: int  # before the one that shows how the first motion begins

    @classmethod
    def lost(cls, index: int) -> "EpisodeCard":
        """Keeps the place of a card that cannot be read. Nothing can be learned from it."""
        return cls(
            take_id="",
            instruction="(Its card is missing or damaged.)",
            has_policy=False,
            discarded=True,
            episode_index=index,
            frames=0,
            kind=EpisodeKind.DEMONSTRATION,
            end_reason="",
            checkpoint=None,
            control=(),
            idle_frames=0,
        )

    @property
    def is_lost(self) -> bool:
        return not self.take_id

    @property
    def may_teach(self) -> bool:
        return not (self.discarded or self.evaluation)

    @property
    def kept(self) -> Span:
        return self.trim or (0, self.frames)

    @property
    def human_frames(self) -> int:
        return self._frames_under(ControlSource.HUMAN)

    @property
    def hold_frames(self) -> int:
        return self._frames_under(ControlSource.HOLD)

    @property
    def takeovers(self) -> int:
        return len(self.takeover_frames)

    @property
    def takeover_frames(self) -> list[tuple[int, int]]:
        """The policy's last frame and the human's first, however many holds lie between."""
        driven = (run for run in self.control if run[0] is not ControlSource.HOLD)
        return [
            (end - 1, start)
            for (before, _, end), (after, start, _) in pairwise(driven)
            if before is ControlSource.POLICY and after is ControlSource.HUMAN
        ]

    @property
    def corrections(self) -> list[Span]:
        """As recorded, whether or not they have been excluded since."""
        human = [(start, end) for it, start, end in self.control if it is ControlSource.HUMAN]
        return human if self.has_policy else []

    def usable(self, sources: Collection[ControlSource] = tuple(ControlSource)) -> list[Span]:
        """The frames under these sources that are neither trimmed off nor excluded."""
        spans = merged((start, end) for source, start, end in self.control if source in sources)
        if not (self.trim or self.excluded):
            return spans
        first, last = self.kept
        return without(spans, [(0, first), (last, self.frames), *self.excluded])

    def _frames_under(self, wanted: ControlSource) -> int:
        return sum(end - start for source, start, end in self.control if source is wanted)
