"""A checkpoint that is asked and recorded, and moves nothing."""

from math import nan

import pytest

from evorl.robot_runtime.collection import Collection
from evorl.robot_runtime.lockstep import collect_in_lockstep
from evorl.spec.control import Event
from tests.rigs import TASK, sim_rig
from tests.robot_runtime.bench import Bench, sweep


def day(policy, **options):
    bench = Bench(has_policy=False, **options)
    bench.policy = policy
    bench.step()
    bench.step(Event.START)
    for tick in range(90):
        bench.leader[1] += 0.2
        bench.pedal_down = 30 < tick < 50
        bench.step()
    return bench


@pytest.mark.parametrize("policy", [sweep, None, lambda _: [[nan] * 14] * 50, lambda _: [[0.0]]])
def test_whatever_the_policy_does_the_arms_move_as_in_a_demonstration(policy):
    shadowed, plain = day(policy, has_shadow=True), day(None)
    assert [(it.action, it.leader_action, it.source, it.fault) for it in shadowed.ticks] == [
        (it.action, it.leader_action, it.source, it.fault) for it in plain.ticks
    ]
    assert len(shadowed.requests) > 1
    assert any(tick.policy_target for tick in shadowed.ticks) == (policy is sweep)


def test_each_target_is_the_chunks_step_for_that_tick_and_no_chunk_joins_on():
    bench = day(sweep, has_shadow=True)
    steps = [tick.policy_target[0] for tick in bench.ticks if tick.policy_target]
    assert steps[:12] == [2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 2, 3]
    assert not any(request.prefix for request in bench.requests)


def test_the_episode_is_a_demonstration_that_names_its_shadow(
    tmp_path, serve, shipped, monkeypatch
):
    monkeypatch.setattr("evorl.robot_runtime.lockstep.StopFlag", lambda: bool)
    collection = Collection(
        sim_rig(), tmp_path, TASK, serve(shipped), shadow=True, episodes=1, lockstep=True
    )
    collect_in_lockstep(collection.run)
    summary, card = collection.finish(), collection.dataset.episode(0)
    columns = collection.dataset.columns(0)
    assert (card.kind, card.outcome, card.has_policy, card.shadow) == (
        "demonstration",
        "success",
        False,
        True,
    )
    assert set(columns["control_source"]) == {"human"}
    assert not columns["intervention"].any()
    assert columns["policy_target_valid"].mean() > 0.9
    assert f"in shadow, {card.checkpoint}: " in summary
