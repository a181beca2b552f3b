"""Taking over and handing back."""

from itertools import pairwise

import numpy as np
import pytest

from evorl.spec.control import ControlSource, Event, Mode
from tests.robot_runtime.bench import GRIPPER, HOME, Bench, moved


def drives(source):
    return lambda tick: tick.source is source


def test_leaders_track_the_policy_so_a_takeover_is_on_the_same_tick_and_moves_nothing():
    bench = Bench().reach("policy")
    before = bench.tick
    assert before.leader_action == before.action != HOME.tolist()
    bench.pedal_down = True
    tick = bench.step()
    assert (tick.source, tick.action, tick.leader_action) == (
        ControlSource.HUMAN,
        before.action,
        None,
    )
    assert tick.take.frame == before.take.frame + 1
    assert tick.epoch > before.epoch


@pytest.mark.parametrize("way_in", ["takeover", "start-up", "resume"])
def test_a_far_leader_is_brought_slowly_to_a_follower_that_holds(way_in):
    bench = Bench()
    if way_in != "start-up":
        bench.reach("policy" if way_in == "takeover" else "reset")
    if way_in == "resume":
        bench.step(Event.PAUSE)
    bench.leader[1] += 60
    bench.pedal_down = True
    held = bench.follower.tolist()
    if way_in != "takeover":
        bench.stuck.add("leader")
        assert bench.step().mode is Mode.PAUSED
        bench.stuck.clear()
        bench.step(Event.RESUME)
    *aligning, first = bench.until(drives(ControlSource.HUMAN))
    assert {tick.source for tick in aligning} == {ControlSource.HOLD}
    assert all(tick.action == held for tick in [*aligning, first])
    assert len(aligning) > 50
    assert np.abs(
        np.diff([tick.leader_action for tick in aligning], axis=0)
    ).max() == pytest.approx(1)


def test_a_small_offset_fades_only_as_the_operator_moves():
    bench = Bench().reach("policy")
    held = bench.action
    bench.leader[1] += 10
    bench.pedal_down = True
    still = bench.leader.copy()
    for noise_deg in [0.05, -0.05] * 30:
        bench.leader = still + noise_deg
        bench.step()
        assert bench.action[1] == pytest.approx(held[1], abs=0.11)
    for _ in range(45):
        before = bench.action[1]
        bench.leader[1] -= 1
        assert 0.7 < before - bench.step().action[1] < 1.1
    assert bench.action[1] == pytest.approx(bench.leader[1])


@pytest.mark.parametrize(
    ("leader_openings", "follower_opening"),
    [
        ([60, 60, 60], 20),  # left alone
        ([60, 50, 30], 20),  # squeezed part of the way
        ([60, 63, 58], 20),  # jogged
        ([60, 40, 20, 45], 45),  # reached, then opened
        ([60, 10], 10),  # squeezed past it
        ([60, 70], 70),  # opened on purpose
    ],
)
def test_the_grip_is_kept_until_the_operator_reaches_or_moves_it(leader_openings, follower_opening):
    bench = Bench().reach("policy")
    bench.pedal_down = True
    for opening in leader_openings:
        bench.leader[GRIPPER] = opening
        bench.run(10)
    assert bench.action[GRIPPER] == follower_opening


def test_hand_back_holds_then_ramps_in_from_where_the_operator_left_the_arm():
    bench = Bench().reach("human")
    bench.leader[1] += 30
    bench.run(10)
    left_at = bench.action
    bench.policy = lambda request: [(left_at + 9).tolist()] * 50
    bench.pedal_down = False
    *held, _ = bench.until(drives(ControlSource.POLICY))
    assert sum(tick.mode is Mode.HANDBACK for tick in held) == 10
    assert all(tick.action == left_at.tolist() for tick in held)
    ramp = [tick.action[1] - left_at[1] for tick in [bench.tick, *bench.run(9)]]
    assert ramp == pytest.approx([1, 2, 3, 4, 5, 6, 7, 8, 9, 9])


@pytest.mark.parametrize("change", [[Event.TAKEOVER], [Event.PAUSE], [Event.SUCCESS, Event.START]])
def test_no_chunk_from_before_a_change_of_control_is_executed(change):
    bench = Bench().reach("policy")
    bench.policy, asked = None, len(bench.requests)
    bench.until(lambda _: len(bench.requests) > asked)
    stale = bench.answer(bench.requests[-1], lambda _: [moved(3, 50).tolist()] * 50)
    bench.step(*change)
    bench.run(25)
    bench.step(Event.TAKEOVER if change == [Event.TAKEOVER] else Event.RESUME)
    held = bench.tick.action
    for _ in range(30):
        assert bench.step(chunks=[stale]).action == held
    assert (bench.tick.mode, bench.tick.source) == (Mode.POLICY, ControlSource.HOLD)


@pytest.mark.parametrize("reported", [True, False])
def test_a_release_that_was_an_unplugging_never_lets_the_policy_drive(reported):
    bench = Bench().reach("human")
    bench.step(pedal=[False])
    bench.silent.add("pedal")
    if reported:
        bench.reports["pedal"] = "unplugged"
    assert {tick.source for tick in bench.run(60)} == {ControlSource.HOLD}
    assert bench.tick.fault.startswith("pedal: ")


def test_a_tap_between_two_ticks_still_stops_the_policy():
    bench = Bench().reach("policy")
    assert bench.step(pedal=[True, False]).source is ControlSource.HUMAN
    assert bench.step().mode is Mode.HANDBACK


def test_a_toggling_pedal():
    bench = Bench(pedal={"mode": "toggle"}).reach("policy")
    modes = [bench.step(pedal=[down]).mode for down in (True, True, False, True, False)]
    assert modes == [Mode.HUMAN] * 3 + [Mode.HANDBACK] * 2


def test_an_auto_repeating_key_is_one_takeover():
    bench = Bench().reach("policy")
    ticks = [bench.step(Event.TAKEOVER), *bench.run(15)]
    ticks += [bench.step(Event.TAKEOVER) for _ in range(60)] + bench.run(25)
    assert {tick.mode for tick in ticks} == {Mode.HUMAN}
    assert bench.step(Event.TAKEOVER).mode is Mode.HANDBACK


def test_a_rig_with_no_pedal_hands_back_by_key():
    bench = Bench(pedal=None)
    bench.silent.add("pedal")
    bench.reach("policy").step(Event.TAKEOVER)
    bench.run(25)
    bench.step(Event.TAKEOVER)
    modes = [tick.mode for tick in bench.until(drives(ControlSource.POLICY))]
    assert [(a, b) for a, b in pairwise(modes) if a != b] == [(Mode.HANDBACK, Mode.POLICY)]


def test_a_hand_back_key_that_is_held_down_never_starts_the_policy():
    bench = Bench().reach("policy")
    bench.step(Event.TAKEOVER)
    bench.run(25)
    ticks = [bench.step(Event.TAKEOVER), *bench.run(19)]
    ticks += [bench.step(Event.TAKEOVER) for _ in range(30)]
    assert {tick.mode for tick in ticks} == {Mode.HANDBACK, Mode.HUMAN}
