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
        (REAL.replace("can3", "can0"), "two arms use can0"),
        (REAL.replace("can3", "sim"), "real arms cannot share"),
        (REAL.replace(", path: clips/top.mp4", ""), "line 7: .*go together"),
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


def test_paths_are_relative_to_the_file(load, tmp_path):
    assert load(REAL).cameras["top"].path == tmp_path / "clips/top.mp4"


def test_with_no_rig_it_says_how_to_get_one_and_then_finds_it(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    with pytest.raises(RigError, match=f"{tmp_path}/evorl/rig.yaml.*rig:=sim-piperx"):
        load_rig("")
    (tmp_path / "evorl").mkdir()
    (tmp_path / "evorl/rig.yaml").write_text(REAL)
    assert load_rig(None).name == "bench"
