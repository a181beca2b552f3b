import subprocess

import pytest

from tests.end_to_end.live import EVORL, write_rig


def test_the_demo_ends_with_its_dataset_and_a_summary(tmp_path):
    rig = write_rig(tmp_path)
    command = [*EVORL, "demo", "--episodes", "1", "--rig", rig]
    output = subprocess.check_output(command, cwd=tmp_path, text=True, start_new_session=True)
    assert "The policy is driving." in output
    assert f"Dataset: {tmp_path}/data/demo\n" in output
    assert "checkpoints: sim-piperx-insertion-" in output.splitlines()[-1]


@pytest.mark.parametrize("robot", ["piperx", "so101"])
def test_the_launch_file(tmp_path, pytestconfig, robot):
    pytest.importorskip("launch_ros")
    launch = ["ros2", "launch", pytestconfig.rootpath / f"launch/{robot}_collect.launch.py"]
    launch += [
        f"rig:={write_rig(tmp_path, robot=robot)}",
        f"dataset:={tmp_path}/dataset",
        "task:=Insert the screw",
    ]
    command = [*launch, "operator:=scripted", "episodes:=1"]
    assert "demonstration: 1 success" in subprocess.check_output(
        command, text=True, start_new_session=True
    )
