"""What a batch holds, under each method."""

from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from evorl.episodes import subsets
from evorl.episodes.dataset import Dataset
from evorl.policy import transforms
from evorl.policy.checkpoint import load_checkpoint
from evorl.policy.loading import load_policy
from evorl.spec.errors import EvorlError
from evorl.spec.source import CheckpointSource
from evorl.training.tuning.augmentation import augmented
from tests.rigs import TASK
from tests.training.made_up import ALL, DAY, add, card_of, course_of, evorl, gradients_of, tuning

CORRECTIONS = {(5, frame) for frame in (10, 11, 12, 24, 25, 26, 27, 28, 29)}


def driven(*episodes):
    return {(it, at) for it in episodes for at, source in enumerate(DAY[it][0]) if source != "."}


def selected(scores):
    table = pq.read_table(scores / "scores.parquet").to_pandas().query("selected")
    return set(zip(table.episode_index, table.frame_index, strict=True))


def drawn(mixture, batches=200):
    """By source, how often each episode's frame came."""
    seen = {source.name: Counter() for source in mixture.sources}
    for step in range(batches):
        sources, frames, _ = mixture.draw(np.random.default_rng(step), 32)
        for place, source in enumerate(mixture.sources):
            assert abs((sources == place).sum() - 32 * source.share) < 1
            seen[source.name].update(map(mixture.reader.locate, frames[sources == place].tolist()))
    return seen


@pytest.mark.parametrize(
    ("method", "share", "shares"),
    [
        ("sft", {}, {"demonstrations": 1}),
        ("intervention", {}, {"corrections": 0.5, "demonstrations": 0.5}),
        ("rl", {}, {"selected": 0.5, "demonstrations": 0.5}),
        ("evorl", {}, {"corrections": 0.5, "selected": 0.25, "demonstrations": 0.25}),
        (
            "evorl",
            {"corrections": 0.2},
            {"corrections": 0.2, "selected": 0.4, "demonstrations": 0.4},
        ),
        ("evorl", {"selected": 0}, {"corrections": 2 / 3, "demonstrations": 1 / 3}),
    ],
)
def test_batches_hold_the_mixture_and_only_each_sources_frames(made, method, share, shares):
    scores = made / "scores" if "selected" in shares else None
    seen = drawn(tuning(made, method, scores, share=share).sampler.mixture)
    assert {name: it.total() / 6400 for name, it in seen.items()} == pytest.approx(shares, abs=0.01)
    chosen = selected(made / "scores") & driven(0, 1, 8, *([3, 9] if method == "evorl" else []))
    allowed = {"demonstrations": driven(0, 1, 8), "corrections": CORRECTIONS, "selected": chosen}
    assert all(it.keys() == allowed[name] for name, it in seen.items())


def test_an_idle_lead_in_is_not_sampled(made, tmp_path):
    still = np.zeros((10, 14))
    still[:, 0] = -np.minimum(np.arange(10), 4)
    add(tmp_path / "idle", "H" * 10, nudge=still)
    seen = drawn(tuning(made, "sft", root=tmp_path / "idle").sampler.mixture, 5)
    assert sorted(frame for _, frame in seen["demonstrations"]) == [4, 5, 6, 7, 8, 9]
    assert subsets.corrections(card_of("HHHHPPHH", idle_frames=3)) == [(3, 4), (6, 8)]


def test_chunks_stop_at_a_corrections_end_a_hold_or_the_episodes_end(made):
    sampler = tuning(made, "evorl", made / "scores", batch_size=300, rtc_delay=6).sampler
    samples, delays = sampler(0, ALL), set()
    assert samples.weights.sum() == pytest.approx(1)
    for state, actions, clean, weights in zip(samples.states, *samples[3:6], strict=True):
        frame, script = int(state[0]), DAY[int(state[1])][0]
        steps = len(script[frame:]) - len(script[frame:].lstrip(script[frame]))
        assert actions[:, 0].tolist() == [frame + min(it, steps - 1) for it in range(50)]
        delays.add(delay := clean.sum())
        assert np.flatnonzero(clean).tolist() == list(range(delay))
        assert np.flatnonzero(weights).tolist() == list(range(delay, steps)) != []
    assert delays == set(range(7))


def test_an_action_outside_a_correction_changes_neither_loss_nor_gradient(made, tmp_path):
    def learned(name, nudged_frames):
        nudge = np.zeros((12, 14))
        nudge[nudged_frames, 2] = 0.7
        add(tmp_path / name, "PPPHHHPPPHHH", nudge=nudge)
        add(tmp_path / name, "HHHPPP", "failure", nudge=len(nudged_frames))
        course = course_of(
            tuning(
                made, "intervention", root=tmp_path / name, share={"corrections": 1}, rtc_delay=2
            )
        )
        (loss := course.objective(course.load(0, ALL))).backward()
        return torch.cat(
            [it.flatten() for it in (loss.detach(), *gradients_of(course.objective).values())]
        )

    plain = learned("plain", [])
    assert plain.equal(learned("outside", [2, 6, 7, 8]))
    assert not plain.equal(learned("inside", [5]))


