"""The paper's counts, and statistics against slow, obvious versions."""

from itertools import combinations

import numpy as np
import pytest

from evorl.episodes.stages import stage_labels
from evorl.evaluation.metrics import Ratio, Tally, ratios, tally
from evorl.evaluation.tasks import load_task
from evorl.spec.errors import DatasetError
from evorl.spec.tick import Mark
from evorl.spec.trials import Terms
from tests.training.made_up import card_of

TASK = load_task("piperx-insertion")


def trial(marks, frames=9000, human_from=None, **labels):
    """`marks` has an s or an f for each hundredth frame."""
    script = ("P" * (human_from or frames)).ljust(frames, "H")
    made = [Mark(frames=100 * at, succeeded=it == "s") for at, it in enumerate(marks, 1)]
    usual = {"outcome": "success" if marks.count("s") == 5 else "timeout", "take_id": marks}
    terms = Terms(task=TASK, checkpoints=["a"])
    return tally(
        card_of(script, trial=terms, **usual | stage_labels(TASK, made, human_from) | labels), 30
    )


def values(trials):
    return [
        round(it.value * scale, 2)
        for it, scale in zip(ratios(trials).values(), (100, 1, 1), strict=True)
    ]


def test_table_one():
    assert values([trial("sff")] * 7 + [trial("sf")] * 3) == [27.03, 12.00, 0]
    assert values([trial("ss")] * 1 + [trial("ssf")] * 6 + [trial("s")] * 3) == [51.52, 20.40, 0]


def test_trials_that_finish_early_raise_the_throughput():
    assert values([trial("sssss")] * 2) == [100, 60, 12]
    assert values([trial("sssss"), trial("sssss", frames=3000)]) == [100, 90, 18]


def test_an_open_attempt_fails_and_stages_not_reached_have_none():
    assert trial("fsffsf")[:2] == ([1, 1, 0, 0, 0], [2, 3, 2, 0, 0])


def test_nothing_after_a_takeover_is_a_success_whatever_the_labels_say():
    assert trial("sssss", human_from=250)[:2] == ([1, 1, 0, 0, 0], [1, 1, 1, 0, 0])
    assert trial("sssss", human_from=250, stages_done=5, stage_attempts=[1] * 5).successes[-1] == 0
    assert trial("sssss", outcome="failure").successes == [1, 1, 1, 1, 0]


@pytest.mark.parametrize(
    "labels", [{"stage_attempts": [1]}, {"stages_done": 4}, {"outcome": "success"}]
)
def test_labels_that_disagree_are_refused(labels):
    with pytest.raises(DatasetError, match="episode 0"):
        trial("sf", **labels)


@pytest.mark.parametrize(
    ("wins", "trials", "published"), [(10, 10, (0.692, 1)), (15, 148, (0.058, 0.162))]
)
def test_plain_successes_and_failures_get_the_exact_interval(wins, trials, published):
    """Clopper and Pearson's. Whole trials count, however many attempts each has."""
    found = Ratio([(5, 5)] * wins + [(0, 5)] * (trials - wins), (5, 5)).estimate()
    assert (found.low, found.high) == pytest.approx(published, abs=0.01)


def test_intervals_hold_the_truth_when_a_few_trials_are_far_better():
    random, truth, held = np.random.default_rng(0), (0.85 + 4 * 0.15) * 12, []
    for _ in range(150):
        done = random.choice([1, 4], 10, p=[0.85, 0.15])
        trials = [Tally([1] * it + [0] * (5 - it), [1] * 5, 1 / 12) for it in done]
        found = ratios(trials)["stages_per_hour"].estimate()
        held.append(found.low <= truth <= found.high)
    assert np.mean(held) >= 0.95


def test_help_that_ends_a_trial_early_raises_no_throughput():
    assert values([trial("sssss", frames=600, human_from=150)]) == values([trial("s")])


def test_the_p_value_is_that_of_trying_every_split():
    pairs = np.array([(5, 6), (4, 5), (5, 7), (2, 4), (3, 6), (1, 4), (0, 3), (2, 6), (4, 6)])

    def gap(chosen):
        ours = pairs[list(chosen)].sum(axis=0)
        return abs(np.divide(*ours) - np.divide(*(pairs.sum(axis=0) - ours)))

    exact = np.mean([gap(it) >= gap(range(4)) - 1e-12 for it in combinations(range(9), 4)])
    assert Ratio(pairs[:4], (5, 5)).p_value(Ratio(pairs[4:], (5, 5))) == pytest.approx(
        exact, abs=0.007
    )


def test_nine_of_ten_against_six_establishes_nothing():
    nine, six, two = (Ratio([(1, 1)] * it + [(0, 1)] * (10 - it), (1, 1)) for it in (9, 6, 2))
    assert (nine.p_value(six), nine.p_value(two)) == pytest.approx(
        (0.303, 0.0055), abs=0.012
    )  # Fisher's
