"""What a user says of a source, because its files cannot."""

from pathlib import Path

from evorl.spec.record import Record


class Answers(Record):
    """Each is the flag of the same name. docs/importing.md describes them."""

    units: str | None = None  # degrees, radians, normalised or raw
    gripper_units: str | None = None  # mm, metres, percent, fraction or raw
    kind: str | None = None
    outcome: str | None = None
    robot: str | None = None  # piperx, so101 or other
    calibration: list[Path] = []
    zero: str | None = None
    state: list[str] = []
    action: list[str] = []
    names: list[str] = []
    joints: dict[str, str] = {}
    cameras: dict[str, str] = {}
    task: str | None = None
    round: int | None = None
