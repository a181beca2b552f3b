"""The checks, on arms in simulated time and on cameras with made-up stamps."""

import threading
import time
from contextlib import closing
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import pytest

from evorl.calibration.arm_checks import check_arms
from evorl.calibration.camera_checks import check_cameras, check_views
from evorl.calibration.claim import claim_rig
from evorl.calibration.discovery import VIDEO, stable_paths
from evorl.calibration.doctor import check_names
from evorl.calibration.store import Store
from evorl.drivers.can_adapters import can_adapters, find_adapter
from evorl.drivers.devices import Devices, arm_port
from evorl.drivers.so101 import bus as registers
from evorl.episodes.video import read_video
from evorl.sim.device_tree import DeviceTree
from evorl.sim.renderer import Renderer
from evorl.sim.robots import new_world, simulated_calibration
from evorl.spec.errors import LinkError, RigError
from evorl.spec.images import encode_jpeg
from evorl.spec.rig import Rig
from evorl.spec.tick import Shot
from tests.drivers.arms import FOLLOWER, LEADER
from tests.rigs import REAL_VIDEOS, sim_rig


def failures(findings):
    return {it.subject: it.text for it in findings if it.level == "failure"}


def real_rig(root, follower, leader, robot="piperx", name="bench"):
    return Rig(
        name=name,
        robot=robot,
        arms={"right": {"follower": follower, "leader": leader}},
        cameras={"top": {"source": "v4l2", "path": "/dev/video0"}},
        emulator=root,
    )


@pytest.mark.parametrize("robot", ["piperx", "so101"])
def test_checking_switches_nothing_on(person, robot):
    user = person(robot, is_new=False)
    for name in (FOLLOWER, LEADER):
        user.world.bodies[name].place(user.world.rest(name))
        user.world.arms[name].power_cycle()
    survey = check_arms(user.stage, simulated_calibration(user.rig))
    assert [(it.level, it.text) for it in survey.findings][:2] == [("ok", "off")] * 2
    assert all(user.world.arms[name].is_limp for name in (FOLLOWER, LEADER))
    assert list(survey.calibration.arm(LEADER).ranges) == user.rig.arm_joints.names


def test_each_servo_is_listed_and_each_failure_has_a_remedy(person):
    user = person("so101", is_new=False, control={"arm_timeout_s": 0.1})
    user.world.arms[FOLLOWER].servos[5].store(registers.FIRMWARE_MINOR, 9)
    user.world.arms[LEADER].silent_joints.add(1)
    user.world.arms[LEADER].servos[0][registers.STATUS] = 4
    follower, leader, *_ = check_arms(user.stage, simulated_calibration(user.rig)).findings
    assert follower.text.endswith("update them all with Feetech's tool")
    assert follower.details[5] == "6 gripper       STS3215, firmware 3.9, 12.0 V, 32 °C, no errors"
    assert leader.text.startswith("no answer from shoulder_lift (id 2); check its cable")
    assert [line.split(", ")[-1] for line in leader.details[:2]] == [
        "overheating",
        "2 shoulder_lift does not answer",
    ]


@pytest.mark.parametrize(
    ("range_steps", "roll_deg", "gap"),
    [
        ((796, 2911), 0, "17° in shoulder_pan"),
        (None, 17, "17° in wrist_roll"),
        ((3, 4094), 0, "70° in"),
    ],
    ids=["short sweep", "rolled wrist", "wrapped at the seam"],
)
def test_a_calibration_that_would_put_a_pair_apart_fails(person, range_steps, roll_deg, gap):
    user = person("so101", is_new=False)
    calibration = simulated_calibration(user.rig)
    servos = dict(calibration.arm(LEADER).servos)
    ends = dict(zip(("range_min", "range_max"), range_steps or (), strict=False))
    servos["shoulder_pan"] = servos["shoulder_pan"].model_copy(update=ends)
    user.world.arms[LEADER].calibrate(servos)
    rest = np.add(calibration.arm(LEADER).rest, np.eye(6)[4] * roll_deg).tolist()
    found = failures(
        check_arms(user.stage, calibration.updated(LEADER, servos=servos, rest=rest)).findings
    )
    assert gap in found["right pair"]
    assert (LEADER in found) == bool(range_steps)


