"""The paper's counts, and statistics against slow, obvious versions."""

from itertools import combinations

import numpy as np
import pytest

from evorl.episodes.stages import stage_labels
from evorl.evaluation.metrics import Ratio, Tally, ratios, tally, wilson_interval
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


def test_wilsons_interval_is_the_published_one():
    assert wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)  # Newcombe, 1998


def test_intervals_take_whole_trials_and_never_claim_certainty():
    lumpy = Ratio([(5, 5), (0, 5)] * 10, "attempts").estimate()
    assert (lumpy.low, lumpy.high) == pytest.approx((0.3, 0.7), abs=0.051)  # as for 20, not 100
    asr, _, tasks = (it.estimate() for it in ratios([Tally([1], [1], 0.1)] * 10).values())
    assert (asr.low, tasks.low) == pytest.approx((0.722, 6.92), abs=0.01)
    assert ratios([Tally([0], [1], 0.1)] * 10)["tasks_per_hour"].estimate().high == pytest.approx(
        3.69, abs=0.01
    )


def test_the_p_value_is_that_of_trying_every_split():
    pairs = np.array([(5, 6), (4, 5), (5, 7), (2, 4), (3, 6), (1, 4), (0, 3), (2, 6), (4, 6)])

    def gap(chosen):
        ours = pairs[list(chosen)].sum(axis=0)
        return abs(np.divide(*ours) - np.divide(*(pairs.sum(axis=0) - ours)))

    exact = np.mean([gap(it) >= gap(range(4)) - 1e-12 for it in combinations(range(9), 4)])
    assert Ratio(pairs[:4]).p_value(Ratio(pairs[4:])) == pytest.approx(exact, abs=0.007)


def test_nine_of_ten_against_six_establishes_nothing():
    nine, six, two = (Ratio([(1, 1)] * it + [(0, 1)] * (10 - it)) for it in (9, 6, 2))
    assert (nine.p_value(six), nine.p_value(two)) == pytest.approx(
        (0.303, 0.0055), abs=0.012
    )  # Fisher's
