"""LeRobot's other policies through our client and server, against LeRobot's own loop."""

import shutil
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from lerobot.configs.types import RTCAttentionSchedule
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.diffusion.configuration_diffusion import DiffusionConfig
from lerobot.policies.pi0.configuration_pi0 import PI0Config
from lerobot.policies.rtc.configuration_rtc import RTCConfig
from lerobot.policies.smolvla import smolvlm_with_expert
from lerobot.policies.smolvla.configuration_smolvla import SmolVLAConfig
from safetensors.torch import load_file, save_file
from transformers import SmolVLMConfig

from evorl.policy.loading import load_policy
from evorl.policy_server.client import Link, PolicyClient
from evorl.robot_runtime.scheduler import ChunkScheduler
from evorl.spec.errors import PolicyError
from evorl.spec.source import CheckpointSource
from tests.policy import theirs
from tests.policy.theirs import NAMES, RIG, Reference, query, relative_query
from tests.rigs import TASK

NO_IMAGENET = {"pretrained_backbone_weights": None}


def source(folder):
    return CheckpointSource(location=str(folder), rig=RIG)


@pytest.fixture(scope="module")
def act(tmp_path_factory):
    sizes = {"dim_model": 16, "dim_feedforward": 16, "n_encoder_layers": 1, "use_vae": False}
    config = ACTConfig(**theirs.features() | sizes | NO_IMAGENET)
    return theirs.save(tmp_path_factory.mktemp("act"), config, initialise=lambda it: it)


def smolvla(tokenizer, monkeypatch):
    small = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
    SmolVLMConfig(
        text_config=small | heads | {"model_type": "llama", "vocab_size": 300, "pad_token_id": 0},
        vision_config=small | {"num_attention_heads": 2, "image_size": 64, "patch_size": 16},
        pad_token_id=0,
    ).save_pretrained(tokenizer)
    marks = SimpleNamespace(fake_image_token_id=298, global_image_token_id=299)
    processor = SimpleNamespace(from_pretrained=lambda *_, **__: SimpleNamespace(tokenizer=marks))
    monkeypatch.setattr(smolvlm_with_expert, "AutoProcessor", processor)
    settings = {"vlm_model_name": tokenizer, "resize_imgs_with_padding": (64, 64)}
    return SmolVLAConfig(**theirs.features() | settings, num_vlm_layers=2, num_steps=3)


def pi0(tokenizer, _):
    settings = {"image_resolution": (56, 56), "text_tokenizer_name": tokenizer}
    settings |= {"use_relative_actions": True, "action_feature_names": NAMES}
    return PI0Config(**theirs.features() | settings, num_inference_steps=3)


@pytest.mark.parametrize(("make", "ask"), [(smolvla, query), (pi0, relative_query)])
def test_flow_policies_give_lerobots_actions_with_and_without_its_rtc(
    shrunk, tmp_path, monkeypatch, make, ask
):
    config = make(theirs.save_tokenizer(tmp_path / "words"), monkeypatch)
    folder = theirs.save(tmp_path / "it", config)
    policy, reference = load_policy(source(folder)), Reference(folder)
    rtc = RTCConfig(True, "guided", RTCAttentionSchedule.EXP, 5.0, execution_horizon=24)
    for asked, joining in ((ask(), "none"), (ask(30, 4), "identity")):
        # A plain picture shows where the padding goes, and rounds to itself when it is scaled.
        asked = asked._replace(images=[[np.full((48, 64, 3), 90 * i, np.uint8) for i in range(3)]])
        fitted = list(map(lambda it, image: it.of(image), policy.views.values(), asked.images[0]))
        answer = policy.infer(asked._replace(images=[fitted]))
        assert np.abs(answer.actions - reference.actions(asked, rtc)).max() < 1e-3
        assert answer.joining == joining


def test_act_gives_lerobots_actions_faded_in_from_the_last_chunk(act):
    policy, asked = load_policy(source(act)), query(10, 3)
    expected = Reference(act).actions(asked._replace(prefix=asked.prefix[:0]))
    old = np.array([1, 1, 1, 7 / 8, 6 / 8, 5 / 8, 4 / 8, 3 / 8, 2 / 8, 1 / 8])[:, None]
    expected[:10] = old * asked.prefix + (1 - old) * expected[:10]
    assert np.abs(policy.infer(asked).actions - expected).max() < 1e-4
    with pytest.raises(PolicyError, match="shaped as 64×48, and a camera gives 1280×720"):
        policy.views["camera_top"].pack(np.zeros((720, 1280, 3), np.uint8))


def test_diffusion_sees_the_tick_before_as_in_lerobots_own_loop(serve, tmp_path, monkeypatch):
    sizes = {"down_dims": (16, 32), "num_inference_steps": 3, "horizon": 16, "n_action_steps": 8}
    sizes |= {"use_separate_rgb_encoder_per_camera": False}
    config = DiffusionConfig(**theirs.features() | sizes | NO_IMAGENET)
    folder, asked = theirs.save(tmp_path, config, initialise=lambda it: it), query(moments=3)
    monkeypatch.setattr("evorl.policy_server.client.decode_jpeg", lambda image: image)
    monkeypatch.setattr("evorl.policy_server.client.zlib.crc32", lambda _: asked.seed)
    scheduler, reference = ChunkScheduler(replan_steps=1), Reference(folder)
    with closing(Link(serve(source(folder)))) as link:
        client = PolicyClient(link, RIG, TASK, 60)
        for tick, state in enumerate(asked.states):
            request = scheduler.request(0, None, state.tolist(), dict.fromkeys(RIG.cameras, tick))
            chunk = client(
                request.model_copy(update={"prefix": []}),
                lambda camera, stamp: asked.images[stamp][RIG.cameras.index(camera)],
            )
            scheduler.splice(chunk, skip=1)
            reference.policy.drop_queued_actions()
            torch.manual_seed(asked.seed)
            expected = reference.after(reference.policy.select_action(reference.batch(asked, tick)))
            assert chunk.actions[0] == pytest.approx(expected[0].tolist(), abs=1e-4)
            assert len(chunk.actions) == 15


def test_a_missing_weight_is_fatal(act, tmp_path):
    path = shutil.copytree(act, tmp_path / "act") / "model.safetensors"
    save_file({n: it for n, it in load_file(path).items() if "action_head.bias" not in n}, path)
    with pytest.raises(PolicyError, match=r"Missing: action_head\.bias"):
        load_policy(source(path.parent))
