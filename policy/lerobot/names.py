"""LeRobot's names for π0.5's weights, and the sizes that their shapes imply."""

import re
from collections.abc import Mapping
from math import isqrt

from evorl.policy.config import PRESETS, ModelConfig, StreamConfig, VisionConfig

_VLM = "paligemma_with_expert.paligemma"
_TOWER, _PREFIX = f"{_VLM}.model.vision_tower", f"{_VLM}.model.language_model"
_EXPERT = "paligemma_with_expert.gemma_expert"
EMBEDDING = f"{_PREFIX}.embed_tokens.weight"
# No action depends on these. The first is tied to the embedding, and may be stored in its place.
TEXT_HEAD, EXPERT_HEAD = f"{_VLM}.lm_head.weight", f"{_EXPERT}.lm_head.weight"
LAST_PREFIX_NORM = f"{_PREFIX}.norm.weight"
UNUSED = frozenset((TEXT_HEAD, EXPERT_HEAD, LAST_PREFIX_NORM))

_SINGLE = {
    "vision.patches": f"{_TOWER}.embeddings.patch_embedding",
    "vision.norm": f"{_TOWER}.post_layernorm",
    "projector": f"{_VLM}.model.multi_modal_projector.linear",
    "embedding": f"{_PREFIX}.embed_tokens",
    "action_in": "action_in_proj",
    "action_out": "action_out_proj",
    "time_in": "time_mlp_in",
    "time_out": "time_mlp_out",
    "expert_norm.modulation": f"{_EXPERT}.model.norm.dense",
}
_QKV = ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]
_SIGLIP = {
    "attention_norm": ["layer_norm1"],
    "qkv": _QKV,
    "out": ["self_attn.out_proj"],
    "mlp_norm": ["layer_norm2"],
    "up": ["mlp.fc1"],
    "down": ["mlp.fc2"],
}
_GEMMA = {
    "attention_norm": ["input_layernorm"],
    "attention_norm.modulation": ["input_layernorm.dense"],
    "qkv": _QKV,
    "out": ["self_attn.o_proj"],
    "mlp_norm": ["post_attention_layernorm"],
    "mlp_norm.modulation": ["post_attention_layernorm.dense"],
    "gate_up": ["mlp.gate_proj", "mlp.up_proj"],
    "down": ["mlp.down_proj"],
}
_STACKS = {
    "vision.blocks": (f"{_TOWER}.encoder.layers", _SIGLIP),
    "prefix": (f"{_PREFIX}.layers", _GEMMA),
    "expert": (f"{_EXPERT}.model.layers", _GEMMA),
}


def without_wrappers(stored: str) -> str:
    return stored.removeprefix("model.").replace("vision_tower.vision_model.", "vision_tower.")


def current_name(stored: str) -> str:
    """Older releases, and ports from openpi, spell a few differently."""
    return without_wrappers(stored).replace("action_time_mlp_", "time_mlp_")


def parts_of(ours: str) -> list[str]:
    """Theirs that make up one of ours, stacked in this order."""
    if ours == "vision.positions":
        return [f"{_TOWER}.embeddings.position_embedding.weight"]
    layer, kind = ours.rsplit(".", 1)
    if not (match := re.fullmatch(r"(.+)\.(\d+)\.(.+)", layer)):
        return [f"{_SINGLE[layer]}.{kind}"]
    stack, layers = _STACKS[match[1]]
    return [f"{stack}.{match[2]}.{it}.{kind.replace('scale', 'weight')}" for it in layers[match[3]]]


def sizes_in(shapes: Mapping[str, tuple[int, ...]], **settings: int) -> ModelConfig:
    """Raises KeyError for a weight that is not there."""

    def shape(ours: str, part: int = 0) -> tuple[int, ...]:
        return shapes[parts_of(ours)[part]]

    def depth(stack: str) -> int:
        layers = f"{_STACKS[stack][0]}."
        return len(
            {it.removeprefix(layers).split(".")[0] for it in shapes if it.startswith(layers)}
        )

    width, *_, patch_px = shape("vision.patches.weight")
    head_width = shape("prefix.0.qkv.weight", 1)[0]
    return ModelConfig(
        vision=VisionConfig(
            image_px=isqrt(shape("vision.positions")[0]) * patch_px,
            patch_px=patch_px,
            width=width,
            depth=depth("vision.blocks"),
            heads=PRESETS["full"].vision.heads,  # no shape shows it, and LeRobot never changes it
            mlp_width=shape("vision.blocks.0.up.weight")[0],
        ),
        prefix=StreamConfig(*shape("prefix.0.down.weight")),
        expert=StreamConfig(*shape("expert.0.down.weight")),
        depth=depth("prefix"),
        heads=shape("prefix.0.qkv.weight")[0] // head_width,
        head_width=head_width,
        vocabulary=shapes.get(EMBEDDING, shapes.get(TEXT_HEAD, (0,)))[0],
        action_width=shape("action_out.weight")[0],
        **settings,
    )
