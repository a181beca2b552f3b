"""What a user may choose. None stands for a default that depends on the model or the data."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from evorl.spec.record import Record
from evorl.spec.source import CheckpointSource

Method = Literal["sft", "intervention", "rl", "evorl", "recap"]
ScoredMethod = Literal["rl", "evorl", "recap"]
Tuned = Literal["all", "lora", "expert"]
Cost = Annotated[float, Field(ge=0, le=1e7)]
Count = Annotated[int, Field(ge=1, le=100_000_000)]

SIGLIP, TINY = "google/siglip2-base-patch16-224", "tiny"
MAX_BATCH_SIZE = 65_536
MAX_LOOKAHEAD_FRAMES = 50  # a chunk


class Settings(Record):
    model_config = ConfigDict(allow_inf_nan=False)


class Schedule(Settings):
    """A linear warm-up, and a cosine down to a share of the learning rate."""

    steps: int
    batch_size: int
    learning_rate: float
    warm_up_share: float
    final_share: float
    seed: int = 0


class Learning(Settings):
    steps: Count | None = None
    batch_size: int | None = Field(default=None, ge=1, le=MAX_BATCH_SIZE)
    learning_rate: float | None = Field(default=None, gt=0)
    seed: int = Field(default=0, ge=0, lt=2**32)

    def schedule(self, usual: Schedule) -> Schedule:
        chosen = self.model_dump(include=set(Learning.model_fields), exclude_none=True)
        return usual.model_copy(update=chosen)


class ValueSettings(Learning):
    method: ScoredMethod = "evorl"
    encoder: str = SIGLIP
    frozen: bool = False
    camera: list[str] = []
    takeover_cost: Cost | None = None
    failure_cost: Cost | None = None
    scale: float | None = Field(default=None, ge=1, le=1e9)
    held_out: float = Field(default=0.1, ge=0, le=0.5)


class SelectSettings(Settings):
    method: ScoredMethod | None = None
    lookahead: int = Field(default=50, ge=1, le=MAX_LOOKAHEAD_FRAMES)
    top: float | None = Field(default=None, gt=0, le=1)
    keep: Count = 20


class TrainSettings(Learning):
    method: Method = "sft"
    start: CheckpointSource | None = None
    preset: Literal["small", "full"] | None = None
    share: dict[str, Annotated[float, Field(ge=0, le=1)]] = {}
    epochs: float | None = Field(default=None, gt=0, le=10_000)
    tune: Tuned = "all"
    rtc_delay: int | None = Field(default=None, ge=0)
    relative: bool | None = None
    augment: bool | None = None


def _usual_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "evorl"


class Resources(Settings):
    """These change how fast a result comes, and not the result."""

    cache: Path = Field(default_factory=_usual_cache)
    cache_gb: float = Field(default=20, ge=0)
    micro_batch: Count | None = None
    workers: int | None = Field(default=None, ge=0, le=256)
    fsdp: bool = False
    save_minutes: float = Field(default=15, ge=0)


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    found = []
    for name in sorted(old.keys() | new.keys()):
        was, now = old.get(name), new.get(name)
        if isinstance(was, dict) and isinstance(now, dict):
            found += [f"{name}.{it}" for it in differences(was, now)]
        elif was != now:
            shown = ("the default" if it is None else it for it in (was, now))
            found.append("{} was {}, and is now {}".format(name, *shown))
    return found