class SharedBus:
    """Cameras that share one frame rate. Their stamps are made up, so no load upsets them."""

    def __init__(self, total_hz, hung=()):
        self.rig, self.total_hz, self.hung = sim_rig(), total_hz, hung
        self.streaming, self.end = set(), threading.Event()

    def camera(self, name):
        self.streaming.add(name)
        return SharingCamera(self, name)


class SharingCamera:
    def __init__(self, bus, name):
        self._bus, self._name, self._stamp_ns = bus, name, time.monotonic_ns() + 10**12

    def read(self):
        self._bus.end.wait(None if self._name in self._bus.hung else 0.002)
        self._stamp_ns += round(1e9 / min(30, self._bus.total_hz / len(self._bus.streaming)))
        return Shot(self._stamp_ns, b"")

    def close(self):
        pass


@pytest.mark.parametrize(("total_hz", "rate_hz"), [(90, None), (86, None), (84, 28), (48, 16)])
def test_cameras_are_timed_together(total_hz, rate_hz):
    found = failures(check_cameras(SharedBus(total_hz), 0.3, at_rest=False))
    assert [round(float(text.split()[0])) for text in found.values()] == [rate_hz] * 3 * bool(
        rate_hz
    )
    assert all("USB controller" in text for text in found.values())


def test_a_hung_camera_holds_up_neither_the_others_nor_the_end(monkeypatch):
    monkeypatch.setattr("evorl.calibration.feeds.FIRST_FRAME_S", 1.0)
    monkeypatch.setattr("evorl.calibration.feeds.CLOSE_S", 0.1)
    bus = SharedBus(90, hung=["camera_top"])
    assert failures(check_cameras(bus, 0.3, at_rest=False)) == {
        "camera_top": "no frame came in 1 s; replug it"
    }
    bus.end.set()


def view_findings(rig, stored, seen, at_rest=True):
    store = Store(rig)
    for name, image in stored.items():
        store.view(name).parent.mkdir(parents=True, exist_ok=True)
        store.view(name).write_bytes(encode_jpeg(image))
    jpegs = {name: encode_jpeg(image) for name, image in seen.items()}
    return {it.subject[:-5]: it for it in check_views(rig, store, jpegs, at_rest=at_rest)}


def shifted(image, x_px):
    matrix = np.array([[1.0, 0, x_px], [0, 1, 0]])
    return cv2.warpAffine(image, matrix, image.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)


