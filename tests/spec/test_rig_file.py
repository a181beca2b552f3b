import pytest

from evorl.spec.errors import RigError
from evorl.spec.rig_file import BUILT_IN_FOLDER, load_rig

CLEAN = (BUILT_IN_FOLDER / "sim-piperx.yaml").read_text()
REAL = """name: bench
robot: piperx
arms:
  left: {follower: can0, leader: can1}
  right: {follower: can2, leader: can3}
cameras:
  top: {source: video, path: clips/top.mp4}
"""
USB = """  wrist:
    source: v4l2
    path: /dev/v4l/by-id/usb-camera-video-index0
    exposure_ms: 8.5
"""


@pytest.fixture
def load(tmp_path):
    def write_and_load(content):
        path = tmp_path / "rig.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_rig(str(path))

    return write_and_load


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "---\n" + CLEAN.replace("\n", "\n\n") + "control:\n",
        CLEAN.replace("robot: piperx", "Robot: PiperX").replace(": sim,", ": SIM,"),
        CLEAN.replace("fps: 30", 'fps: "30"').replace("320", "0320"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, content):
    assert load(content) == load_rig("sim-piperx")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("clearance_mm", "clearance"), "line 21: sim.clearance: .*mean clearance_mm"),
        (CLEAN.replace("  mode: hold", "mode: hold"), "line 17: mode: .*indentation"),
        (CLEAN.replace("pairs: 1", "pairs: 6"), "line 20: sim.pairs: .*5, not '6'"),
        (CLEAN.replace("_mm: 3", "_mm: 2,5"), "line 21: .*valid number.*'2,5'"),
        (CLEAN.replace("_mm: 3", "_mm: nan"), "line 21: .*finite"),
        (CLEAN.replace("  mode", "\tmode"), "line 17: not valid YAML"),
        (CLEAN + "fps: 15\n", "line 23: fps is already set on line 4"),
        (CLEAN.replace("camera_top", "../top"), "line 11: .*letters and digits"),
        (REAL.replace(", leader: can1", ""), "line 4: arms.left.leader: .*required"),
        (
            REAL.replace("can3", "can0"),
            "line 5: arms.right.leader: can0 is already used by arms.left.follower",
        ),
        (REAL.replace("can3", "sim"), "line 5: .*real arms cannot share"),
        (REAL.replace(", path: clips/top.mp4", ""), "line 7: .*needs a `path`"),
        (REAL.replace("can3", "can0").replace("\n", "\r\n"), "line 5: .*already used"),
        (REAL + "control:\n  joint_speed: 60\n", "line 9: .*did you mean joint_speed_deg_s"),
        (REAL + "control:\n  ramp: 1\n", "line 9: .*did you mean ramp_s"),
        (REAL + "control:\n  ramp_s: 300 ms\n", "line 9: .*the number alone, in the unit"),
        (REAL + "control:\n  arm_timeout_s: 0.1\nfps: 15\n", "line 9: .*three ticks"),
        (REAL.replace("follower: can2", "folower: can2"), "line 5: .*did you mean follower"),
        (REAL + USB.replace("exposure_ms", "exposure"), "line 11: .*did you mean exposure_ms"),
        (REAL + USB.replace("8.5", "40"), "line 11: .*a frame lasts only 33.3 ms"),
        (REAL + USB + USB.replace("wrist", "twin"), "line 12: .*already used by cameras.wrist"),
        (REAL + USB.replace("v4l2", "realsense"), "line 10: .*only `source: v4l2` or `video`"),
        (REAL + "pedal_2: {device: /x}\n", "line 8: pedal_2: needs a `pedal`"),
        (
            REAL + "pedal: {device: /x}\npedal_2: {device: /x}\n",
            "line 9: .*key 48 of /x is already",
        ),
        (REAL + "pedal: {device: /x, tap: win}\n", "line 8: pedal.tap: .*'success'.*not 'win'"),
        (REAL + "pedal: {device: /x, mode: toggle, tap: start}\n", "line 8: .*changes over"),
        (REAL.replace("can1", "can1, leader_id: ../x"), "line 4: arms.left.leader_id"),
        ("", "must hold settings"),
        (b"name: caf\xe9", "UTF-8"),
        ("a: &a {b: *a}", "levels"),
        ("a: " + "{a: " * 5000, "nested"),
        ("#" * 100_000, "too large"),
    ],
    ids=lambda value: value[:20] if len(value) < 70 else "",
)
def test_a_mistake_is_named_with_its_line(load, content, message):
    with pytest.raises(RigError, match=message):
        load(content)


def test_a_stable_name_is_not_resolved_to_todays_device(load, tmp_path):
    (tmp_path / "by-id").symlink_to("video0")
    rig = load(REAL + USB.replace("/dev/v4l/by-id/usb-camera-video-index0", "by-id"))
    assert rig.cameras["wrist"].path == tmp_path / "by-id"


@pytest.mark.parametrize("spelling", ["SO-101", "so_101", "SO101"])
def test_the_robot_may_be_spelt_as_on_its_box(load, spelling):
    assert load(CLEAN.replace("robot: piperx", f"robot: {spelling}")).robot == "so101"


def test_paths_are_relative_to_the_file(load, tmp_path):
    assert load(REAL).cameras["top"].path == tmp_path / "clips/top.mp4"


def test_with_no_rig_it_says_how_to_get_one_and_then_finds_it(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    with pytest.raises(RigError, match=f"{tmp_path}/evorl/rig.yaml.*rig:=sim-piperx"):
        load_rig("")
    (tmp_path / "evorl").mkdir()
    (tmp_path / "evorl/rig.yaml").write_text(REAL)
    assert load_rig(None).name == "bench"
