"""Each dialect that people bring."""

import json
import shutil

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from lerobot.motors import Motor, MotorCalibration, MotorNormMode, SerialMotorsBus

from evorl.episodes.dataset import Dataset
from evorl.episodes.importing.naming import camera_names
from evorl.spec.errors import EvorlError
from tests.episodes import dialects
from tests.episodes.dialects import (
    DECLARED,
    LENGTHS,
    PIPERX_NAMES,
    PIPERX_POSE,
    RADIANS,
    SO101_NAMES,
    SO101_POSE,
    rewrite,
)
from tests.episodes.takes import contents, stock_reader
from tests.rigs import REAL_VIDEOS


def assert_whole(root, pose):
    """Ours and LeRobot's readers both give each frame's numbers and its own picture."""
    ours, theirs, index = Dataset(root), stock_reader(root), 0
    assert [card.frames for card in ours.episodes()] == list(LENGTHS)
    for episode, length in enumerate(LENGTHS):
        columns, expected = ours.columns(episode), dialects.poses(pose, episode, length)
        assert columns["observation.state"] == pytest.approx(expected, abs=1e-3)
        assert columns["action"] == pytest.approx(expected + 1, abs=1e-3)
        levels = [dialects.brightness(episode, frame) for frame in range(length)]
        for camera in ours.card.interface.cameras:
            assert [it.mean() for it in ours.images(episode, camera)] == pytest.approx(
                levels, abs=3
            )
            seen = [
                255 * theirs[index + it][f"observation.images.{camera}"].mean().item()
                for it in range(length)
            ]
            assert seen == pytest.approx(levels, abs=3)
        index += length
    return ours


def drivers(dataset, episode):
    return "".join(source[0] for source in dataset.columns(episode)["control_source"])


def payloads(path):
    with av.open(str(path)) as container:
        return [bytes(packet) for packet in container.demux(video=0) if packet.size]


@pytest.mark.skipif(not REAL_VIDEOS.is_dir(), reason="needs the agilex_dataset example")
def test_a_real_recording_comes_out_in_degrees_and_millimetres_with_its_own_videos(cli, tmp_path):
    source = REAL_VIDEOS.parents[1]
    cli(RADIANS, source, tmp_path)
    dataset, theirs = (
        Dataset(tmp_path),
        pq.read_table(source / "data/chunk-000/episode_000000.parquet"),
    )
    assert list(dataset.card.interface.joint_units.items())[5:7] == [
        ("left_joint_6.pos", "deg"),
        ("left_gripper.pos", "mm"),
    ]
    columns = dataset.columns(0)
    assert columns["observation.state"][100, [1, 2, 6]] == pytest.approx(
        [144.479, -129.756, 79.6], abs=1e-3
    )
    assert columns["action"][100, [1, 6]] == pytest.approx([145.744, 97.1], abs=1e-3)
    assert columns["observation.effort"].tolist() == theirs["observation.effort"].to_pylist()
    video = dataset.layout.video("camera_wrist_left", 0)
    assert video.read_bytes() == next(REAL_VIDEOS.glob("*left*/*.mp4")).read_bytes()
    item = stock_reader(tmp_path)[397]
    assert item["task"] == "pick up the orange block and place it on the green plate"
    assert (item["control_source"], item["observation.images.camera_top"].shape) == (
        "human",
        (3, 480, 640),
    )


def test_lerobots_packed_av1_is_split_without_encoding_and_the_source_is_untouched(
    cli, by_lerobot, tmp_path
):
    before = contents(by_lerobot)
    assert "Imported 3 episodes." in cli(
        f"import {{}} {{}} --units degrees {DECLARED}", by_lerobot, tmp_path
    )
    dataset = assert_whole(tmp_path, SO101_POSE)
    card = dataset.card
    assert (card.robot_type, card.interface.cameras, card.video_formats["wrist"][0]) == (
        "so_follower",
        ["right_front", "wrist"],
        "av1",
    )
    assert card.interface.joint_units["gripper.pos"] == "percent"
    assert [it.instruction for it in dataset.episodes()] == ["Task 0", "Task 1", "Task 0"]
    (packed,) = by_lerobot.glob("videos/*wrist/*/*.mp4")
    assert [
        it for episode in range(3) for it in payloads(dataset.layout.video("wrist", episode))
    ] == payloads(packed)
    assert contents(by_lerobot) == before
    assert "3 were there already" in cli(
        f"import {{}} {{}} --units degrees {DECLARED}", by_lerobot, tmp_path
    )
    assert len(dataset) == 3


