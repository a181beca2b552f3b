"""The sizes of a π0.5 model. One architecture serves every preset.

They are plain dataclasses, so that the model runs where only torch is installed.
"""

from dataclasses import dataclass
from typing import ClassVar


class _Sizes:
    __pydantic_config__: ClassVar = {"extra": "forbid"}

    def __post_init__(self) -> None:
        for name, size in vars(self).items():
            if isinstance(size, int) and size < (name != "depth"):
                raise ValueError(f"{name} cannot be {size}")


@dataclass(frozen=True)
class VisionConfig(_Sizes):
    image_px: int
    patch_px: int
    width: int
    depth: int
    heads: int
    mlp_width: int
    # Channels of stride-2 convolutions ahead of the patches. SigLIP has none, but a model
    # trained from nothing on a few minutes of data learns far faster with them.
    stem_channels: tuple[int, ...] = ()


@dataclass(frozen=True)
class StreamConfig(_Sizes):
    width: int
    mlp_width: int


@dataclass(frozen=True)
class ModelConfig(_Sizes):
    vision: VisionConfig
    prefix: StreamConfig
    expert: StreamConfig
    # The expert attends to the prefix layer by layer, so they share these.
    depth: int
    heads: int
    head_width: int
    vocabulary: int
    action_width: int = 32
    chunk_steps: int = 50
    flow_steps: int = 10
    max_prompt_tokens: int = 200


PRESETS = {
    "full": ModelConfig(
        vision=VisionConfig(
            image_px=224, patch_px=14, width=1152, depth=27, heads=16, mlp_width=4304
        ),
        prefix=StreamConfig(width=2048, mlp_width=16384),
        expert=StreamConfig(width=1024, mlp_width=4096),
        depth=18,
        heads=8,
        head_width=256,
        vocabulary=257_152,
    ),
    "small": ModelConfig(
        vision=VisionConfig(
            image_px=64,
            patch_px=16,
            width=64,
            depth=0,
            heads=2,
            mlp_width=128,
            stem_channels=(16, 32, 48),
        ),
        prefix=StreamConfig(width=64, mlp_width=128),
        expert=StreamConfig(width=64, mlp_width=128),
        depth=3,
        heads=2,
        head_width=32,
        vocabulary=1024,
        action_width=16,
    ),
}
