"""`evorl value` and `evorl select`, as they are typed."""

import json
import shutil
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import SiglipConfig, SiglipModel

from evorl.episodes import dataset as dataset_module
from evorl.episodes.dataset import Dataset
from evorl.episodes.reader import FrameReader
from evorl.episodes.video import VideoReader
from evorl.spec.errors import EvorlError
from evorl.training.settings import ValueSettings
from evorl.training.value.experience import Experience
from evorl.training.value.features import Features
from evorl.training.value.model import Encoder, read_value_card
from evorl.training.value.pictures import GOLD
from tests.training.made_up import DAY, add, evorl

SUCCESSES = [number for number, (_, outcome) in enumerate(DAY) if outcome == "success"]
SELECT = "select --dataset day --value value --output again"


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    """A whole one, with its text tower, as the Hub has them."""
    sizes = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    words = {"vocab_size": 8, "bos_token_id": 0, "eos_token_id": 1}
    torch.manual_seed(0)
    config = SiglipConfig(text_config=sizes | words, vision_config=sizes | {"image_size": 32})
    SiglipModel(config).save_pretrained(folder := tmp_path_factory.mktemp("siglip"))
    return folder


@pytest.fixture
def decoded(monkeypatch):
    paths, read_video = [], dataset_module.read_video
    monkeypatch.setattr(dataset_module, "read_video", lambda it: paths.append(it) or read_video(it))
    return lambda: list(Counter(paths).values())


def test_it_learns_from_successes_alone(made):
    card = read_value_card(made / "value")
    assert card.training["episodes"] + card.report.episodes == len(SUCCESSES)
    assert card.costs.failure is None


@pytest.mark.parametrize(("frames", "cost"), [(80, 10), (1300, 150)])
def test_a_takeover_costs_five_seconds_or_an_eighth_of_a_short_task(tmp_path, frames, cost):
    dataset = add(tmp_path, "H" * frames)
    assert Experience(FrameReader([dataset]), ValueSettings()).costs.takeover == cost


def test_little_data_is_not_learned_by_heart(tmp_path):
    add(tmp_path / "day", "H" * 180)
    evorl("value --dataset {0}/day --output {0}/v --encoder tiny --batch-size 1", tmp_path)
    assert read_value_card(tmp_path / "v").training["steps"] == 120


def test_values_follow_the_pictures(tmp_path):
    for length in (12, 45, 20, 38, 26, 49, 16, 32):
        add(tmp_path / "day", "H" * length)
    evorl(
        "value --dataset {0}/day --output {0}/v --encoder tiny --steps 250 --batch-size 8 "
        "--held-out 0.3",
        tmp_path,
    )
    report = read_value_card(tmp_path / "v").report
    assert report.error < 0.6 * min(report.constant_error, report.elapsed_time_error)


def test_the_table_has_a_row_for_each_frame_of_each_success(made):
    table = pq.read_table(made / "scores/scores.parquet").to_pandas()
    assert " ".join(table.columns) == (
        "dataset episode_index frame_index reward value advantage selected_start selected"
    )
    assert {(made / "scores" / it).resolve() for it in table.dataset} == {made / "day"}
    rows = [(it, frame) for it in SUCCESSES for frame in range(len(DAY[it][0]))]
    assert list(zip(table.episode_index, table.frame_index, strict=True)) == rows
    corrected = table[table.episode_index == 5]
    assert (np.flatnonzero(corrected.reward == -5).tolist(), corrected.selected.any()) == (
        [9, 22],
        False,
    )
    assert (table.groupby("episode_index").value.last() == 0).all()
    assert table.selected_start.sum() == 17  # a tenth of the 166 starts
    assert json.loads((made / "scores/scores.json").read_text())["settings"]["keep"] == 3
    for episode, has_starts in table.groupby("episode_index").selected_start.any().items():
        picture = cv2.imread(made / f"scores/pictures/day/episode-{episode:06d}.png")
        assert (picture[225:400] == GOLD[::-1]).all(axis=-1).any() == has_starts


def test_scoring_decodes_each_video_once_in_order(here, decoded, monkeypatch):
    monkeypatch.delattr(VideoReader, "image")
    evorl(f"{SELECT} --no-pictures")
    assert decoded() == [1] * 3 * len(SUCCESSES)


def test_scoring_goes_on_where_it_was_cut_off(here, decoded, monkeypatch):
    values = Features.values
    with monkeypatch.context() as patch:
        patch.setattr(
            Features,
            "values",
            lambda self, it: values(self, it) if it[1].episode_index < 8 else 1 / 0,
        )
        with pytest.raises(ZeroDivisionError):
            evorl(SELECT)
    evorl(f"{SELECT} --keep 3")
    assert set(decoded()) == {1}
    assert pq.read_table("again/scores.parquet") == pq.read_table("scores/scores.parquet")
    assert not Path("again.partial").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"error": 9}, "no better than a constant"), (None, "not judged on any held-out")],
)
def test_a_model_that_shows_no_skill_selects_only_when_told_to(here, change, cause):
    card = json.loads((path := here / "value/value.json").read_text())
    path.write_text(json.dumps(card | {"report": change and card["report"] | change}))
    with pytest.raises(EvorlError, match=cause):
        evorl(SELECT)
    assert not list(here.glob("again*"))
    assert "Selected" in evorl(f"{SELECT} --force --no-pictures")