@pytest.mark.parametrize("keyframes", ["at each episode", "only one"])
def test_packed_video_with_b_frames_is_cut_at_the_right_frames(
    cli, by_lerobot, tmp_path, keyframes
):
    source = shutil.copytree(by_lerobot, tmp_path / "source")
    pictures = [
        dialects.picture(it, frame) for it, length in enumerate(LENGTHS) for frame in range(length)
    ]
    for path in source.glob("videos/*/*/*.mp4"):
        dialects.write_video(path, pictures, 30, keyframes=[9, 23] if "each" in keyframes else [])
    said = cli(f"import {{}} {{}} --units degrees {DECLARED}", source, tmp_path / "new")
    assert ("Encoded again" in said) == (keyframes == "only one")
    assert_whole(tmp_path / "new", SO101_POSE)


def test_the_public_release_has_one_file_an_episode_and_says_nothing_of_kind_or_outcome(
    cli, eva, tmp_path
):
    cli(RADIANS + " --robot PiperX", eva, release := tmp_path / "release")
    shutil.rmtree(release / "meta/rwrl")
    for path in release.glob("data/*/*"):
        rewrite(path, lambda table: table.drop(["control_source", "intervention"]))
    info = json.loads((release / "meta/info.json").read_text())
    video = info["features"]["observation.images.camera_top"]
    video["video_info"], _ = video.pop("info"), video.pop("names")
    (release / "meta/info.json").write_text(json.dumps(info | {"extra": 1}))
    with pytest.raises(
        EvorlError, match=r"(?s)--units degrees.*--kind demonstration.*--outcome success"
    ):
        cli("import {} {}", release, tmp_path / "new")
    assert not (tmp_path / "new").exists()
    cli(
        "import {} {} --units deg --kind autonomous --outcome failure --round 2",
        release,
        tmp_path / "new",
    )
    dataset = assert_whole(tmp_path / "new", PIPERX_POSE)
    card = dataset.episode(1)
    assert (dataset.card.robot_type, card.kind, card.outcome, card.round) == (
        "bi_piperx",
        "autonomous",
        "failure",
        2,
    )


@pytest.mark.parametrize("labels", ["flag and name", "ranges"])
def test_eva_and_the_hil_release_keep_who_drove(cli, tmp_path, labels):
    def flag(episode, length):
        return (np.arange(length) >= 6) & (episode == 0) | (np.arange(length) == 3) & (episode == 1)

    ranges = [[{"start_frame": 6, "end_frame": 8}], [{"start_frame": 3, "end_frame": 3}], []]
    options = {"meta": lambda episode: {"intervention_ranges": ranges[episode]}}
    if labels == "flag and name":  # whose names lag the flag by a frame
        names = lambda *it: np.where(np.roll(flag(*it), 1), "intervention", "policy")  # noqa: E731
        options = {"columns": {"intervention": flag, "control_source": names}}
    source = dialects.eva(tmp_path / "source", "observations.state.qpos", **options)
    command = "import {} {} --units radians --outcome success"
    if labels == "ranges":
        with pytest.raises(EvorlError, match=r"--kind .* in 1 of 3 episodes"):
            cli(command, source, tmp_path / "new")
        command += " --kind autonomous"
    else:
        with pytest.raises(EvorlError, match="a policy drove in 3 episodes"):
            cli(RADIANS, source, tmp_path / "new")
    cli(command, source, tmp_path / "new")
    dataset = assert_whole(tmp_path / "new", PIPERX_POSE)
    assert [drivers(dataset, it) for it in range(3)] == ["pppppphhh", "ppphpppppppppp", "p" * 11]
    assert [(it.kind, it.takeovers) for it in dataset.episodes()] == [("intervention", 1)] * 2 + [
        ("autonomous", 0)
    ]
    assert dataset.columns(0)["intervention"].sum() == 3
    assert dataset.card.interface.fps == 15


def test_evo_rls_demonstrations_are_human_although_their_flag_is_zero(cli, tmp_path):
    def corrects(episode, frame):
        return episode == 1 and frame > 9

    more = {
        "complementary_info.is_intervention": ("float32", corrects),
        "complementary_info.collector_policy_id": (
            "string",
            lambda *it: "human" if it[0] == 0 or corrects(*it) else "pi05-r1",
        ),
    }
    home = np.arange(14.0)
    source = dialects.by_lerobot(
        tmp_path / "source", "bi_piperx_follower", PIPERX_NAMES, PIPERX_POSE - home, more=more
    )
    (episodes,) = source.glob("meta/episodes/*/*")
    rewrite(
        episodes,
        lambda it: it.append_column("episode_success", pa.array(["success", "success", "failure"])),
    )
    with pytest.raises(EvorlError, match=r"Add:\n  --zero absolute[^\n]*$"):
        cli("import {} {} --units degrees", source, tmp_path / "new")
    cli(
        f"import {{}} {{}} --units degrees --zero {','.join(map(str, home))}",
        source,
        tmp_path / "new",
    )
    dataset = assert_whole(tmp_path / "new", PIPERX_POSE)
    assert [drivers(dataset, it) for it in range(3)] == ["h" * 9, "p" * 10 + "hhhh", "p" * 11]
    assert not dataset.columns(0)["intervention"].any()
    assert [(it.kind, it.outcome, it.checkpoint) for it in dataset.episodes()] == [
        ("demonstration", "success", None),
        ("intervention", "success", "pi05-r1"),
        ("autonomous", "failure", "pi05-r1"),
    ]


