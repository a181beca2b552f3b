"""What holds on every tick, whatever the operator, the policy and the devices do."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from evorl.robot_runtime.arbiter import Arbiter
from evorl.sim.robots import simulated_calibration
from evorl.spec.control import ControlSource, Event, Mode
from evorl.spec.tick import Inputs
from tests.robot_runtime.bench import Bench

EVENTS = (
    [Event.START] * 4 + [Event.RESUME] * 4 + [e for e in Event if e not in (Event.QUIT, Event.UNDO)]
)
DEVICES = ["left_follower", "right_leader", "camera_top", "recorder", "policy_client", "pedal"]


def random_day(seed):
    random = np.random.default_rng(seed)
    bench = Bench(pedal={"mode": "toggle" if seed % 4 == 0 else "hold"})

    def wild_policy(request):
        actions = request.state + random.normal(0, random.choice([1, 30, 1e6]), (50, 14))
        actions[:, 4] = request.number / 100  # a signature that says which request it answers
        return (actions * (np.nan if random.random() < 0.02 else 1)).tolist()

    bench.policy = wild_policy
    for _ in range(1500):
        chance = iter(random.random(7))
        bench.delay_ticks = int(random.choice([1, 3, 8, 30]))
        bench.pedal_down ^= next(chance) < (0.04 if bench.pedal_down else 0.01)
        if next(chance) < 0.004:
            bench.silent.add(str(random.choice(DEVICES)))
        if next(chance) < 0.04:
            bench.silent.clear()
        if bench.ticks and bench.tick.leader_action is None:
            bench.leader = bench.leader + random.normal(0, 40 if next(chance) < 0.02 else 1, 14)
        count = random.choice(3, p=[0.94, 0.05, 0.01])
        bench.step(*(EVENTS[i] for i in random.integers(len(EVENTS), size=count)))
    return bench


@pytest.fixture(scope="module")
def days():
    return [random_day(seed) for seed in range(24)]


def steps(days):
    for bench in days:
        for (_, before), (inputs, tick) in pairwise(zip(bench.inputs, bench.ticks, strict=True)):
            if before.action:
                yield bench, before, inputs, tick


def test_the_days_visit_every_mode(days):
    visits = Counter(tick.mode for bench in days for tick in bench.ticks)
    assert min(visits[mode] for mode in Mode) > 100


def test_commands_are_finite_in_range_and_within_the_speed_limit(days):
    joints = days[0].rig.joints
    reach = np.where(joints.is_gripper, 200, 120) / 30 + 1e-9
    for _, before, _, tick in steps(days):
        assert (np.abs(np.subtract(tick.action, before.action)) <= reach).all()
        assert ((joints.lower <= tick.action) & (tick.action <= joints.upper)).all()
        if tick.leader_action:
            start = before.leader_action or tick.leader_state
            is_short = np.abs(np.subtract(tick.leader_action, start)) <= reach
            # A leader that was pushed off its command is held where it is now.
            is_in_place = np.abs(np.subtract(tick.leader_action, tick.leader_state)) <= 3 + 1e-9
            assert (is_short | is_in_place).all()


def test_a_hold_moves_nothing_and_neither_does_the_first_tick_of_a_takeover(days):
    for _, before, _, tick in steps(days):
        taking_over = tick.source is ControlSource.HUMAN and before.source is not tick.source
        if tick.mode is Mode.HOMING:
            assert not tick.take
            assert np.abs(np.subtract(tick.action, before.action)).max() <= 30 / 30 + 1e-9
        elif taking_over or (tick.source is ControlSource.HOLD and not tick.fault):
            np.testing.assert_allclose(tick.action, before.action, atol=1e-9)


def test_leaders_are_free_exactly_while_a_human_drives(days):
    for _, _, _, tick in steps(days):
        assert (tick.leader_action is None) == (tick.source is ControlSource.HUMAN)


def test_the_policy_drives_only_in_a_healthy_take_and_on_chunks_of_this_epoch(days):
    for bench, _, inputs, tick in steps(days):
        if tick.source is ControlSource.POLICY:
            assert tick.take
            assert (tick.fault, tick.waiting_for) == ("", "")
            assert bench.rig.pedal.mode == "toggle" or not any(it.pressed for it in inputs.pedal)
            assert bench.requests[round(tick.policy_target[4] * 100) - 1].epoch == tick.epoch


def test_the_policy_is_reached_only_through_the_hand_back_hold(days):
    for bench, before, _, tick in steps(days):
        if tick.mode is Mode.POLICY and before.mode is not Mode.POLICY:
            assert {it.mode for it in bench.ticks[tick.index - 9 : tick.index]} == {Mode.HANDBACK}
        assert tick.mode is before.mode or tick.epoch > before.epoch


def test_only_the_operator_lifts_a_pause(days):
    for _, before, inputs, tick in steps(days):
        if before.mode is Mode.PAUSED and tick.mode is not Mode.PAUSED:
            assert Event.RESUME in inputs.events or (
                {Event.START, Event.HOME} & set(inputs.events) and not before.fault
            )


def test_each_take_has_every_frame_and_one_ending(days):
    for bench in days:
        endings = {it.last_ending.take: it.last_ending for it in bench.ticks if it.last_ending}
        assert list(endings) == list(range(len(endings)))
        for number, ending in endings.items():
            ticks = [it for it in bench.ticks if it.take and it.take.number == number]
            assert [it.take.frame for it in ticks] == list(range(ending.frames))
            assert ticks[-1].index - ticks[0].index == ending.frames - 1


def test_stored_inputs_replay_to_the_same_ticks(days):
    for bench in days[:4]:
        arbiter = Arbiter(bench.rig, simulated_calibration(bench.rig), has_policy=True)
        stored = (Inputs.model_validate_json(it.model_dump_json()) for it in bench.inputs)
        assert [arbiter.step(inputs)[0] for inputs in stored] == bench.ticks
