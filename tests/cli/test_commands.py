"""The commands as a user types them."""

import subprocess
import sys

import pytest

from evorl.episodes.dataset import Dataset
from evorl.policy.checkpoint import checkpoint_id, load_checkpoint
from tests.end_to_end.live import write_rig
from tests.rigs import TASK

COLLECT = ["collect", "--dataset", "new", "--task", TASK]


@pytest.fixture
def evorl(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))

    def run(*arguments):
        command = [sys.executable, "-m", "evorl", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (COLLECT, "No rig is set up"),
        ([*COLLECT, "--rig", "sim-piper"], "Built-in rigs: sim-piperx"),
        ([*COLLECT, "--rig", "sim-piperx", "--task", " "], "The task must say"),
        ([*COLLECT, "--rig", "sim-piperx", "--lockstep"], "needs --operator scripted"),
        ([*COLLECT, "--rig", "sim-piperx", "--policy", "http://127.0.0.1:1"], "not an endpoint"),
        ([*COLLECT, "--rig", "sim-so101", "--shadow"], "Shadow mode needs a policy"),
        (["doctor"], "Run `evorl setup`"),
        (["calibrate", "--rig", "sim-so101"], "evorl emulate so101"),
        (["setup", "--emulator", "nowhere"], "No emulator is running"),
        (["emulate", "ur5", "new"], "must be piperx or so101"),
        (["swap", "x", "--policy", "ipc://nothing"], "no policy server answers"),
        (["serve", "missing"], "no checkpoint folder"),
        (["train", "--dataset", "missing", "--output", "new"], "not an evorl dataset"),
        (["train", "--dataset", "missing", "--output", "/"], "already exists"),
    ],
)
def test_a_mistake_gets_its_cause_and_leaves_nothing_behind(evorl, tmp_path, arguments, cause):
    result = evorl(*arguments)
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [])
    assert result.stderr.startswith("Error: ")
    assert cause in result.stderr


def test_a_video_that_cannot_play_names_its_camera(evorl, tmp_path):
    (tmp_path / "top.mp4").write_text("version https://git-lfs.github.com/spec/v1")
    rig = write_rig(tmp_path, cameras={"camera_top": {"source": "video", "path": "top.mp4"}})
    assert f"camera_top: cannot play {tmp_path}/top.mp4" in evorl(*COLLECT, "--rig", rig).stderr


def test_help_loads_nothing_heavy():
    code = "import sys, evorl.cli.app; print({'numpy', 'pydantic', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_labels_load_no_table_library():
    code = "import sys, evorl.episodes.summary; print({'mcap', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_demonstrate_train_go_on_training_and_deploy(evorl, tmp_path, serve):
    lockstep = ["--rig", "sim-piperx", "--operator", "scripted", "--lockstep", "--episodes", "1"]
    assert "demonstration: 1 success" in evorl(*COLLECT, *lockstep).stdout
    train = ["train", "--dataset", "new", "--steps", "3", "--output"]
    assert evorl(*train, "runs/first").returncode == 0
    assert evorl(*train, "runs/second", "--from", "runs/first", "--seed", "1").returncode == 0
    first, second = (load_checkpoint(tmp_path / "runs" / name) for name in ("first", "second"))
    assert second.card.parent == checkpoint_id(tmp_path / "runs/first")
    assert second.card.normalisation == first.card.normalisation
    assert not second.model.action_out.weight.equal(first.model.action_out.weight)

    assert evorl(*COLLECT, *lockstep, "--policy", serve(tmp_path / "runs/second")).returncode == 0
    assert Dataset(tmp_path / "new").episode(1).checkpoint == checkpoint_id(
        tmp_path / "runs/second"
    )
