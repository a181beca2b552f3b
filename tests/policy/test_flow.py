from dataclasses import replace

import numpy as np
import pytest
import torch

from evorl.policy.checkpoint import load_checkpoint
from evorl.policy.flow import flow_times, guided, sample
from evorl.policy.inference import Pi05Policy, Query
from evorl.policy.rtc import Guide, Rtc, overlap_weights
from evorl.spec.errors import PolicyError
from tests.rigs import TASK


def test_the_mask_is_the_papers():
    expected = [1, 1, 0.4876, 0.1888, 0.0413, 0, 0, 0]
    assert overlap_weights(8, 2, 5).tolist() == pytest.approx(expected, abs=1e-4)


def test_flow_times_follow_beta_one_and_a_half():
    times = flow_times(torch.rand(100_000, generator=torch.Generator().manual_seed(0)))
    beta = 0.001 + 0.999 * np.random.default_rng(0).beta(1.5, 1, 100_000)
    levels = np.linspace(0.05, 0.95, 10)
    assert np.quantile(times, levels) == pytest.approx(np.quantile(beta, levels), abs=0.01)


@pytest.mark.parametrize(("time", "gain"), [(1, 5), (0.9, 5), (0.5, 2), (0.3, 0.58 / 0.21)])
@pytest.mark.parametrize("exact", [True, False])
def test_guidance_equals_the_formula_with_a_finite_difference_jacobian(time, gain, exact):
    torch.manual_seed(0)
    mixing = torch.randn(6, 6, dtype=torch.float64)
    noisy, wanted, weights = torch.rand(3, 6, dtype=torch.float64)

    def velocity(x):
        return torch.tanh(mixing @ x)

    steps = 1e-6 * torch.eye(6, dtype=torch.float64)
    transposed = torch.stack([(velocity(noisy + h) - velocity(noisy - h)) / 2e-6 for h in steps])
    error = weights * (wanted - (noisy - time * velocity(noisy)))
    expected = velocity(noisy) - gain * (error - exact * time * transposed @ error)
    torch.testing.assert_close(
        guided(velocity, noisy, time, Guide(wanted, weights, "exact" if exact else "identity")),
        expected,
    )


@pytest.fixture(scope="module")
def seam(shipped, demonstrations):
    """The jump from a chunk to the next, ten steps on, under an RTC mode."""
    states = demonstrations.columns(0)["observation.state"].astype(float)
    videos = [
        list(demonstrations.images(0, camera)) for camera in demonstrations.card.interface.cameras
    ]

    def jump(mode):
        policy = Pi05Policy(load_checkpoint(shipped), mode)
        first, later = ([[video[i] for video in videos]] for i in (5, 15))
        old = policy.infer(Query(first, states[[5]], TASK, np.zeros(0), 0, seed=0)).actions
        # The arm is not where the old chunk was planned from, nor quite where it meant to be.
        new = policy.infer(Query(later, states[[15]] + 0.5, TASK, old[10:], 4, seed=1)).actions
        return np.abs(new[4] - old[14]).mean()

    return jump


@pytest.mark.parametrize("mode", ["exact", "identity"])
def test_rtc_joins_a_relative_action_chunk_to_the_last(seam, mode):
    assert seam(mode) < seam("none") * 0.8


def test_steps_and_joints_beyond_the_prefix_do_not_guide():
    guide = Rtc.named("exact", 0).guide(torch.zeros(1, 50, 16), 7, 14, delay_steps=30)
    assert guide.weights[0, :7, :14].min() > 0.999
    assert guide.weights.count_nonzero() == 7 * 14


@pytest.mark.parametrize(("played_steps", "guided_steps"), [(10, 13), (25, 25), (45, 5)])
def test_the_old_chunk_pulls_only_until_the_next_will_take_over(played_steps, guided_steps):
    guide = Rtc.named("identity", 0).guide(torch.zeros(1, 50, 16), 50 - played_steps, 14, 3)
    assert guide.weights[0, :, 0].nonzero().flatten().tolist() == list(range(guided_steps))


def test_the_default_is_trained_where_the_checkpoint_takes_the_delay_and_else_identity():
    def mode(name, trained_delay_steps, delay_steps):
        rtc = Rtc.named(name, trained_delay_steps)
        return rtc.guide(torch.zeros(1, 50, 16), 40, 14, delay_steps).mode

    assert [mode("auto", 5, delay) for delay in (1, 5, 6)] == ["trained", "trained", "identity"]
    assert mode("auto", 0, 0) == "identity"
    with pytest.raises(PolicyError, match=r"delay is 6 steps.*at most 5"):
        mode("trained", 5, 6)
    with pytest.raises(PolicyError, match="not trained with RTC"):
        mode("trained", 0, 0)


def test_exact_guidance_through_the_model_equals_finite_differences(shipped):
    """One Euler step, from the time 1, gives noise − v + 5 (e − Jᵀe)."""
    torch.manual_seed(0)
    checkpoint = load_checkpoint(shipped)
    model, images = checkpoint.model, np.full((1, 3, 64, 64, 3), 99, np.uint8)
    model.config = replace(model.config, flow_steps=1)
    observation = checkpoint.transforms.observation(images, [TASK], np.full((1, 14), 20.0))
    noise, wanted, *directions = torch.randn(6, 1, 50, 16)
    guide = Rtc(("exact",), max_overlap_steps=30).guide(wanted, 30, 14, 4)
    denoised = sample(model, observation, noise)
    error = guide.weights * (wanted - denoised)
    pull = (sample(model, observation, noise, guide) - denoised) / 5
    for step in directions:
        ahead, behind = (sample(model, observation, noise + it * step) for it in (0.01, -0.01))
        expected = (error * (ahead - behind) / 0.02).sum().item()
        assert (pull * step).sum().item() == pytest.approx(expected, abs=0.005)
        assert abs((error * step).sum() - expected) > 0.5  # which is what identity gives
