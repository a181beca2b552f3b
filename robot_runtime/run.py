"""One collection run, as every process in it sees it."""

from pathlib import Path

from evorl.spec.record import Record
from evorl.spec.rig import SIM, Rig


class Run(Record):
    id: str  # sorts by time, and marks each message as this run's
    rig: Rig
    dataset: Path
    task: str
    policy: str | None
    scripted_operator: bool
    episodes: int | None
    first_seed: int
    sockets: Path  # a private folder for the simulated devices
    wall_minus_monotonic_ns: int  # fixed at the start, so that a clock step changes nothing

    @property
    def logs(self) -> Path:
        return self.dataset / "logs" / self.id

    @property
    def file(self) -> Path:
        return self.logs / "run.json"

    def address(self, device: str, setting: str) -> str | Path:
        """Where to find a device whose rig-file entry is `setting`."""
        return self.sockets / device if setting == SIM else setting
