"""An arm's own guard, through the real driver and the emulator."""

from contextlib import closing

import numpy as np
import pytest

from evorl.robot_runtime.lockstep import SimulatedArms
from evorl.sim.robots import simulated_calibration
from evorl.spec.control import Mode
from tests.rigs import sim_rig
from tests.robot_runtime.bench import Bench

ARM = "left_follower"


class Arms(SimulatedArms):
    """With a stand-in for the arbiter that can command anything."""

    def __init__(self):
        super().__init__(sim_rig(), simulated_calibration(sim_rig()), seed=0)
        self._template = Bench().step()
        for _ in range(5):
            self.advance(None)
        self.home = np.concatenate([self.pose(f"{side}_follower") for side in ("left", "right")])
        self.command(mode=Mode.PAUSED)

    def pose(self, arm=ARM):
        return self.world.bodies[arm].position

    @property
    def target(self):
        return self.world.arms[ARM].target.copy()

    def command(self, turn_deg=0.0, mode=Mode.POLICY, age_s=0.0):
        action = self.home.copy()
        action[0] += turn_deg
        fields = {
            "stamp_ns": self.now_ns - round(age_s * 1e9),
            "mode": mode,
            "action": action.tolist(),
            "leader_action": None if mode is Mode.HUMAN else action.tolist(),
        }
        self.advance(self._template.model_copy(update=fields))

    def idle(self, ticks):
        for _ in range(ticks):
            self.advance(None)


@pytest.fixture
def arms():
    with closing(Arms()) as arms:
        yield arms


def test_each_command_is_reached_exactly_within_a_tick(arms):
    for turn_deg in np.cumsum([0, 1, 3.5, -2, 4, 0.001]):
        arms.command(turn_deg)
        assert arms.target[0] == pytest.approx(arms.home[0] + turn_deg, abs=6e-4)


def test_it_has_its_own_speed_and_joint_limits(arms):
    arms.command()
    targets = []
    for _ in range(60):
        arms.command(1000)
        targets.append(arms.target[0])
    assert np.diff(targets).max() <= 1.5 * 120 / 30 + 2e-3
    assert targets[-1] == 150


@pytest.mark.parametrize("has_read_the_clock", [False, True])
def test_after_a_freeze_it_stays_put_however_far_the_arbiter_had_gone(arms, has_read_the_clock):
    arms.command()
    if has_read_the_clock:
        arms.command(16, Mode.PAUSED, age_s=-3)
        arms.now_ns += 3 * 10**9
    else:
        arms.now_ns += 3 * 10**9
        arms.command(16, Mode.PAUSED)
    arms.idle(6)
    assert arms.target[0] == pytest.approx(arms.home[0], abs=0.1)


def test_it_holds_when_the_arbiter_goes_silent_and_needs_a_pause_to_go_on(arms):
    for turn_deg in range(10):
        arms.command(turn_deg)
    arms.idle(30)
    held = arms.target
    assert arms.controllers[ARM].problem == "the arbiter has gone silent"
    arms.command(11)
    assert (arms.target == held).all()
    arms.command(11, Mode.PAUSED)
    assert (arms.target == held).all()
    arms.command(11)
    assert arms.target[0] == pytest.approx(arms.home[0] + 11, abs=1e-3)


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ({"turn_deg": 30}, "30° from the arm"),
        ({"turn_deg": np.nan}, "not a number"),
        ({"turn_deg": 3, "age_s": 1}, ""),
    ],
)
def test_it_refuses_a_far_a_non_finite_or_an_old_first_command(arms, command, problem):
    before = arms.target
    arms.command(**command)
    arms.idle(3)
    assert (arms.target == before).all()
    assert problem in arms.controllers[ARM].problem


def test_a_free_leader_floats_and_holds_when_the_arbiter_goes_silent(arms):
    start, leader = arms.pose("left_leader"), arms.world.arms["left_leader"]
    for _ in range(60):
        arms.command(mode=Mode.HUMAN)
    assert leader.move_mode == 6
    arms.idle(30)
    assert leader.move_mode == 1
    assert np.abs(arms.pose("left_leader") - start)[:6].max() < 1


def test_a_part_found_in_the_gripper_stays_gripped(arms):
    for _ in range(60):
        arms.command()
    assert arms.target[6] < arms.pose()[6] - 5
    assert arms.world.holds("left", 0)


def test_a_device_fault_does_not_slacken_the_grip(arms):
    arms.command()
    arms.home[6] = 10
    for status in [0] * 5 + [9] + [0] * 5:
        arms.world.arms[ARM].status = status
        arms.command()
    assert "joint error" in arms.controllers[ARM].problem
    assert arms.target[6] == 10


def test_a_leader_whose_mode_frame_was_lost_is_told_again_at_once(arms):
    leader = arms.world.arms["left_leader"]
    arms.command(mode=Mode.HUMAN)
    receive, leader.receive = leader.receive, lambda *_: None
    arms.command(mode=Mode.PAUSED)
    leader.receive = receive
    arms.command(mode=Mode.PAUSED)
    assert leader.move_mode == 1
