"""One collection run, as every process in it sees it."""

from pathlib import Path

from evorl.drivers.devices import Devices
from evorl.robot_runtime.arbiter import Arbiter
from evorl.spec.calibration import Calibration
from evorl.spec.record import Record
from evorl.spec.rig import Rig


class Run(Record):
    id: str  # sorts by time, and marks each message as this run's
    rig: Rig
    calibration: Calibration
    dataset: Path
    task: str
    policy: str | None
    key: Path | None = None  # for a policy server that has one
    shadow: bool = False  # the policy is asked, and moves nothing
    round: int | None = None
    evaluation: bool = False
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

    @property
    def policy_drives(self) -> bool:
        return self.policy is not None and not self.shadow

    @property
    def devices(self) -> Devices:
        return Devices(self.rig, self.sockets)

    def new_arbiter(self) -> Arbiter:
        return Arbiter(
            self.rig,
            self.calibration,
            has_policy=self.policy_drives,
            has_shadow=self.shadow,
            takes_wanted=self.episodes,
        )
