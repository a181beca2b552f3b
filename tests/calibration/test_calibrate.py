"""Calibrating new arms through their real drivers, under the watch for falls and jumps."""

import json

import numpy as np
import pytest

from evorl.calibration.arm_checks import check_arms
from evorl.calibration.calibrate import Calibrator
from evorl.calibration.store import Store, lerobot_folder
from evorl.calibration.sweep import Sweep
from evorl.drivers.piperx.firmware import profile_of
from evorl.drivers.so101 import bus as registers
from evorl.sim.robots import simulated_calibration
from evorl.spec.embodiment import SO101
from evorl.spec.errors import DeviceError, RigError
from tests.calibration.person import says
from tests.drivers.arms import FOLLOWER, LEADER


def tables(arm):
    return [bytes(servo.table[:40]) for servo in arm.servos]


def store_true_calibration(user):
    true = simulated_calibration(user.rig)
    Store(user.rig).save(true.updated(FOLLOWER, port="sim").updated(LEADER, port="sim"))


def test_a_new_so101_pair_gets_its_true_ranges_for_good(person):
    user = person("so101")
    user.calibrate()
    assert [line[-2:] for line in user.shown] == ["ok"] * 5
    for name in (FOLLOWER, LEADER):
        found, true = (it.arm(name) for it in (user.calibration, simulated_calibration(user.rig)))
        for joint in SO101.names:
            assert found.servos[joint].model_dump() == pytest.approx(
                true.servos[joint].model_dump(), abs=8
            )
        assert found.rest == pytest.approx(true.rest, abs=3)
        assert found.home == pytest.approx(true.home, abs=1.5)
        assert user.world.arms[name].is_limp
        user.world.arms[name].power_cycle()
    assert {it.level for it in check_arms(user.stage, user.calibration).findings} == {"ok"}


@pytest.mark.parametrize("old_offset", [0, -2047, 1234])
def test_every_start_position_gives_the_true_range(old_offset):
    half_spans = np.array([1251, 1138, 1024, 1081, 0, 626])
    for centre in [*range(0, 4096, 89), 4094, 4095]:
        for start in (-1, 0.3):
            shares = np.concatenate([np.linspace(start, 1, 9), np.linspace(1, -1, 17)])
            path = np.round(centre + np.outer(shares, half_spans)).astype(int)
            sweep = Sweep((path[0] - old_offset) % 4096)
            for encoders in path:
                sweep.add((encoders - old_offset) % 4096)
            assert not sweep.problems()
            for motor, half in zip(
                sweep.result([old_offset] * 6).values(), half_spans, strict=True
            ):
                ends = [(centre + it - motor.homing_offset) % 4096 for it in (-half, half)]
                assert abs(ends[0] + half - 2047) <= 1
                assert [motor.range_min, motor.range_max] == (ends if half else [0, 4095])


def test_one_garbled_reading_is_not_the_end_of_a_range():
    sweep = Sweep([2000] * 6)
    for steps in (2010, 3500, 2020):
        sweep.add([steps] * 6)
    assert sweep.spans_deg == pytest.approx([20 * 360 / 4096] * 6)


def test_an_unswept_joint_is_refused_and_giving_up_changes_nothing(person):
    user = person("so101")
    arm, before = user.world.arms[FOLLOWER], tables(user.world.arms[FOLLOWER])
    arm.body.block(0)

    def gives_up(_match):
        raise KeyboardInterrupt

    user.habits["Not yet"] = gives_up
    with pytest.raises(KeyboardInterrupt):
        user.calibrate()
    assert user.heard[-1].startswith("Not yet: shoulder_pan covers only 0° of about 220°. Go on")
    assert tables(arm) == before
    assert not lerobot_folder("follower", None).exists()


def test_the_previous_calibration_is_kept_and_comes_back(person):
    user = person("so101", is_new=False)
    store_true_calibration(user)
    arm, before = user.world.arms[FOLLOWER], user.calibration
    old_tables = tables(arm)

    def supports(match):
        arm.body.guide(arm.body.position)
        yield
        arm.servos[0].zero_steps += 100  # as if its horn had been refitted

    user.habits[f"{FOLLOWER} is calibrated"] = lambda _: says("no")
    user.habits[f"{FOLLOWER} is holding itself up"] = supports
    user.calibrate("ranges")
    offsets = [
        it.arm(FOLLOWER).servos["shoulder_pan"].homing_offset for it in (before, user.calibration)
    ]
    assert offsets[1] - offsets[0] == pytest.approx(100, abs=5)
    assert (user.calibration.arm(FOLLOWER).rest, user.calibration.arm(LEADER)) == (
        None,
        before.arm(LEADER),
    )
    assert not user.world.arms[LEADER].is_limp

    Calibrator(user.wiring, user.clock, Store(user.rig), user).restore()
    assert (user.calibration, tables(arm)) == (before, old_tables)
    assert len(list(Store(user.rig).folder.glob("previous/*"))) == 2