def test_daggers_corrections_in_normalised_units_come_out_as_lerobot_would_read_them(cli, tmp_path):
    motors = {
        name[:-4]: {"id": i, "drive_mode": int(i == 2), "homing_offset": 0}
        | {"range_min": 700 + 50 * i, "range_max": 3300}
        for i, name in enumerate(SO101_NAMES, 1)
    }
    (tmp_path / "arm.json").write_text(json.dumps(motors))
    more = {"intervention": ("bool", lambda *_: True)}
    source = dialects.by_lerobot(
        tmp_path / "source", "so_follower", SO101_NAMES, SO101_POSE, more=more
    )
    command = "import {} {} --units normalized --outcome unlabeled"
    with pytest.raises(EvorlError, match="--calibration FILE"):
        cli(command, source, tmp_path / "new")
    cli(command + " --calibration {}", source, tmp_path / "new", tmp_path / "arm.json")

    def bus(mode):
        arm = {name: Motor(it["id"], "sts3215", mode) for name, it in motors.items()}
        return SerialMotorsBus(
            "none", arm, {name: MotorCalibration(**it) for name, it in motors.items()}
        )

    steps = bus(MotorNormMode.RANGE_M100_100)._unnormalize(dict(enumerate(SO101_POSE[:5], 1)))
    degrees = list(bus(MotorNormMode.DEGREES)._normalize(steps).values())
    dataset = Dataset(tmp_path / "new")
    assert dataset.columns(0)["observation.state"][0] == pytest.approx([*degrees, 30], abs=0.1)
    assert {(it.kind, it.outcome, it.human_frames == it.frames) for it in dataset.episodes()} == {
        ("intervention", None, True)
    }


def test_any_robot_keeps_its_cameras_and_its_other_channels(cli, tmp_path):
    arms, rest = (
        ["left_arm_joint_1", "right_arm_joint_1", "left_gripper"],
        ["torso_joint_1", "base.x"],
    )
    vectors = {
        "state.arms": (arms, lambda _, length: np.tile([0.5, -1, 0.04], (length, 1))),
        "state.body": ([*rest, "wrench.fz"], lambda _, length: np.tile([0.3, 7, 900], (length, 1))),
        "action": ([*rest, *arms], lambda _, length: np.tile([0.4, 8, 0.6, -1, 0.05], (length, 1))),
    }
    cameras = [
        f"observation.images.{name}" for name in ("head", "head-right", "left_wrist", "chest")
    ]
    source = dialects.version_2(tmp_path / "source", vectors, cameras, robot_type="r1lite")
    with pytest.raises(EvorlError, match=r"Choose with --state from: state\.arms, state\.body"):
        cli(RADIANS, source, tmp_path / "new")
    said = cli(
        RADIANS + " --gripper-units m --state state.arms --state state.body --camera chest=belly",
        source,
        tmp_path / "new",
    )
    dataset = Dataset(tmp_path / "new")
    assert dataset.card.interface.cameras == ["head", "head_right", "left_wrist", "belly"]
    assert dataset.card.interface.joint_units == dict(
        zip(rest + arms, ["raw", "raw", "deg", "deg", "mm"], strict=True)
    )
    assert dataset.columns(0)["observation.state"][0] == pytest.approx(
        [0.3, 7, 28.648, -57.296, 40], abs=1e-3
    )
    assert stock_reader(tmp_path / "new")[0]["state.body"].tolist() == pytest.approx([0.3, 7, 900])
    assert "Left in their own units: torso_joint_1, base.x" in said


@pytest.mark.parametrize(
    "names",
    [
        ["camera_top", "camera_wrist_left", "camera_wrist_right"],
        ["cam_high", "cam_left_wrist", "cam_right_wrist"],
        ["top", "left_wrist", "wrist_right_rgb"],
    ],
)
def test_spellings_of_one_set_of_cameras_come_to_the_same_names(names):
    found = camera_names([f"observation.images.{it}" for it in names], "piperx", {})
    assert list(found.values()) == ["camera_top", "camera_wrist_left", "camera_wrist_right"]
    assert list(camera_names(["top", "front"], "piperx", {}).values()) == ["top", "front"]
