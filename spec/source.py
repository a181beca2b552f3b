"""Where a checkpoint is, and what its files may leave unsaid."""

from pydantic import Field

from evorl.spec.interface import Interface
from evorl.spec.record import Record


class CheckpointSource(Record):
    location: str = Field(min_length=1, max_length=4096)  # a folder, or a Hub id
    # These are for LeRobot's checkpoints, which have no units and no rate.
    rig: Interface | None = None  # what it was trained on
    renames: dict[str, str] = {}  # from its names of cameras and joints to the rig's
    tokenizer: str | None = None
