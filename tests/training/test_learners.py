"""Each kind of policy and of tuning, against LeRobot wherever it has the same."""

import numpy as np
import pytest
import torch
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.pi05 import modeling_pi05
from safetensors.torch import load_file

from evorl.policy.checkpoint import load_checkpoint
from evorl.policy.config import PRESETS
from evorl.policy.lerobot import names
from evorl.policy.lerobot.folder import LeRobotFolder
from evorl.policy.loading import Stored, load_policy
from evorl.policy.model import Pi05
from evorl.spec.errors import EvorlError
from evorl.spec.source import CheckpointSource
from evorl.training.settings import Schedule
from evorl.training.trainer import learning_rate
from evorl.training.tuning import adapters
from evorl.training.tuning.footprint import Device, Footprint, plan_footprint, set_up
from evorl.training.tuning.objective import Objective
from tests.policy import test_lerobot_others, test_lerobot_pi05, theirs
from tests.policy.theirs import KEYS, NAMES, RIG, Reference, query
from tests.training.made_up import ALL, course_of, evorl, gradients_of, tuning


@pytest.mark.parametrize("rtc_delay", [0, 6])
def test_the_loss_and_gradients_are_lerobots(
    shrunk, tokenizer, made, tmp_path, monkeypatch, rtc_delay
):
    options = {
        "use_relative_actions": True,
        "action_feature_names": NAMES,
        "rtc_training_max_delay": rtc_delay,
    }
    folder = theirs.save(tmp_path, test_lerobot_pi05.config(tokenizer, KEYS, **options))
    ours = tuning(made, "sft", start=folder, batch_size=3, seed=1)
    objective, samples = course_of(ours).objective, ours.sampler(0, ALL)
    loss = objective(batch := ours.learner.encode(samples))
    loss.backward()

    reference = Reference(folder)
    monkeypatch.setattr(reference.policy.model, "sample_noise", lambda *_: batch.noise)
    monkeypatch.setattr(reference.policy.model, "sample_time", lambda *_: batch.time)
    monkeypatch.setattr(modeling_pi05, "_sample_training_rtc_prefix_mask", lambda *_: batch.clean)
    raw = dict(zip(KEYS, torch.tensor(samples.images).permute(1, 0, 4, 2, 3) / 255, strict=True))
    raw |= {"observation.state": torch.tensor(samples.states).float(), "task": samples.tasks}
    raw |= {"action": torch.tensor(samples.actions).float()}
    raw["action_is_pad"] = torch.tensor((samples.weights == 0) & ~samples.clean)
    expected, _ = reference.policy(reference.before(raw))
    expected.backward()

    assert (raw["action_is_pad"].any(), samples.clean.any()) == (True, bool(rtc_delay))
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    wanted = {names.current_name(it): grad for it, grad in gradients_of(reference.policy).items()}
    found, size = gradients_of(objective.model), max(it.abs().max() for it in wanted.values())
    for name, gradient in found.items():
        other = torch.cat([wanted.pop(part) for part in names.parts_of(name)])
        if name == "embedding.weight":  # LeRobot takes token 0 for padding, and this one has a word
            gradient, other = gradient[1:], other[1:]
        assert (gradient - other).abs().max() < 1e-3 * other.abs().max() + 1e-7 * size, name
    assert not any(it.any() for it in wanted.values())


def test_the_small_model_learns(here):
    said = evorl("train --dataset day --output learned --steps 60 --batch-size 8")
    losses = [float(line.split()[-1]) for line in said.splitlines() if line.startswith("Step")]
    assert losses[-1] < 0.6 * losses[0]


def test_the_learning_rate_warms_up_and_falls_to_its_floor():
    schedule = Schedule(
        steps=1000, batch_size=1, learning_rate=2, warm_up_share=0.01, final_share=0.1
    )
    rates = [learning_rate(schedule, step) for step in (0, 9, 500, 999)]
    assert rates == pytest.approx([0.2, 2, 1.1, 0.2], abs=1e-3)


@pytest.mark.parametrize(
    ("tune", "changed", "kept"),
    [
        ("all", ["vision.patches", "embedding", "prefix.0.qkv", "expert.0.down"], []),
        ("lora", ["prefix.0.qkv", "expert.0.down", "action_out"], ["vision.patches", "embedding"]),
        ("expert", ["expert.0.down", "time_in", "action_out"], ["prefix.0.qkv", "projector"]),
    ],
)
def test_each_tuning_changes_its_own_weights_and_gives_a_plain_checkpoint(
    here, tune, changed, kept
):
    evorl(f"train --dataset day --from first --output next --steps 3 --tune {tune} --rtc-delay 5")
    old, new = (load_checkpoint(here / it) for it in ("first", "next"))
    for name in changed + kept:
        before, after = (it.model.get_submodule(name).weight for it in (old, new))
        assert before.equal(after) == (name in kept), name
    assert (new.card.parent, new.card.trained_delay_steps) == (Stored.at(here / "first").id(), 5)
    assert load_policy(CheckpointSource(location="next")).infer(query(20, 4)).joining == "trained"