def test_recap_tags_every_driven_frame_and_is_served_as_positive(here, monkeypatch):
    evorl("value --dataset day --output v --method recap --encoder tiny --steps 2")
    evorl("select --dataset day --value v --output s --force --no-pictures")
    rewards = pq.read_table("s/scores.parquet").to_pandas().groupby("episode_index").reward
    assert rewards.min().tolist() == [-1 if outcome == "success" else -44 for _, outcome in DAY]
    sampler = tuning(here, "recap", here / "s", batch_size=500).sampler
    seen, good = drawn(sampler.mixture), selected(here / "s")
    assert (seen["positive"].keys(), seen["negative"].keys()) == (good, driven(*range(10)) - good)
    assert good >= {it for it in driven(*range(10)) if DAY[it[0]][0][it[1]] == "H"}
    samples = sampler(0, ALL)
    for state, task in zip(samples.states, samples.tasks, strict=True):
        tag = "positive" if (state[1], state[0]) in good else "negative"
        assert task in (TASK, f"{TASK}\nAdvantage: {tag}")
    assert samples.tasks.count(TASK) / 500 == pytest.approx(0.3, abs=0.06)

    evorl("train --dataset day --output recap --method recap --from first --scores s --steps 1")
    old, new = (load_checkpoint(here / it).tokenizer.get_vocab() for it in ("first", "recap"))
    assert (new.keys() - old.keys(), old.items() <= new.items()) == (
        {"advantage", "positive", "negative"},
        True,
    )
    asked, text = [], transforms.prompt_text
    monkeypatch.setattr(transforms, "prompt_text", lambda *it: asked.append(it[0]) or text(*it))
    load_policy(CheckpointSource(location="recap"))
    assert asked == ["\nAdvantage: positive"]


def test_a_dry_run_says_what_would_happen_and_writes_nothing(here):
    said = evorl(
        "train --dataset day --output new --method intervention --from first --epochs 32 --dry-run"
    )
    assert "corrections 50% 1 9 32.0" in " ".join(said.split())
    assert "18 steps of 32 samples" in said
    assert "left_joint_1.pos" in said
    assert not list(here.glob("new*"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--method evorl --from first", "needs --scores"),
        ("--method intervention", "Name it with --from"),
        ("--from first --scores scores", "uses no scores"),
        ("--method recap --from first --scores scores", "made for evorl"),
        ("--method rl --from first --scores nowhere", "There is no nowhere"),
        ("--method dagger", "--method should be 'sft', "),
        ("--share corrections=0.5", "sft has no source corrections"),
        ("--method rl --from first --share selected=.7 --share demonstrations=70%", "not 1.4"),
        ("--share 0.5", "takes SOURCE=SHARE"),
        ("--from first --absolute", "fix whether its actions are relative"),
        ("--from first --preset full", "it is not full"),
        ("--tune lora", "needs trained weights"),
        ("--rtc-delay 50", "under a chunk's 50"),
        ("--steps 0", "--steps should be greater"),
        ("--steps 30 --learning-rate 1e30", "stopped being a number"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(here, words, cause):
    with pytest.raises(EvorlError, match=cause):
        evorl(f"train --dataset day --output new {words}")
    assert not list(here.glob("new*"))


def test_an_empty_source_is_named(here):
    evorl("dataset label day --episode 5 --evaluation")
    assert Dataset("day").episode(5).evaluation
    with pytest.raises(EvorlError, match="`corrections` is empty: no successful episode has a"):
        evorl("train --dataset day --output new --method Intervention --from first --dry-run")


def test_statistics_come_from_every_demonstrated_frame_and_are_then_kept(here):
    first = load_checkpoint(here / "first").card.normalisation
    frames = [frame for _, frame in driven(0, 1, 8)]
    assert [first.state.low[0], first.state.high[0]] == pytest.approx(
        np.quantile(frames, [0.01, 0.99])
    )
    assert (first.state.low[2], first.state.high[2]) == (-61, -59)  # it never moves
    add(here / "far", "H" * 150)
    said = evorl("train --dataset far --output next --from first --steps 1")
    assert load_checkpoint(here / "next").card.normalisation == first
    assert float(said.split("Outside their range: ")[1].split("%")[0]) > 2
    add(here / "far", "H" * 9, nudge=np.eye(14)[13] * 900)
    with pytest.raises(EvorlError, match=r"right_gripper\.pos goes"):
        evorl("train --dataset far --output third --from first")


def test_absolute_actions(here):
    evorl("train --dataset day --output absolute --absolute --steps 1")
    relative, absolute = (
        load_checkpoint(here / it).card.normalisation for it in ("first", "absolute")
    )
    assert (relative.relative, absolute.relative) == (([True] * 6 + [False]) * 2, [False] * 14)
    assert (relative.action.low[2], absolute.action.low[2]) == (-1, -61)


def test_augmentation_varies_the_light_and_moves_only_a_fixed_camera(made):
    image = np.zeros((64, 64, 3), np.uint8)
    image[16:48, 16:48] = 200, 100, 50
    for camera, moves in (("camera_top", True), ("camera_wrist_left", False)):
        views = np.array([augmented(image, camera, np.random.default_rng(it)) for it in range(20)])
        assert (views.any(axis=-1) != image.any(axis=-1)).any() == moves
        assert views[:, 32, 32].std(axis=0).min() > 10
        assert np.abs(views[:, 32, 32].mean(axis=0) - image[32, 32]).max() < 25
    plain, varied = (tuning(made, "sft", augment=it).sampler(0, ALL) for it in (None, True))
    assert (plain.actions == varied.actions).all()
    assert (plain.images != varied.images).any()
