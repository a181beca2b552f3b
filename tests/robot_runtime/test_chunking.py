"""Splicing chunks."""

import numpy as np
import pytest

from evorl.spec.control import ControlSource
from tests.robot_runtime.bench import HOME, Bench


def played(bench):
    return [tick.policy_target[0] for tick in bench.ticks if tick.policy_target]


@pytest.mark.parametrize("delays", [[1], [6], [2, 11, 3, 8, 1], [20]])
def test_chunks_join_with_no_pause_skip_or_repeat_whatever_the_delay(delays):
    bench = Bench().reach("handback")
    bench.delay_ticks = delays[0]
    bench.until(lambda tick: tick.source is ControlSource.POLICY)
    for _ in range(140):
        bench.delay_ticks = delays[len(bench.requests) % len(delays)]
        assert bench.step().source is ControlSource.POLICY
    assert played(bench) == list(range(141))


def test_a_starved_queue_holds_and_the_late_chunk_skips_only_what_was_played():
    bench = Bench().reach("policy")
    bench.delay_ticks = 55
    sources = [tick.source for tick in bench.run(70)]
    assert ControlSource.HOLD in sources
    assert sources[-1] is ControlSource.POLICY
    assert set(np.diff(played(bench))) == {1}


def test_a_request_carries_the_unplayed_absolute_targets_and_the_worst_recent_delay():
    bench = Bench().reach("handback")
    bench.delay_ticks = 4
    bench.until(lambda _: len(bench.requests) == 2)
    first, second = bench.requests
    assert (first.prefix, first.delay_steps, first.state) == ([], 0, HOME.tolist())
    assert [step[0] for step in second.prefix] == list(range(10, 50))
    assert (second.delay_steps, second.prefix[0]) == (4, bench.tick.policy_target)