def test_returns_below_the_scale_are_clipped_and_counted(here):
    evorl(
        "value --dataset day --output v --method rl --encoder tiny --steps 1 --scale 10 "
        "--held-out 0.5"
    )
    report = read_value_card(here / "v").report
    assert report.frames - report.clipped_frames == 11 * report.episodes


def test_a_relabel_makes_scores_stale_until_it_is_undone(here):
    uses = (
        "train --dataset day --output next --method evorl --from first --scores scores --dry-run",
        "dataset export day exported --scores scores/scores.parquet",
    )
    Dataset("day").label(1, note="harmless", quality=2)
    Dataset("day").label(2, outcome="success")
    for command in uses:
        with pytest.raises(EvorlError, match=r"stale: .* in episode 2 \(outcome\)\."):
            evorl(command)
    Dataset("day").undo()
    add(here / "day", "H" * 9)
    assert "Not in the scores: 1 of" in evorl(uses[0])
    evorl(uses[1])


def test_scores_of_another_dataset_of_the_same_name_are_refused(here):
    shutil.rmtree("day")
    for number in range(14):
        add(here / "day", "HHH", take_id=f"other-{number}").label(number, quality=3)
    with pytest.raises(EvorlError, match="no longer has the episodes"):
        evorl("train --dataset day --output next --method rl --from first --scores scores")


def test_a_siglip_gives_the_features_that_transformers_does(siglip):
    images = torch.randint(256, (2, 1, 32, 32, 3), dtype=torch.uint8)
    pixels = (images[:, 0].permute(0, 3, 1, 2) / 255 - 0.5) / 0.5
    expected = SiglipModel.from_pretrained(siglip).vision_model(pixels).pooler_output
    assert torch.allclose(Encoder.named(str(siglip))(images)[:, 0], expected, atol=1e-5)


def test_a_siglip_with_a_weight_missing_is_refused(siglip, tmp_path):
    path = shutil.copytree(siglip, tmp_path / "it") / "model.safetensors"
    save_file({n: it for n, it in load_file(path).items() if "post_layernorm.bias" not in n}, path)
    with pytest.raises(EvorlError, match=r"Missing: post_layernorm\.bias"):
        Encoder.named(str(path.parent))


@pytest.mark.parametrize("frozen", ["--frozen", ""])
def test_an_encoder_changes_unless_it_is_frozen(here, siglip, frozen):
    evorl(
        f"value --dataset day --output v --encoder {siglip} --steps 2 {frozen} --camera camera_top"
    )
    ours, theirs = (
        next(
            weight
            for name, weight in load_file(it / "model.safetensors").items()
            if "patch_embedding.weight" in name
        )
        for it in (here / "v", siglip)
    )
    assert ours.equal(theirs) == bool(frozen)


def test_a_frozen_encoder_sees_each_episode_once_ever(here, siglip, decoded):
    value = f"value --dataset day --encoder {siglip} --frozen --steps 2 --cache cache --output"
    assert "Encoded 6 new episodes of 6" in evorl(f"{value} v1")
    add(here / "day", "H" * 9)
    assert "Encoded 1 new episodes of 7" in evorl(f"{value} v2")
    evorl("select --dataset day --value v2 --output s --cache cache --force --no-pictures")
    assert decoded() == [1] * 3 * 7


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("value --dataset day --output new --encoder tiny --frozen", "cannot be --frozen"),
        ("value --dataset day --output new --encoder first", "config.json cannot be read"),
        ("value --dataset day --output new --encoder nowhere", "nowhere is none of those"),
        ("value --dataset day --output new --camera top", "no camera top. It has camera_top"),
        ("value --dataset day --output new --takeover-cost nan", "--takeover-cost should be"),
        ("value --dataset day --output value", "already exists"),
        ("select --dataset day --value first --output new", "no value model"),
        ("select --dataset day --value value --output new --top 10", "--top should be less than"),
        ("select --dataset day --value value --output new --method recap", "value --method recap"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(here, command, cause):
    with pytest.raises(EvorlError, match=cause):
        evorl(command)
    assert not list(here.glob("new*"))


def test_a_value_model_serves_one_task_however_it_is_typed(here):
    Dataset("day").label(None, task="insert the  screw.")
    evorl(f"{SELECT} --no-pictures")
    Dataset("day").label(None, task="Fold the shirt")
    with pytest.raises(EvorlError, match="serves one task"):
        evorl(f"{SELECT}2")
