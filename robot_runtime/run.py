"""One collection run, as every process in it sees it."""

from pathlib import Path

from evorl.drivers.devices import Devices
from evorl.robot_runtime.arbiter import Arbiter
from evorl.spec.calibration import Calibration
from evorl.spec.record import Record
from evorl.spec.rig import Rig
from evorl.spec.tick import Tick
from evorl.spec.trials import Trials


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
    trials: Trials | None = None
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
    def rivals(self) -> tuple[str, ...]:
        return self.trials.terms.checkpoints if self.trials else ()

    @property
    def devices(self) -> Devices:
        return Devices(self.rig, self.sockets)

    @property
    def console_file(self) -> Path:
        """Its address may hold a token, which must not travel with the dataset."""
        return self.sockets / "console.json"

    def blinded(self, text: str) -> str:
        """In a blind evaluation, not even a fault names its checkpoint."""
        for checkpoint in self.rivals if self.trials and self.trials.is_blind else ():
            text = text.replace(checkpoint, "(hidden)")
        return text

    def take_id(self, take: int) -> str:
        return f"{self.id}-{take:06d}"

    def scene_seed(self, tick: Tick) -> int:
        """For the open take, or else the next. Checkpoints under trial meet the same scenes."""
        if self.trials:
            return self.trials.after(tick.takes_kept).scene
        return self.first_seed + (tick.last_ending.take + 1 if tick.last_ending else 0)

    def new_arbiter(self) -> Arbiter:
        return Arbiter(
            self.rig,
            self.calibration,
            has_policy=self.policy_drives,
            has_shadow=self.shadow,
            takes_wanted=self.episodes,
            trials=self.trials,
        )
