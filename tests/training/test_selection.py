"""Rewards, targets, advantages and selection: worked examples, and slow, obvious versions."""

from fractions import Fraction
from math import ceil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from evorl.episodes.spans import common, mask_of, spans_where
from evorl.training.value.judging import held_out, judge
from evorl.training.value.model import two_hot
from evorl.training.value.rewards import Costs, advantages, returns
from evorl.training.value.selection import Ranking, Rule
from tests.training.made_up import card_of

COSTS = Costs(takeover=5)
scripts = st.sampled_from(["H.", "P.", "PH."]).flatmap(
    lambda it: st.text(it, min_size=1, max_size=14)
)


def rule(**changes):
    usual = {"method": "evorl", "costs": COSTS, "scale": 20, "lookahead": 2, "top": 0.25, "keep": 2}
    return Rule(**usual | changes)


def slow_rewards(script, last=0):
    rewards, driver = [-1] * (len(script) - 1) + [last], None
    for frame, source in enumerate(script):
        if (
            source == "H"
            and driver is not None
            and script[driver] == "P"
            and frame < len(script) - 1
        ):
            rewards[driver] -= 5
        driver = driver if source == "." else frame
    return rewards


def slow_advantages(rewards, values, lookahead):
    end, values = len(rewards) - 1, [*values[:-1], rewards[-1]]
    ahead = [min(frame + lookahead, end) for frame in range(end + 1)]
    return [sum(rewards[now:then]) + values[then] - values[now] for now, then in enumerate(ahead)]


def test_the_worked_rewards():
    rewards = COSTS.rewards(card_of("PPHHP.H.HPPH"))
    assert rewards.tolist() == [-1, -6, -1, -1, -6, -1, -1, -1, -1, -1, -1, 0]
    assert returns(rewards).tolist() == [-21, -20, -14, -13, -12, -6, -5, -4, -3, -2, -1, 0]


def test_the_worked_selection():
    shown = [-0.60, -0.58, -0.56, -0.23, -0.20, -0.19, -0.10, -0.05]
    alone = [-0.90, -0.88, -0.61, -0.56, -0.57, -0.30, -0.17, -0.02]
    episodes = [(0, card_of(a * 8), np.float32(b)) for a, b in (("H", shown), ("P", alone))]
    first, second = Ranking(episodes, rule())
    assert first.advantage[:-1] == pytest.approx(
        [-0.06, 0.25, 0.26, -0.06, 0, 0.09, 0.05], abs=1e-6
    )
    assert second.advantage[:-1] == pytest.approx(
        [0.19, 0.22, -0.06, 0.16, 0.3, 0.2, 0.12], abs=1e-6
    )
    assert [np.flatnonzero(it.selected_start).tolist() for it in (first, second)] == [
        [1, 2],
        [1, 4],
    ]
    assert [spans_where(it.selected) for it in (first, second)] == [[(1, 4)], [(1, 3), (4, 6)]]


@given(
    st.text("PH.", min_size=1, max_size=14),
    st.data(),
    st.sampled_from(["success", "failure", None]),
)
def test_rewards_are_those_of_the_kept_frames(script, data, outcome):
    first = data.draw(st.integers(0, len(script) - 1))
    end = data.draw(st.integers(first + 1, len(script)))
    card = card_of(script, trim=(first, end), outcome=outcome)
    rewards = Costs(takeover=5, failure=70).rewards(card)
    assert rewards.tolist() == slow_rewards(script[first:end], 0 if outcome == "success" else -70)
    assert COSTS.covers(card) == (outcome == "success")


@given(st.floats(-1.5, 0))
def test_two_hot_shares_a_target_between_its_neighbours(target):
    expected, place = np.zeros(202), (max(target, -1) + 1) * 200
    expected[int(place)], expected[int(place) + 1] = 1 - place % 1, place % 1
    weights = two_hot(torch.tensor(target, dtype=torch.float64)).numpy()
    assert weights == pytest.approx(expected[:201], abs=1e-9)
    assert weights @ np.linspace(-1, 0, 201) == pytest.approx(max(target, -1))


