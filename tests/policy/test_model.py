"""Our π0.5 against LeRobot's, from the same random weights."""

import numpy as np
import pytest
import torch
from lerobot.policies.pi05 import modeling_pi05 as theirs
from lerobot.policies.pi05.configuration_pi05 import PI05Config
from lerobot.policies.pi05.processor_pi05 import Pi05PrepareStateTokenizerProcessorStep
from lerobot.processor import TransitionKey

from evorl.policy.config import PRESETS, ModelConfig
from evorl.policy.flow import sample
from evorl.policy.model import Observation, Pi05
from evorl.policy.prompt import prompt_text, word_tokenizer

CONFIG = ModelConfig(
    vision={"image_px": 28, "patch_px": 14, "width": 24, "depth": 2, "heads": 2, "mlp_width": 4304},
    prefix={"width": 2048, "mlp_width": 40},
    expert={"width": 32, "mlp_width": 48},
    depth=2,
    heads=8,
    head_width=8,
    vocabulary=64,
)


def lerobot_model(monkeypatch):
    def gemma(variant):
        stream = CONFIG.prefix if variant == "gemma_2b" else CONFIG.expert
        return theirs.GemmaConfig(
            stream.width, CONFIG.depth, stream.mlp_width, 8, 1, CONFIG.head_width
        )

    def shrunk(config, build=theirs.PaliGemmaForConditionalGenerationWithPiGemma):
        config.text_config.vocab_size = CONFIG.vocabulary
        vision = config.vision_config
        vision.hidden_size, vision.num_hidden_layers, vision.num_attention_heads = 24, 2, 2
        return build(config=config)

    monkeypatch.setattr(theirs, "get_gemma_config", gemma)
    monkeypatch.setattr(theirs, "PaliGemmaForConditionalGenerationWithPiGemma", shrunk)
    model = theirs.PI05Pytorch(
        PI05Config(image_resolution=(28, 28), dtype=torch.float32, device="cpu")
    )
    for weight in model.parameters():  # zero gates would hide mistakes
        torch.nn.init.normal_(weight, std=weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.3)
    return model.eval()


def weights_of(model):
    weights = {}

    def take(name, *modules):
        for kind in modules[0].state_dict():
            weights[f"{name}.{kind}"] = torch.cat([module.state_dict()[kind] for module in modules])

    def take_attention(name, attention):
        take(f"{name}.qkv", attention.q_proj, attention.k_proj, attention.v_proj)

    def take_norm(name, norm):
        if norm.dense is None:
            weights[f"{name}.scale"] = norm.weight
        else:
            take(f"{name}.modulation", norm.dense)

    vlm, expert = (
        model.paligemma_with_expert.paligemma.model,
        model.paligemma_with_expert.gemma_expert.model,
    )
    tower = vlm.vision_tower
    weights["vision.positions"] = tower.embeddings.position_embedding.weight
    for name, module in {
        "vision.patches": tower.embeddings.patch_embedding,
        "vision.norm": tower.post_layernorm,
        "projector": vlm.multi_modal_projector.linear,
        "embedding": vlm.language_model.embed_tokens,
        "action_in": model.action_in_proj,
        "action_out": model.action_out_proj,
        "time_in": model.time_mlp_in,
        "time_out": model.time_mlp_out,
    }.items():
        take(name, module)
    take_norm("expert_norm", expert.norm)
    for i, layer in enumerate(tower.encoder.layers):
        take_attention(f"vision.blocks.{i}", layer.self_attn)
        parts = (
            layer.layer_norm1,
            layer.self_attn.out_proj,
            layer.layer_norm2,
            layer.mlp.fc1,
            layer.mlp.fc2,
        )
        for name, module in zip(
            ("attention_norm", "out", "mlp_norm", "up", "down"), parts, strict=True
        ):
            take(f"vision.blocks.{i}.{name}", module)
    for stream, layers in (("prefix", vlm.language_model.layers), ("expert", expert.layers)):
        for i, layer in enumerate(layers):
            take_norm(f"{stream}.{i}.attention_norm", layer.input_layernorm)
            take_attention(f"{stream}.{i}", layer.self_attn)
            take(f"{stream}.{i}.out", layer.self_attn.o_proj)
            take_norm(f"{stream}.{i}.mlp_norm", layer.post_attention_layernorm)
            take(f"{stream}.{i}.gate_up", layer.mlp.gate_proj, layer.mlp.up_proj)
            take(f"{stream}.{i}.down", layer.mlp.down_proj)
    return weights


def test_sampled_actions_equal_lerobots(monkeypatch):
    torch.manual_seed(0)
    reference, ours = lerobot_model(monkeypatch), Pi05(CONFIG)
    ours.load_state_dict(weights_of(reference))
    images = torch.randint(256, (2, 3, 28, 28, 3), dtype=torch.uint8)
    tokens, mask = torch.randint(1, 64, (2, 9)), torch.arange(9) < torch.tensor([[9], [5]])
    noise = torch.randn(2, 50, 32)
    views = list((images.permute(1, 0, 4, 2, 3) / 127.5 - 1).contiguous())
    expected = reference.sample_actions(
        views, [torch.ones(2, dtype=torch.bool)] * 3, tokens, mask, noise=noise
    )
    assert (expected - noise).abs().mean() > 0.1
    torch.testing.assert_close(
        sample(ours, Observation(images, tokens, mask), noise), expected, atol=1e-4, rtol=0
    )


def test_the_full_preset_has_the_shapes_of_lerobots():
    with torch.device("meta"):
        reference, ours = theirs.PI05Pytorch(PI05Config(device="cpu")), Pi05(PRESETS["full"])
    shapes = {name: weight.shape for name, weight in weights_of(reference).items()}
    assert {name: weight.shape for name, weight in ours.state_dict().items()} == shapes


@pytest.mark.parametrize("task", ["Insert the screw", " pick_up\nthe cube "])
def test_the_prompt_equals_lerobots(task):
    state = np.array([-1.5, -1, -0.3, 0, 0.999, 1, 7])
    step = {
        TransitionKey.OBSERVATION: {"observation.state": torch.tensor(state[None])},
        TransitionKey.COMPLEMENTARY_DATA: {"task": [task]},
    }
    result = Pi05PrepareStateTokenizerProcessorStep()(step)
    assert [prompt_text(task, state)] == result[TransitionKey.COMPLEMENTARY_DATA]["task"]


def test_our_tokenizer_has_a_token_for_each_bin_and_word():
    encoding = word_tokenizer(["Insert the screw"]).encode(
        prompt_text("insert THE nail.", np.array([-2, 1]))
    )
    assert " ".join(encoding.tokens) == "task insert the <unknown> state -1 255 action"
    assert encoding.ids[5:7] == [0, 256]
