"""The sizes of a π0.5 model. One architecture serves every preset."""

from pydantic import PositiveInt

from evorl.spec.record import Record


class VisionConfig(Record):
    image_px: PositiveInt
    patch_px: PositiveInt
    width: PositiveInt
    depth: int
    heads: PositiveInt
    mlp_width: PositiveInt
    # Channels of stride-2 convolutions ahead of the patches. SigLIP has none, but a model
    # trained from nothing on a few minutes of data learns far faster with them.
    stem_channels: list[PositiveInt] = []


class StreamConfig(Record):
    width: PositiveInt
    mlp_width: PositiveInt


class ModelConfig(Record):
    vision: VisionConfig
    prefix: StreamConfig
    expert: StreamConfig
    # The expert attends to the prefix layer by layer, so they share these.
    depth: PositiveInt
    heads: PositiveInt
    head_width: PositiveInt
    vocabulary: PositiveInt
    action_width: PositiveInt = 32
    chunk_steps: PositiveInt = 50
    flow_steps: PositiveInt = 10
    max_prompt_tokens: PositiveInt = 200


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
            stem_channels=[16, 32, 48],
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
