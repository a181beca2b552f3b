import numpy as np
import pytest

from evorl.calibration.park import park
from evorl.drivers.so101 import bus as registers
from evorl.sim.robots import simulated_calibration
from evorl.spec.embodiment import EMBODIMENTS
from evorl.spec.errors import DeviceError, RigError
from tests.drivers.arms import FOLLOWER, LEADER

pytestmark = pytest.mark.parametrize("robot", EMBODIMENTS)


@pytest.fixture
def user(person, robot):
    return person(robot, is_new=False, sim={"parts_start": "table"}, control={"arm_timeout_s": 0.1})


def test_the_arms_go_slowly_by_way_of_home_and_are_let_go_only_at_rest(user):
    follower, poses = user.world.arms[FOLLOWER], []
    user.stage.clock = lambda: poses.append(follower.body.position) or user.clock()
    park(user.stage, simulated_calibration(user.rig), user.say)
    assert np.abs(np.diff(poses[:-10], axis=0))[:, :-1].max() / 0.01 < 35
    for _ in range(100):
        user.clock()
    assert np.abs(np.subtract(poses, user.world.HOME))[:, :-1].max(axis=1).min() < 3
    for name in (FOLLOWER, LEADER):
        assert user.world.arms[name].is_limp
        assert user.world.bodies[name].position[:4] == pytest.approx(
            user.world.rest(name)[:4], abs=3
        )
    park(user.stage, simulated_calibration(user.rig), user.say)
    assert user.heard[-2:] == [f"{FOLLOWER} is already off.", f"{LEADER} is already off."]


def test_neither_a_hot_gripper_nor_a_rest_past_a_limit_keeps_an_arm_up(user, robot):
    follower, rest = user.world.arms[FOLLOWER], user.world.rest(FOLLOWER).copy()
    rest[2] += 7
    if robot == "piperx":
        follower.gripper_faults = 2
    else:
        follower.servos[-1][registers.STATUS] = 4
    calibration = simulated_calibration(user.rig).updated(FOLLOWER, rest=rest.tolist())
    park(user.stage, calibration, user.say)
    assert follower.is_limp


def test_a_blocked_arm_keeps_its_motors_on(user):
    user.world.bodies[FOLLOWER].block(2)
    with pytest.raises(DeviceError, match=f"{FOLLOWER}: {user.rig.arm_joints.names[2]} is blocked"):
        park(user.stage, simulated_calibration(user.rig), user.say)
    for _ in range(300):
        user.clock()
    assert [user.world.arms[name].is_free for name in (FOLLOWER, LEADER)] == [False, False]


def test_ctrl_c_on_the_way_holds(user):
    end_s = user.wiring.now_s + 3

    def interrupting_clock():
        if user.wiring.now_s > end_s:
            raise KeyboardInterrupt
        return user.clock()

    user.stage.clock = interrupting_clock
    with pytest.raises(KeyboardInterrupt):
        park(user.stage, simulated_calibration(user.rig), user.say)
    stopped = user.world.bodies[FOLLOWER].position
    for _ in range(100):
        user.clock()
    assert user.world.bodies[FOLLOWER].position == pytest.approx(stopped, abs=2.5)
    assert not user.world.arms[FOLLOWER].is_free


@pytest.mark.parametrize("trouble", ["untaught", "cut"])
def test_an_arm_that_cannot_be_parked_stays_on_and_the_rest_go(user, trouble):
    calibration = simulated_calibration(user.rig)
    if trouble == "untaught":
        calibration = calibration.updated(FOLLOWER, rest=None)
    user.world.arms[FOLLOWER].wire.is_cut = trouble == "cut"
    with pytest.raises(RigError, match=f"{FOLLOWER}: no (rest pose|feedback|servo)"):
        park(user.stage, calibration, user.say)
    assert [user.world.arms[name].is_limp for name in (FOLLOWER, LEADER)] == [False, True]