def test_an_existing_file_can_be_written_to_servos_that_have_lost_it(person):
    user = person("so101")
    store_true_calibration(user)
    user.habits["write the file to them"] = lambda _: says("yes")
    user.calibrate("ranges")
    assert {it.level for it in check_arms(user.stage, user.calibration).findings} == {"ok"}
    assert all(servo[registers.LOCK] for servo in user.world.arms[LEADER].servos)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text.encode("utf-16"), None),
        (lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"), None),
        (lambda text: json.dumps(dict(reversed(json.loads(text).items()))).encode(), None),
        (lambda text: text[:200].encode(), "not valid JSON.*line"),
        (lambda text: text.replace("gripper", "claw").encode(), "needs gripper with id 6"),
        (lambda text: text.replace('"id": 2', '"id": 9').encode(), "needs shoulder_lift with id 2"),
        (lambda text: text.replace('max": ', 'max": -').encode(), "range_min must be below"),
        (lambda text: b"[" * 100_000, "not valid JSON"),
    ],
)
def test_a_calibration_file_reads_right_or_says_what_is_wrong(person, change, cause):
    user = person("so101")
    store_true_calibration(user)
    clean, path = user.calibration, lerobot_folder("leader", None) / "sim-so101.json"
    path.write_bytes(change(path.read_text()))
    if cause:
        with pytest.raises(RigError, match=f"{path}.*{cause}"):
            Store(user.rig).load()
    else:
        assert user.calibration == clean


def test_format_1_still_opens_and_a_later_one_is_never_overwritten(person):
    user = person("piperx")
    path = Store(user.rig).folder / "calibration.json"
    path.parent.mkdir(parents=True)
    text = """{"format_version": 1, "arms": {"right_leader": {"port": "sim", "servos": null,
        "commissioning": {"firmware": "1.8-9", "torque_scales": [1, 0.8, 1.2, 1, 1, 1]},
        "rest": [0, 0, 0, 20, 0, 0, 0], "home": [0, 60, -55, 30, 0, 0, 0], "ranges": {}}}}"""
    path.write_text(text)
    assert user.calibration.arm(LEADER).commissioning.torque_scales[1] == 0.8
    path.write_text(text.replace('"sim"', '"serial:another"'))
    assert user.calibration.arm(LEADER).commissioning is None
    path.write_text(text.replace('version": 1', 'version": 2'))
    with pytest.raises(RigError, match="format version 2; upgrade evorl"):
        user.calibrate()


@pytest.mark.parametrize(
    ("firmware", "gains"),
    [("1.8-9", [1, 1.3, 0.85, 1.15]), ("1.8-2", [1, 1, 1, 1]), ("1.8-8", [4, 2.5, 4, 1.2])],
)
def test_commissioning_finds_what_each_joint_makes_of_a_torque(person, firmware, gains):
    user = person("piperx")
    leader = user.world.arms[LEADER]
    leader.firmware, leader.torque_gains[:5] = firmware, [*gains, gains[-1]]
    user.calibrate()
    passed = user.calibration.arm(LEADER).commissioning
    assert passed.firmware == firmware
    assert np.multiply(passed.torque_scales[1:4], gains[1:]) == pytest.approx([1] * 3, abs=0.03)
    assert user.calibration.arm(FOLLOWER).home[:6] == pytest.approx(user.world.HOME[:6], abs=1)
    assert leader.is_limp
    assert user.watch.top_speed_deg_s < 120


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        ("backwards", "joint_4 is 15° from where torque frames pull it"),
        ("weak", "joint_3 would need 3"),
        ("no guardian", "the guardian did not take hold"),
        ("the supervisor says no", "is not commissioned"),
    ],
)
def test_a_leader_that_fails_commissioning_is_refused_though_it_passed_before(
    person, monkeypatch, trouble, cause
):
    user = person("piperx")
    store_true_calibration(user)
    leader = user.world.arms[LEADER]
    user.habits["Keep that|Did it stay"] = user.habits["Did it stay"] = lambda _: says("no")
    if trouble == "backwards":
        monkeypatch.setattr("evorl.drivers.piperx.leader.profile_of", lambda _: profile_of("1.8-8"))
    if trouble == "weak":
        leader.torque_gains[2] = 0.3
    if trouble == "no guardian":
        monkeypatch.setattr("evorl.drivers.piperx.guardian.Guardian.watch", lambda *_: None)
    with pytest.raises((DeviceError, RigError), match=cause):
        user.calibrate("commissioning")
    assert leader.is_limp if "supervisor" in trouble else not leader.is_free
    (finding,) = (
        it for it in check_arms(user.stage, user.calibration).findings if it.subject == LEADER
    )
    assert (finding.level, "not been commissioned" in finding.text) == ("failure", True)


def test_an_emulated_rig_never_writes_among_real_arms_files(tmp_path):
    assert lerobot_folder("leader", None).is_relative_to(tmp_path / "lerobot")
    assert lerobot_folder("leader", tmp_path / "bench").is_relative_to(tmp_path / "bench")
