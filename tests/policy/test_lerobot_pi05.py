"""LeRobot's π0.5 checkpoints in our model, and ours in LeRobot's."""

import json
import shutil
from unittest.mock import create_autospec

import huggingface_hub
import numpy as np
import pytest
import torch
from lerobot.configs.types import NormalizationMode
from lerobot.policies.pi05.configuration_pi05 import PI05Config
from lerobot.policies.rtc.configuration_rtc import RTCConfig
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from evorl.cli.app import app
from evorl.policy.checkpoint import load_checkpoint
from evorl.policy.inference import Pi05Policy
from evorl.policy.lerobot import names
from evorl.policy.loading import Stored, load_policy
from evorl.spec.errors import PolicyError
from evorl.spec.source import CheckpointSource
from tests.policy import theirs
from tests.policy.theirs import KEYS, NAMES, RIG, Reference, query, relative_query

BASE_KEYS = [f"observation.images.{it}_0_rgb" for it in ("base", "left_wrist", "right_wrist")]
RENAMES = dict(zip(KEYS, np.roll(BASE_KEYS, 1).tolist(), strict=True))


def config(tokenizer, keys=BASE_KEYS, **settings):
    small = {"image_resolution": (28, 28), "text_tokenizer_name": tokenizer}
    return PI05Config(**theirs.features(keys) | small | settings)


def source(folder, **more):
    return CheckpointSource(location=str(folder), **{"rig": RIG} | more)


def evorl(*words):
    assert CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).exit_code == 0


@pytest.fixture(scope="module")
def tuned(shrunk, tokenizer, tmp_path_factory):
    """Relative actions, cameras renamed into another order, and training-time RTC."""
    settings = {"use_relative_actions": True, "action_feature_names": NAMES}
    folder = tmp_path_factory.mktemp("pi05") / "tuned"
    return theirs.save(folder, config(tokenizer, rtc_training_max_delay=6, **settings), RENAMES)


@pytest.fixture(scope="module")
def reference(tuned):
    return Reference(tuned)


@pytest.fixture
def copy(tuned, tmp_path):
    return shutil.copytree(tuned, tmp_path / "tuned")


def ours(policy, asked):
    """The query's images are in the rig's order."""
    order = [RIG.cameras.index(camera) for camera in policy.views]
    return policy.infer(asked._replace(images=[[asked.images[0][it] for it in order]])).actions


@pytest.mark.parametrize(
    ("rtc", "their_rtc", "prefix_steps"),
    [("auto", None, 0), ("lerobot", RTCConfig(), 40), ("auto", RTCConfig(mode="trained"), 40)],
    ids=["plain", "identity", "trained"],
)
def test_raw_images_state_task_and_noise_give_lerobots_actions(
    tuned, reference, rtc, their_rtc, prefix_steps
):
    asked, policy = relative_query(prefix_steps, 4, (480, 640)), load_policy(source(tuned), rtc)
    expected = reference.actions(asked, their_rtc)
    assert np.abs(ours(policy, asked) - expected).max() < 1e-4
    other = asked._replace(prefix=asked.prefix[:0]) if prefix_steps else asked._replace(task="the")
    assert np.abs(ours(policy, other) - expected).max() > 0.01


def test_half_precision_is_within_twice_lerobots_own_error(tuned, reference):
    half = Reference(tuned, dtype=torch.bfloat16)
    policy = Pi05Policy(Stored(source(tuned)).checkpoint(products=torch.bfloat16))
    exact = reference.actions(asked := query())
    theirs_off, ours_off = (np.std(it - exact) for it in (half.actions(asked), ours(policy, asked)))
    assert 0 < ours_off < 2 * theirs_off


def test_other_normalisations_and_a_view_that_the_data_lacked(shrunk, tokenizer, tmp_path):
    modes = {"VISUAL": "IDENTITY", "STATE": "MIN_MAX", "ACTION": "MEAN_STD"}
    modes = {kind: NormalizationMode(mode) for kind, mode in modes.items()}
    renames = {KEYS[0]: BASE_KEYS[0], KEYS[1]: BASE_KEYS[2]}
    theirs.save(tmp_path, config(tokenizer, normalization_mapping=modes, empty_cameras=1), renames)
    expected, policy = (
        Reference(tmp_path).actions(query(), keys=KEYS[:2]),
        load_policy(source(tmp_path)),
    )
    assert np.abs(ours(policy, query()) - expected).max() < 1e-4


def test_an_import_describes_itself_and_its_export_runs_in_lerobot(tuned, reference, tmp_path):
    evorl("checkpoint", "import", tuned, tmp_path / "ours", "--rig", "sim-piperx")
    card = load_checkpoint(tmp_path / "ours").card
    assert (card.interface.joint_units, card.trained_delay_steps) == (RIG.joint_units, 6)
    assert card.parent == Stored(source(tuned)).id()
    evorl("checkpoint", "export", tmp_path / "ours", tmp_path / "back")
    asked, trained = relative_query(20, 5), RTCConfig(mode="trained")
    expected = reference.actions(asked, trained)
    assert np.abs(Reference(tmp_path / "back").actions(asked, trained) - expected).max() < 1e-4
    for name in ("ours", "back"):
        policy = load_policy(CheckpointSource(location=str(tmp_path / name)))
        assert np.abs(ours(policy, asked) - expected).max() < 1e-4


def test_the_small_preset_is_not_exported(shipped, tmp_path):
    with pytest.raises(PolicyError, match="no model of the small preset's shape"):
        evorl("checkpoint", "export", shipped, tmp_path / "out")
    assert not any(tmp_path.iterdir())


