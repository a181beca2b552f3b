import numpy as np
import pytest
import torch

from evorl.policy.flow import Guide, draw_flow_times, guided, overlap_weights
from evorl.policy.inference import Policy
from evorl.spec.images import fit_square
from tests.rigs import TASK


def test_the_mask_is_the_papers():
    expected = [1, 1, 0.4876, 0.1888, 0.0413, 0, 0, 0]
    assert overlap_weights(8, 2, 5).tolist() == pytest.approx(expected, abs=1e-4)


def test_flow_times_follow_beta_one_and_a_half():
    times = draw_flow_times(100_000, torch.Generator().manual_seed(0))
    beta = 0.001 + 0.999 * np.random.default_rng(0).beta(1.5, 1, 100_000)
    levels = np.linspace(0.05, 0.95, 10)
    assert np.quantile(times, levels) == pytest.approx(np.quantile(beta, levels), abs=0.01)


@pytest.mark.parametrize(("time", "gain"), [(1, 5), (0.9, 5), (0.5, 2), (0.3, 0.58 / 0.21)])
@pytest.mark.parametrize("exact", [True, False])
def test_guidance_equals_the_formula_with_a_finite_difference_jacobian(time, gain, exact):
    torch.manual_seed(0)
    mixing = torch.randn(6, 6, dtype=torch.float64)
    noisy, wanted, weights = torch.rand(3, 6, dtype=torch.float64)

    def velocity(x, _time=None):
        return torch.tanh(mixing @ x)

    steps = 1e-6 * torch.eye(6, dtype=torch.float64)
    transposed = torch.stack([(velocity(noisy + h) - velocity(noisy - h)) / 2e-6 for h in steps])
    error = weights * (wanted - (noisy - time * velocity(noisy)))
    expected = velocity(noisy) - gain * (error - exact * time * transposed @ error)
    torch.testing.assert_close(
        guided(velocity, noisy, time, Guide(wanted, weights, exact)), expected
    )


@pytest.fixture(scope="module")
def seam(shipped, demonstrations):
    """The jump from a chunk to the next, ten steps on, under an RTC mode."""
    states = demonstrations.columns(0)["observation.state"].astype(float)
    videos = [
        list(demonstrations.images(0, camera)) for camera in demonstrations.card.interface.cameras
    ]

    def jump(mode):
        policy = Policy(shipped, mode)
        size_px = policy.card.model.vision.image_px
        first, later = (
            np.stack([fit_square(video[i], size_px) for video in videos]) for i in (5, 15)
        )
        old = policy.infer(first, TASK, states[5], np.zeros(0), 0, seed=0)
        # The arm is not where the old chunk was planned from, nor quite where it meant to be.
        new = policy.infer(later, TASK, states[15] + 0.5, old[10:], 4, seed=1)
        return np.abs(new[4] - old[14]).mean()

    return jump


@pytest.mark.parametrize("mode", ["exact", "identity"])
def test_rtc_joins_a_relative_action_chunk_to_the_last(seam, mode):
    assert seam(mode) < seam("none") * 0.8


def test_steps_and_joints_beyond_the_prefix_do_not_guide(shipped, monkeypatch):
    policy, guides = Policy(shipped), []
    monkeypatch.setattr(
        "evorl.policy.inference.sample", lambda _m, _o, noise, it: guides.append(it) or noise
    )
    size_px, state = policy.card.model.vision.image_px, np.full(14, 20.0)
    prefix = state + np.arange(7)[:, None]
    policy.infer(np.zeros((3, size_px, size_px, 3), np.uint8), TASK, state, prefix, 30, seed=0)
    (guide,) = guides
    assert guide.weights[0, :7, :14].min() > 0.999
    assert guide.weights.count_nonzero() == 7 * 14