def test_a_swap_and_a_drift_fail_but_a_new_scene_in_dimmer_light_does_not():
    rig = sim_rig(size_px=(640, 480), robot="so101")

    def views(seed):
        world = new_world(rig, seed)
        world.unbox()
        with closing(Renderer(rig, world)) as renderer:
            return {name: renderer.render(name) for name in rig.cameras}

    stored, later = views(0), {name: image // 3 * 2 for name, image in views(1).items()}
    assert {it.level for it in view_findings(rig, stored, later).values()} == {"ok"}
    swapped = later | {"right_front": later["left_wrist"], "left_wrist": later["right_front"]}
    assert (
        "shows what right_front showed"
        in view_findings(rig, stored, swapped, False)["left_wrist"].text
    )
    drifted = later | {"right_front": shifted(later["right_front"], 30)}
    assert "moved by 30 px" in view_findings(rig, stored, drifted)["right_front"].text


@pytest.mark.skipif(not REAL_VIDEOS.is_dir(), reason="needs the agilex_dataset example")
def test_real_views_are_known_again_with_the_arms_at_work_in_them():
    rig = sim_rig(size_px=(640, 480))
    clips = [
        list(islice(read_video(path), 0, None, 40)) for path in sorted(REAL_VIDEOS.glob("*/*.mp4"))
    ]
    stored, *later = (dict(zip(rig.cameras, it, strict=True)) for it in zip(*clips, strict=True))
    for seen in later:
        assert {it.level for it in view_findings(rig, stored, seen, False).values()} == {"ok"}
        drifted = {"camera_top": shifted(seen["camera_top"], 20)}
        assert "moved by 20 px" in view_findings(rig, stored, drifted)["camera_top"].text
        swapped = {"camera_wrist_left": seen["camera_top"]}
        assert view_findings(rig, stored, swapped, False)["camera_wrist_left"].level == "failure"


def plug_in(folder, robot):
    rig = sim_rig(robot=robot)
    for name in (*rig.arm_ports, *rig.cameras, "pedal"):
        (folder / name).touch()
    return DeviceTree(folder, rig)


def test_twin_cameras_go_by_their_sockets_and_others_by_their_serial_numbers(tmp_path):
    plug_in(tmp_path, "so101")
    assert [path.parent.name for path in stable_paths(tmp_path, VIDEO).values()] == ["by-path"] * 3
    for number in (0, 2):
        (tmp_path / f"dev/v4l/by-id/usb-Other_{number}-video-index0").symlink_to(
            f"../../video{number}"
        )
    assert [path.parent.name for path in stable_paths(tmp_path, VIDEO).values()] == ["by-id"] * 3


def test_a_can_adapter_is_found_whatever_the_kernel_calls_it(tmp_path):
    folder = plug_in(tmp_path, "piperx").interfaces[LEADER]
    name = next(it for it, adapter in can_adapters(tmp_path).items() if adapter.folder == folder)
    folder.rename(folder.with_name("can9"))
    assert (name[:7], find_adapter(tmp_path, name).port.resolve().name) == ("serial:", LEADER)
    for serial in tmp_path.glob("sys/devices/usb1/*/serial"):
        serial.write_text("0001\n")
    assert sorted(can_adapters(tmp_path)) == [f"usb:1-{number}" for number in (1, 2, 3, 4)]
    # Never a real interface of the same name in place of an emulated one that is unplugged.
    (tmp_path / LEADER).unlink()
    assert isinstance(find_adapter(tmp_path, "can9").port, Path)


@pytest.mark.parametrize(
    ("state", "cause"), [({"is_up": False}, "is down"), ({"is_bus_off": True}, "bus-off")]
)
def test_an_interface_that_cannot_carry_frames_says_why(tmp_path, state, cause):
    tree = plug_in(tmp_path, "piperx")
    tree.show_link(LEADER, **state)
    with pytest.raises(LinkError, match=cause):
        arm_port(tmp_path, tree.interfaces[LEADER].name)


def test_a_name_that_a_reboot_may_change_fails_with_the_one_to_use(tmp_path):
    plug_in(tmp_path, "piperx")
    found = failures(check_names(Devices(real_rig(tmp_path, "can0", "usb:1-2"))))
    assert list(found) == [FOLLOWER, "top"]
    assert "write serial:" in found[FOLLOWER]
    assert "write /dev/v4l/by-path/" in found["top"]


def test_one_arm_under_two_names_or_in_two_rigs_is_refused(tmp_path):
    plug_in(tmp_path, "so101")
    by_path = "/dev/serial/by-path/pci-0000:00:14.0-usb-0:1:1.0"
    with pytest.raises(RigError, match="right_follower and right_leader are one device"):
        claim_rig(real_rig(tmp_path, "/dev/ttyACM0", by_path, robot="so101"))
    with (
        claim_rig(real_rig(tmp_path, "/dev/ttyACM0", "/dev/ttyACM1", robot="so101")),
        pytest.raises(RigError, match="Another evorl command is using"),
    ):
        claim_rig(real_rig(tmp_path, "/dev/ttyACM2", by_path, robot="so101", name="other"))
