"""The guardian: its timing on a simulated clock, and its process under real signals."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from itertools import count
from unittest.mock import Mock

import numpy as np
import psutil
import pytest

from evorl.drivers.piperx import codec
from evorl.sim.robots import new_world
from evorl.sim.wiring import CanPort
from evorl.spec.control import Mode
from evorl.spec.errors import DeviceError
from tests.drivers.arms import LEADER, Watch
from tests.rigs import sim_rig

DRIVER = """
import sys, time
from pathlib import Path
from evorl.drivers.arm import Connection
from evorl.drivers.piperx.driver import connect
from evorl.spec.calibration import ArmCalibration, Commissioning
from evorl.spec.errors import DeviceError, LinkError
from evorl.spec.rig import Control

passed = ArmCalibration(commissioning=Commissioning(firmware="1.8-9", torque_scales=[1] * 6))
control = Control(arm_timeout_s=2, guardian_timeout_s=float(sys.argv[2]))
arm = connect(Connection(Path(sys.argv[1]), control, passed, is_leader=True, may_float=True))
while True:
    time.sleep(0.005)
    try:
        if arm.read(time.monotonic()) is not None:
            arm.float_freely()
    except LinkError as error:
        arm.close()
        sys.exit(str(error))
    except DeviceError:
        pass
"""


class FreeLeader:
    """An emulated leader on a socket, which a driver's process keeps afloat."""

    def __init__(self, folder, timeout_s=0.05):
        self.world = new_world(sim_rig(arms={"left": None}), 0)
        self.arm, self.watch = self.world.arms[LEADER], Watch(self.world)
        self._port = CanPort(folder / "leader", self.arm)
        self.driver = subprocess.Popen(
            [sys.executable, "-c", DRIVER, folder / "leader", str(timeout_s)],
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.until(lambda: self.arm.is_free)
        (self.guardian,) = psutil.Process(self.driver.pid).children()

    def step(self):
        time.sleep(0.004)
        self._port.accept()
        self._port.take_commands()
        self.world.advance(0.005)
        self._port.send_feedback(time.monotonic())

    def until(self, condition):
        deadline_s = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline_s
            self.step()

    def guardian_has_ended(self):
        with suppress(psutil.NoSuchProcess):
            return self.guardian.status() == psutil.STATUS_ZOMBIE
        return True

    def close(self):
        self.driver.kill()
        self.driver.communicate()
        with suppress(psutil.NoSuchProcess):
            self.guardian.kill()
        self._port.unplug()


@pytest.fixture
def leader(tmp_path):
    with closing(FreeLeader(tmp_path)) as leader:
        yield leader


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_it_holds_the_arm_when_the_drivers_whole_group_is_hit(leader, number):
    start = leader.arm.body.position
    os.killpg(leader.driver.pid, number)
    for _ in range(20):  # whatever was on its way
        leader.step()
    leader.until(lambda: not leader.arm.is_free)
    for _ in range(100):
        leader.step()
    assert not leader.arm.is_free
    assert np.abs(leader.arm.target - start)[:6].max() < 1
    assert np.abs(leader.arm.body.position - start)[:6].max() < 1
    leader.driver.kill()
    leader.until(leader.guardian_has_ended)


@pytest.mark.parametrize(
    ("number", "cause"), [(signal.SIGKILL, "died"), (signal.SIGSTOP, "frozen")]
)
def test_a_leader_without_its_guardian_is_held_by_its_driver(leader, number, cause):
    leader.guardian.send_signal(number)
    leader.until(lambda: leader.driver.poll() is not None)
    leader.step()
    assert leader.driver.stderr.read() == f"its guardian process has {cause}\n"
    assert not leader.arm.is_free


def test_it_acts_after_fifty_milliseconds_and_not_before(station):
    rig = station("piperx").drive().take_over()
    rig.leader.body.guide(None)
    assert all(rig.step() and rig.leader.is_free for _ in range(30))
    last_heard_s = rig.wiring.now_s
    while rig.leader.is_free:
        rig.wiring.advance(0.005)
    assert rig.wiring.now_s - last_heard_s == pytest.approx(0.0525, abs=0.003)


def test_it_catches_an_arm_whose_driver_died_between_a_mode_and_its_setpoint(station):
    rig = station("piperx").drive().take_over()
    rig.leader.body.guide(None)
    rig.watch.excused.add(LEADER)
    rig.drivers[LEADER]._link.send([codec.mode(codec.MOVE_JOINT)])
    height_m = rig.watch.height_m(LEADER)
    for _ in range(200):
        rig.wiring.advance(0.005)
    assert height_m - 0.03 < rig.watch.height_m(LEADER) < height_m


def test_after_a_short_freeze_the_leader_floats_again_and_the_take_goes_on(station):
    rig = station("piperx").drive().take_over()
    for _ in range(16):
        rig.wiring.advance(0.005)
    rig.now_ns += 80_000_000
    assert not rig.leader.is_free
    assert {(tick.mode, tick.fault) for tick in rig.run(0.2)} == {(Mode.HUMAN, "")}
    assert rig.leader.is_free


@pytest.mark.parametrize("lost", [2, 3, 6])
def test_a_hold_with_one_of_its_frames_lost_still_holds(station, lost):
    rig = station("piperx").drive().take_over()
    rig.leader.body.guide(None)
    start, frames = rig.leader.body.position, count()
    receive = rig.leader.receive
    rig.leader.receive = lambda *frame: next(frames) != lost and receive(*frame)
    for _ in range(120):
        rig.wiring.advance(0.005)
    assert not rig.leader.is_free
    assert np.abs(rig.leader.body.position - start)[:6].max() < 1


def test_a_driver_with_no_guardian_yet_catches_an_arm_left_without_a_setpoint(station):
    rig = station("piperx").drive().take_over()
    rig.leader.body.guide(None)
    start, driver = rig.leader.body.position, rig.drivers[LEADER]
    rig.wiring._guardians.clear()
    driver._guard.check = Mock(side_effect=DeviceError("its guardian process is starting"))
    driver._link.send([codec.mode(codec.MOVE_JOINT)])
    for _ in range(60):
        with pytest.raises(DeviceError, match="starting"):
            driver.read(rig.wiring.advance(0.005))
    assert np.abs(rig.leader.body.position - start)[:6].max() < 1