def test_merged_adapters_compute_what_the_adapters_did(made):
    course = course_of(tuning(made, "sft", tune="lora", batch_size=2))
    batch, model, plain = course.load(0, ALL), course.objective.model, Pi05(PRESETS["small"])
    before = course.objective(batch).item()
    for name, weight in model.named_parameters():
        if "widen" in name:
            torch.nn.init.normal_(weight, std=0.1)
    after = course.objective(batch).item()
    plain.load_state_dict(adapters.merged(model.state_dict()))
    assert Objective(plain, 14)(batch).item() == pytest.approx(after, rel=1e-5) != before


@pytest.mark.parametrize(("has_bf16", "tolerance"), [(False, 1e-6), (True, 0.05)])
def test_recomputing_and_half_precision_products_keep_the_gradients(made, has_bf16, tolerance):
    found = []
    for is_lean in (False, True):
        course = course_of(tuning(made, "sft", batch_size=2))
        set_up(
            course.objective.model,
            Footprint(2, is_lean),
            has_bf16=is_lean and has_bf16,
            compiles=False,
        )
        course.objective(course.load(0, ALL)).backward()
        found.append(torch.cat([it.flatten() for it in gradients_of(course.objective).values()]))
    error = (found[1] - found[0]).norm() / found[0].norm()
    assert (found[1].dtype, error < tolerance, error > 1e-6) == (torch.float32, True, has_bf16)


def test_full_size_is_planned_to_fit_its_cards():
    def plan(tune, gib, shards=1):
        return plan_footprint(PRESETS["full"], tune, 3, Device(gib * 2**30, True, shards), 64)

    assert not plan("all", 79).recomputes
    assert (
        min(plan(*it).micro_batch for it in (("lora", 23.6), ("expert", 23.6), ("all", 23.6, 8)))
        >= 1
    )
    with pytest.raises(
        EvorlError, match=r"needs 59 GB, and the device has 25 GB free. Use --tune lora"
    ):
        plan("all", 23.6)


def act(*_):
    sizes = {
        "dim_model": 16,
        "dim_feedforward": 16,
        "n_encoder_layers": 1,
        "n_vae_encoder_layers": 1,
    }
    return ACTConfig(**theirs.features() | sizes | test_lerobot_others.NO_IMAGENET)


def test_pi05_starts_from_a_base_model_with_the_datas_cameras_and_statistics(
    shrunk, tokenizer, here
):
    theirs.save(here / "base", test_lerobot_pi05.config(tokenizer), has_statistics=False)
    evorl("train --dataset day --from base --output next --steps 1 --batch-size 2 --tune lora")
    first, card = (load_checkpoint(here / it).card for it in ("first", "next"))
    assert (card.interface, card.normalisation, card.image_fit) == (
        RIG,
        first.normalisation,
        "bilinear",
    )
    assert card.training["augment"]


@pytest.mark.parametrize(
    ("make", "is_base"),
    [(test_lerobot_others.smolvla, True), (test_lerobot_others.pi0, False), (act, False)],
)
def test_lerobots_other_policies_train_on_the_mixture_and_lerobot_loads_them(
    shrunk, here, monkeypatch, make, is_base
):
    config = make(theirs.save_tokenizer(here / "words"), monkeypatch)
    if is_base:
        vars(config).update(theirs.features(test_lerobot_pi05.BASE_KEYS[:2]))
    theirs.save(here / "theirs", config, has_statistics=not is_base, initialise=lambda it: it)
    mixture = "--dataset day --method evorl --scores scores --steps 2 --batch-size 3"
    evorl(f"train --from theirs --output next {mixture} --micro-batch 2 --learning-rate 1e-3")
    old, new = (
        LeRobotFolder(here / it, CheckpointSource(location=it, rig=RIG))
        for it in ("theirs", "next")
    )
    assert new.notes.training["sources"]["corrections"] == {"share": 0.5, "frames": 9}
    if is_base:
        assert (new.ranges()[0].low[2], new.ranges()[0].high[2]) == (-61, -59)
    else:
        assert new.ranges() == old.ranges()
    policy, asked = load_policy(CheckpointSource(location="next")), query()
    asked = asked._replace(images=[[np.full((48, 64, 3), 90 * i, np.uint8) for i in range(3)]])
    fitted = list(map(lambda it, image: it.of(image), policy.views.values(), asked.images[0]))
    actions = policy.infer(asked._replace(images=[fitted])).actions
    assert np.abs(actions - Reference(here / "next").actions(asked)).max() < 1e-2
    before, after = (load_file(here / it / "model.safetensors") for it in ("theirs", "next"))
    assert any(not before[name].float().equal(after[name]) for name in before.keys() & after.keys())
