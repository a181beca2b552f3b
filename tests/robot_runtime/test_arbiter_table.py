"""Every event in every situation, and the flow of episodes."""

import pytest

from evorl.spec.control import ControlSource, Event, Mode, Outcome
from tests.robot_runtime.bench import Bench

# The mode on the tick of the event. `+` is recording, and `!` is refused.
TABLE = """
          takeover   pause    resume     start       success  failure  discard  quit
launched  !paused    paused   human      handback+   !paused  !paused  !paused  paused
reset     !human     paused   human      handback+   !human   !human   !human   paused
handback  human+     paused+  handback+  !handback+  human    human    human    paused
policy    human+     paused+  policy+    !policy+    human    human    human    paused
human     !human+    paused+  human+     !human+     human    human    human    paused
aligning  !aligning+ paused+  aligning+  !aligning+  aligning aligning aligning paused
stopped   human+     paused+  !stopped+  !stopped+   human    human    human    paused
paused    !paused+   paused+  handback+  !paused+    paused   paused   paused   paused
"""
EVENTS, *ROWS = (line.split() for line in TABLE.strip().splitlines())
CELLS = [(row[0], *cell) for row in ROWS for cell in zip(EVENTS, row[1:], strict=True)]


@pytest.mark.parametrize(("situation", "event", "expected"), CELLS)
def test_transition(situation, event, expected):
    bench = Bench().reach(situation)
    refused = bool(bench.arbiter.refusal(Event(event)))
    tick = bench.step(Event(event))
    assert f"{'!' * refused}{tick.mode}{'+' * bool(tick.take)}" == expected


@pytest.mark.parametrize("situation", [row[0] for row in ROWS])
def test_pause_holds_all_four_arms_whatever_the_pedal_and_the_leaders_do(situation):
    bench = Bench().reach(situation)
    paused = bench.step(Event.PAUSE, Event.RESUME)
    bench.pedal_down = not bench.pedal_down
    bench.leader[2] += 10
    assert paused.leader_action is not None
    for tick in bench.run(60):
        assert (tick.action, tick.leader_action) == (paused.action, paused.leader_action)
        assert tick.source is ControlSource.HOLD


@pytest.mark.parametrize(
    ("event", "outcome", "discarded"),
    [
        (Event.SUCCESS, Outcome.SUCCESS, False),
        (Event.FAILURE, Outcome.FAILURE, False),
        (Event.DISCARD, None, True),
        (Event.QUIT, Outcome.ABORTED, False),
    ],
)
def test_an_ending_carries_its_outcome_and_length(event, outcome, discarded):
    bench = Bench().reach("policy")
    ending = bench.step(event).last_ending
    assert (ending.outcome, ending.discarded) == (outcome, discarded)
    assert [tick.take.frame for tick in bench.ticks if tick.take] == list(range(ending.frames))


def test_the_time_limit_ends_a_take():
    bench = Bench(control={"episode_limit_s": 2}).reach("policy")
    ending = bench.until(lambda tick: not tick.take)[-1].last_ending
    assert (ending.outcome, ending.frames) == (Outcome.TIMEOUT, 60)


def test_the_reset_phase_teleoperates_without_recording_or_asking_the_policy():
    bench = Bench().reach("policy")
    bench.step(Event.SUCCESS)
    requests, before = len(bench.requests), bench.action
    bench.leader[1] += 3
    assert not any(tick.take for tick in bench.run(60))
    assert bench.action[1] == pytest.approx(before[1] + 3)
    assert len(bench.requests) == requests


def test_only_kept_takes_count_towards_the_number_wanted():
    bench = Bench(has_policy=False, takes_wanted=2).reach("reset")
    finished = []
    for event in (Event.DISCARD, Event.FAILURE, Event.SUCCESS):
        bench.step(Event.START)
        bench.step(event)
        bench.step()
        finished.append(bench.arbiter.finished)
    assert finished == [False, False, True]
    assert bench.step(Event.START).mode is Mode.PAUSED


def test_a_take_keeps_the_checkpoint_of_its_first_chunk_and_the_next_asks_afresh():
    bench = Bench().reach("policy")
    assert [request.checkpoint for request in bench.requests] == [None, "first"]
    bench.step(Event.SUCCESS)
    bench.checkpoint = "second"
    bench.step(Event.START)
    bench.until(lambda tick: tick.source is ControlSource.POLICY)
    assert (bench.requests[-1].checkpoint, bench.tick.take.checkpoint) == (None, "second")
    bench.checkpoint = "third"
    assert "checkpoint changed" in bench.until(lambda tick: tick.fault)[-1].fault
    assert bench.tick.take.checkpoint == "second"
