"""Each way in which a source's files go bad, or say too little."""

from unittest.mock import create_autospec

import huggingface_hub
import numpy as np
import pytest

from evorl.episodes.dataset import Dataset
from evorl.spec.errors import EvorlError
from tests.episodes import dialects
from tests.episodes.dialects import DECLARED, PIPERX_NAMES, PIPERX_POSE, RADIANS, rewrite

TABLE, VIDEO = (
    "data/chunk-000/episode_000002.parquet",
    "videos/chunk-000/observation.images.cam_high/episode_000002.mp4",
)
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


def cut(share):
    return lambda path: path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])


def zero_the_pictures(path):
    header, mark, pictures = path.read_bytes().partition(b"mdat")
    path.write_bytes(header + mark + bytes(len(pictures)))


def replaced(old, new):
    return lambda path: path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        (VIDEO, cut(0.97), "is cut short"),
        (VIDEO, cut(0.2), "is cut short"),
        (VIDEO, lambda it: it.write_bytes(POINTER), "Git LFS pointer"),
        (VIDEO, lambda it: it.unlink(), "No such file"),
        (
            VIDEO,
            lambda it: dialects.write_video(it, [dialects.picture(0, 0)] * 10, 15),
            "10 frames for the 11 rows",
        ),
        (
            VIDEO,
            lambda it: dialects.write_video(it, [dialects.picture(0, 0)] * 22, 30),
            "does not run at",
        ),
        (VIDEO, zero_the_pictures, "damaged"),
        (
            TABLE,
            lambda it: rewrite(it, lambda table: table.set_column(2, "timestamp", [[np.nan] * 11])),
            "timestamp has a value",
        ),
        (TABLE, cut(0.9), "is cut short"),
        (TABLE, lambda it: it.write_bytes(POINTER), "Git LFS pointer"),
        (
            TABLE,
            lambda it: rewrite(it, lambda table: table.drop("action.qpos")),
            "has no column action.qpos",
        ),
        (TABLE, lambda it: rewrite(it, lambda table: table[1:]), "has 10 rows of episode 2"),
        (
            TABLE,
            lambda it: rewrite(
                it, lambda table: table.set_column(0, "observation.qpos", [[[np.nan] * 14] * 11])
            ),
            "not a number at frame 0",
        ),
        ("meta/info.json", replaced('"data/', '"../data/'), "data_path leads outside the folder"),
        (
            "meta/info.json",
            replaced('"videos/', '"/videos/'),
            "video_path leads outside the folder",
        ),
        (
            "meta/info.json",
            replaced("observation.images.cam_high", "../../../x"),
            "leads outside the folder",
        ),
        ("meta/info.json", replaced(":06d}.parquet", ".__class__}"), "is not a path pattern"),
        ("meta/info.json", replaced('"fps": 15', '"fps": 29.97'), "fps"),
        ("meta/info.json", replaced('"total_episodes": 3', '"total_episodes": 4'), "promises 4"),
        ("meta/info.json", cut(0.5), "not a whole JSON file"),
        ("meta/episodes.jsonl", cut(0.9), "line 3"),
    ],
)
def test_a_bad_file_is_named_with_its_cause_and_nothing_is_written(
    cli, eva, tmp_path, name, spoil, cause
):
    spoil(eva / name)
    with pytest.raises(EvorlError, match=cause) as error:
        cli(RADIANS, eva, tmp_path / "new")
    assert str(eva / name) in str(error.value)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (f"--units degrees --gripper-units m {DECLARED}", "as if it were radians"),
        (f"--units radians --gripper-units mm {DECLARED}", "as if it were metres"),
        (f"--units radians --robot so101 {DECLARED}", "not the joints of one or two SO-101 arms"),
        ("--units radians --kind intervention --outcome success", "needs a column that says"),
        (f"--units radians --camera top=x {DECLARED}", "no camera top. There are cam_high"),
    ],
)
def test_an_answer_that_the_files_contradict_is_refused(cli, eva, tmp_path, flags, cause):
    with pytest.raises(EvorlError, match=cause):
        cli(f"import {{}} {{}} {flags}", eva, tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_degrees_taken_for_radians_and_a_place_inside_the_source_are_refused(
    cli, by_lerobot, tmp_path
):
    with pytest.raises(EvorlError, match=r"shoulder_pan\.pos would run from 573"):
        cli(RADIANS, by_lerobot, tmp_path / "new")
    with pytest.raises(EvorlError, match="inside the source"):
        cli(f"import {{}} {{}} --units degrees {DECLARED}", by_lerobot, by_lerobot / "new")


def test_a_hub_id_is_fetched_and_a_mistyped_folder_is_not(cli, eva, tmp_path, monkeypatch):
    download = create_autospec(huggingface_hub.snapshot_download, return_value=str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(EvorlError, match="There is no folder source/typo"):
        cli(RADIANS, "source/typo", "new")
    cli(RADIANS + " --subfolder source", "lab/tasks", "new")
    download.assert_called_once_with("lab/tasks", repo_type="dataset", allow_patterns=["source/*"])
    assert Dataset("new").episode(2).imported_from == "lab/tasks/source, episode 2"


def test_a_grippers_unit_is_asked_for_unless_the_arm_is_known(cli, tmp_path):
    def pose(episode, length):
        return dialects.poses(PIPERX_POSE, episode, length) * ([1] * 6 + [0.01] + [1] * 6 + [0.01])

    vectors = dict.fromkeys(["observation.state", "action"], (PIPERX_NAMES, pose))
    source = dialects.version_2(
        tmp_path / "it", vectors, ["observation.images.top"], robot_type="x"
    )
    command = f"import {{}} {{}} --units degrees {DECLARED}"
    for flags, cause in (("", "--gripper-units mm"), (" --robot piperx", "or a fraction")):
        with pytest.raises(EvorlError, match=cause):
            cli(command + flags, source, tmp_path / "new")
    cli(command + " --gripper-units fraction", source, tmp_path / "new")
    assert Dataset(tmp_path / "new").columns(0)["action"][0, 6] == pytest.approx(40)


def test_several_prompts_in_an_episode_become_subtasks_of_a_whole_one(cli, eva, tmp_path):
    rewrite(eva / TABLE, lambda it: it.set_column(5, "task_index", [[0] * 4 + [1] * 7]))
    with (eva / "meta/tasks.jsonl").open("a") as tasks:
        tasks.write('\n{"task_index": 1, "task": "Pour it"}')
    with pytest.raises(EvorlError, match=r"--task TEXT.* 1 of 3"):
        cli(RADIANS, eva, tmp_path / "new")
    cli(RADIANS + " --task Serve", eva, tmp_path / "new")
    card = Dataset(tmp_path / "new").episode(2)
    assert card.instruction == "Serve"
    assert [(it.instruction, it.end_frame) for it in card.subtasks] == [
        ("Scoop it", 4),
        ("Pour it", 11),
    ]


@pytest.mark.parametrize(
    "flag", ["--kind autonomous", "--outcome failure", "--zero " + "1," * 13 + "1"]
)
def test_a_second_import_with_other_answers_is_refused(cli, eva, tmp_path, flag):
    cli(RADIANS, eva, tmp_path / "new")
    with pytest.raises(EvorlError, match=f"episode 0 with another .*{flag.split()[0][2:]}"):
        cli(f"{RADIANS} {flag}", eva, tmp_path / "new")