def test_a_base_model_from_the_hub_is_fine_tuned_and_never_served(
    shrunk, tokenizer, demonstrations, tmp_path, monkeypatch
):
    """With the names of the published one, which has no `model.` and no embedding of its own."""
    base = theirs.save(tmp_path / "base", config(tokenizer), has_statistics=False)
    stored = load_file(base / "model.safetensors")
    embedding = stored.pop(f"model.{names.EMBEDDING}")
    old = {
        name[6:].replace("vision_tower.", "vision_tower.vision_model."): weight
        for name, weight in stored.items()
    }
    save_file(old | {names.TEXT_HEAD: embedding}, base / "model.safetensors")
    download = create_autospec(huggingface_hub.snapshot_download, return_value=str(base))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    with pytest.raises(PolicyError, match="lerobot/pi05_base has no statistics"):
        load_policy(source("lerobot/pi05_base"))
    settings = "--steps", 1, "--batch-size", 2, "--output", tmp_path / "new"
    evorl(
        "train", "--dataset", demonstrations.layout.root, "--from", "lerobot/pi05_base", *settings
    )
    trained = load_checkpoint(tmp_path / "new")
    assert (trained.card.interface, trained.card.parent[:10]) == (RIG, "pi05_base-")
    torch.testing.assert_close(trained.model.embedding.weight, embedding, atol=1e-3, rtol=0)


def test_joints_bind_by_their_stated_names(copy):
    edit(copy / "config.json", action_feature_names=["first", *NAMES[:0:-1]])
    with pytest.raises(PolicyError, match=r"has no joint left_joint_1\.pos"):
        load_policy(source(copy))
    policy = load_policy(source(copy, renames={"first": NAMES[0]}))
    assert list(policy.interface.joint_units) == [NAMES[0], *NAMES[:0:-1]]


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def weights(**changes):
    def spoil(folder):
        stored = load_file(folder / "model.safetensors") | {
            f"model.{n}": it for n, it in changes.items()
        }
        save_file(
            {n: it for n, it in stored.items() if it is not None}, folder / "model.safetensors"
        )

    return spoil


def in_radians(folder):
    (path,) = folder.glob("policy_preprocessor*.safetensors")
    save_file({name: it.deg2rad() for name, it in load_file(path).items()}, path)


def replaced(name, old, new):
    return lambda folder: (folder / name).write_text((folder / name).read_text().replace(old, new))


def without_its_tokenizer(folder):
    shutil.rmtree(folder / "tokenizer")
    replaced("policy_preprocessor.json", '": "tokenizer"', '": "google/gated"')(folder)
    (folder / "model.safetensors").write_text("never read")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (weights(**{"time_mlp_in.bias": None}), "Missing: time_mlp_in.bias"),
        (weights(**{"action_out_proj.weight": None}), "Missing: action_out_proj.weight"),
        (weights(**{"state_proj.bias": torch.ones(2)}), "Unexpected: state_proj.bias"),
        (weights(**{"time_mlp_in.bias": torch.ones(2)}), "size mismatch for time_mlp_in.bias"),
        (weights(**{"time_mlp_in.bias": torch.ones(32) / 0}), "not numbers"),
        (lambda it: (it / "model.safetensors").write_text("version https://"), "is cut short"),
        (lambda it: (it / "model.safetensors").unlink(), "has no model.safetensors"),
        (lambda it: next(it.glob("policy_post*.safetensors")).unlink(), "policy_postprocessor"),
        (lambda it: edit(it / "config.json", use_visual_memory=True), "use_visual_memory"),
        (lambda it: edit(it / "config.json", type="groot"), "is a groot. These are served"),
        (replaced("policy_postprocessor.json", "device_processor", "mine"), "has the step mine"),
        (in_radians, "trained in other units"),
        (without_its_tokenizer, "needs the tokenizer google/gated.*--tokenizer"),
    ],
)
def test_anything_amiss_is_fatal_and_named(copy, spoil, cause):
    spoil(copy)
    with pytest.raises(PolicyError, match=cause):
        load_policy(source(copy))


@pytest.mark.parametrize(
    ("said", "cause"),
    [
        ({"rig": None}, "does not say its units or its rate.*--rig"),
        ({"rig": RIG.model_copy(update={"cameras": ["a"]})}, "needs a camera camera_wrist_left"),
        ({"rig": RIG.model_copy(update={"joint_units": {"a": "deg"}})}, "the rig has 1 joints"),
        ({"renames": {"typo": "camera_top"}}, "no camera or joint typo"),
        ({"renames": {"camera_wrist_left": "camera_top"}}, "one of its own"),
    ],
)
def test_what_the_files_do_not_say_is_asked_for(tuned, said, cause):
    with pytest.raises(PolicyError, match=cause):
        load_policy(source(tuned, **said))


def test_shards_are_read_by_their_index_and_a_stray_file_is_not(tuned, copy):
    stored = load_file(copy / "model.safetensors")
    save_file({name: it * 2 for name, it in stored.items()}, copy / "model_old.safetensors")
    shards = {name: f"model-{number % 2}.safetensors" for number, name in enumerate(stored)}
    for shard in set(shards.values()):
        save_file({name: it for name, it in stored.items() if shards[name] == shard}, copy / shard)
    (copy / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    (copy / "model.safetensors").unlink()
    read, expected = (Stored(source(it)).checkpoint().model.state_dict() for it in (copy, tuned))
    torch.testing.assert_close(read, expected, atol=0, rtol=0)