@given(st.lists(st.tuples(st.floats(-1, 0), st.floats(-1, 0)), min_size=1), st.integers(1, 50))
def test_advantages(frames, lookahead):
    rewards, values = np.array(frames).T
    expected = slow_advantages(list(rewards), list(values), lookahead)
    assert advantages(rewards, values, lookahead) == pytest.approx(expected, abs=1e-9)


@given(
    st.lists(scripts, min_size=1, max_size=6),
    st.randoms(use_true_random=False),
    st.sampled_from(["evorl", "rl", "recap"]),
    st.sampled_from(["0.1", "0.3", "1"]),
    st.integers(1, 5),
    st.integers(1, 20),
)
def test_selection(episodes, random, method, top, lookahead, keep):
    """Values are in sixteenths, so that many tie exactly."""
    values = [[-random.randrange(17) / 16 for _ in script] for script in episodes]
    cards = [card_of(script, idle_frames=random.randrange(3)) for script in episodes]
    kinds = {"evorl": ("demonstration", "autonomous"), "rl": ("demonstration",)}.get(method)
    usable, ranked = set(), []
    for number, (script, card) in enumerate(zip(episodes, cards, strict=True)):
        gains = slow_advantages([it / 16 for it in slow_rewards(script)], values[number], lookahead)
        for frame in range(card.idle_frames, len(script)):
            if script[frame] != "." and (not kinds or card.kind in kinds):
                usable.add((number, frame))
                ranked += [(-gains[frame], number, frame)] * (frame < len(script) - 1)
    best = sorted(ranked)[: ceil(Fraction(top) * len(ranked))]
    starts = {(number, frame) for loss, number, frame in best if loss < 0 or method == "recap"}
    kept = {(number, frame + step) for number, frame in starts for step in range(keep)} & usable
    if method == "recap":
        kept = starts | {
            (number, frame) for number, frame in usable if episodes[number][frame] == "H"
        }

    chosen = rule(method=method, scale=16, top=float(top), lookahead=lookahead, keep=keep)
    scores = list(
        Ranking([(0, *it) for it in zip(cards, map(np.float32, values), strict=True)], chosen)
    )
    for column, expected in (("selected_start", starts), ("selected", kept)):
        masks = enumerate(getattr(it, column) for it in scores)
        assert {(number, at) for number, mask in masks for at in np.flatnonzero(mask)} == expected


def test_seven_hundredths_of_a_hundred_are_seven():
    (scores,) = Ranking(
        [(0, card_of("H" * 101), np.full(101, -1, np.float32))],
        rule(top=0.07, lookahead=50, scale=999),
    )
    assert scores.selected_start.sum() == 7


@given(*[st.lists(st.booleans(), min_size=20, max_size=20).map(np.array)] * 2)
def test_common_spans(first, second):
    assert (mask_of(common(spans_where(first), spans_where(second)), 20) == first & second).all()


def test_the_baselines_learn_from_training_episodes_alone():
    training = [([0, 1, 2], np.array([-0.6, -0.3, 0])), ([0, 1], np.array([-0.2, -0.1]))]
    unseen = [([0, 1, 5], np.array([-1.5, -0.5, 0]), np.array([-1, -0.5, -0.3]))]
    report = judge(training, unseen)
    assert (report.episodes, report.frames, report.clipped_frames) == (1, 3, 1)
    misses = [[0, 0, 0.3], [0.76, 0.26, 0.24], [0.6, 0.3, 0]]
    errors = [report.error, report.constant_error, report.elapsed_time_error]
    assert errors == pytest.approx(np.sqrt(np.square(misses).mean(axis=1)))


def test_much_the_same_episodes_stay_held_out_as_more_come():
    cards = [card_of("H", take_id=str(number)) for number in range(400)]
    early, late = held_out(cards[:300], 0.1), held_out(cards, 0.1)
    assert (len(early), len(late), len(held_out(cards[:1], 0.1))) == (30, 40, 0)
    assert len(early & late) >= 20  # where chance gives 3
