"""The options that `value`, `select`, `train` and `round` share, and their way into settings."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from evorl.spec.errors import EvorlError

if TYPE_CHECKING:
    from pydantic import BaseModel

Settings = TypeVar("Settings", bound="BaseModel")


def _option(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, show_default=False)


Datasets = Annotated[list[Path], _option("A dataset. Repeat for more.")]
Output = Annotated[Path, _option("A new folder.")]
Restart = Annotated[bool, _option("Drop unfinished work, and start again.", "--restart")]

Steps = Annotated[int | None, _option("How many updates.")]
BatchSize = Annotated[int | None, _option("Samples in an update, over all devices.")]
LearningRate = Annotated[float | None, _option("At its peak.")]
Seed = Annotated[int | None, _option("The same seed gives the same result.")]

Encoder = Annotated[str | None, _option("A SigLIP's Hub id or folder, or tiny.")]
Frozen = Annotated[bool, _option("Keep the encoder as it is, and cache its features.", "--frozen")]
Cameras = Annotated[list[str] | None, _option("A camera for the value model. Default: all.")]
TakeoverCost = Annotated[float | None, _option("In frames. Default: five seconds' worth.")]
FailureCost = Annotated[float | None, _option("In frames. Without it, only successes count.")]
Scale = Annotated[float | None, _option("The cost of a value of −1. Default: the largest.")]
HeldOut = Annotated[float | None, _option("The share of episodes that judge it. Default: 0.1.")]

Lookahead = Annotated[int | None, _option("The frames that an advantage spans. Default: 50.")]
Top = Annotated[float | None, _option("The share of starts to select. Default: 0.1.")]
Keep = Annotated[int | None, _option("The frames that each start keeps. Default: 20.")]
Force = Annotated[bool, _option("Select even with a value model that shows no skill.", "--force")]
Pictures = Annotated[bool, _option("Draw each episode's scores.")]

Start = Annotated[
    str | None, _option("The checkpoint or base model: a folder or Hub id.", "--from")
]
Preset = Annotated[str | None, _option("A new model's size: small, the default, or full.")]
Shares = Annotated[list[str] | None, _option("A source's share, as corrections=0.3.")]
Epochs = Annotated[float | None, _option("Passes over the method's first source. Default: 2.5.")]
Tune = Annotated[str | None, _option("Which weights learn: all, the default, lora or expert.")]
RtcDelay = Annotated[int | None, _option("Train for real-time chunking, up to this many steps.")]
Relative = Annotated[
    bool | None, _option("Whether a new policy's actions are offsets.", "--relative/--absolute")
]
Augment = Annotated[bool | None, _option("Vary the images. Default: for all but small.")]

Cache = Annotated[Path | None, _option("For frames and features. Default: ~/.cache/evorl.")]
CacheGb = Annotated[float | None, _option("The most that cached frames take. Default: 20.")]
MicroBatch = Annotated[int | None, _option("Samples that a device takes at once.")]
Workers = Annotated[int | None, _option("Loading processes for each device.")]
Fsdp = Annotated[bool, _option("Under torchrun, shard the weights across devices.", "--fsdp")]
SaveMinutes = Annotated[float | None, _option("How often progress is saved. Default: 15.")]


def settings_from(model: type[Settings], given: Mapping[str, Any], prefix: str = "") -> Settings:
    """From a command's arguments. One with the prefix stands in for its plain namesake."""
    from pydantic import ValidationError

    flags = {it: prefix + it if prefix + it in given else it for it in model.model_fields}
    values = {name: given[flag] for name, flag in flags.items() if given.get(flag) is not None}
    for name in values.keys() & {"method", "preset", "tune"}:
        values[name] = values[name].strip().lower().replace("-", "")
    try:
        return model(**values)
    except ValidationError as error:
        problem = error.errors()[0]
        flag, rule = flags[str(problem["loc"][0])], problem["msg"].removeprefix("Input ")
        raise EvorlError(f"--{flag.replace('_', '-')} {rule}, not {problem['input']}.") from None


def shares_from(typed: list[str] | None) -> dict[str, float]:
    shares = {}
    for pair in typed or []:
        if not (match := re.fullmatch(r"\s*(\w+)\s*=\s*(\d*[.,]?\d+)\s*(%?)\s*", pair)):
            raise EvorlError(f"--share takes SOURCE=SHARE, such as corrections=0.3, not {pair!r}.")
        shares[match[1].lower()] = float(match[2].replace(",", ".")) / (100 if match[3] else 1)
    return shares
