"""Unattended runs of the real nodes, checked against the emulator's own log."""

import shutil
from contextlib import closing

import mujoco
import numpy as np
import pytest
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from safetensors.torch import load_file, save_file

from evorl.episodes.video import read_video
from evorl.policy.checkpoint import checkpoint_id
from evorl.robot_runtime.flight_log import read_flight_log, replay
from evorl.sim.renderer import Renderer
from evorl.sim.robots import new_world
from tests.end_to_end.live import Live, serving
from tests.rigs import REAL_VIDEOS, TASK

SCRIPTED = ("--operator", "scripted", "--episodes")


def assert_stock_lerobot_opens(run, episodes):
    theirs = LeRobotDataset("local/test", root=run.root, video_backend="pyav")
    cards = run.dataset.episodes()
    assert (theirs.num_episodes, len(theirs)) == (episodes, sum(card.frames for card in cards))
    for card in cards:
        assert (
            theirs[theirs.meta.episodes[card.episode_index]["dataset_to_index"] - 1]["task"] == TASK
        )
        for key in theirs.meta.video_keys:
            path = run.root / theirs.meta.get_video_file_path(card.episode_index, key)
            assert sum(1 for _ in read_video(path)) == card.frames


@pytest.fixture(scope="module")
def corrected(shipped, tmp_path_factory):
    """Three episodes of a policy that is bent to one side, so that it always needs a takeover."""
    folder = tmp_path_factory.mktemp("corrected")
    bent = shutil.copytree(shipped, folder / "bent")
    weights = load_file(bent / "model.safetensors")
    weights["action_out.bias"][7] += 1
    save_file(weights, bent / "model.safetensors")
    with (
        serving(bent, f"ipc://{folder}/policy") as (_, endpoint),
        closing(Live(folder, "--policy", endpoint, *SCRIPTED, "3")) as run,
    ):
        assert run.exit_status() == 0, run.output
    return run


def rows(run):
    """Each episode's number and columns, with each row's time on the emulator's clock."""
    starts_ns = [
        entry.tick.stamp_ns
        for entry in read_flight_log(run.run.logs)
        if entry.tick.take and not entry.tick.take.frame
    ]
    for episode, start_ns in enumerate(starts_ns):
        columns = run.dataset.columns(episode)
        yield episode, columns, start_ns + columns["capture_time"].astype(float) * 1e9


def test_a_run_with_a_policy_opens_in_lerobot_and_names_its_checkpoint(corrected):
    assert_stock_lerobot_opens(corrected, 3)
    for card in corrected.dataset.episodes():
        assert (card.kind, card.checkpoint) == (
            "intervention",
            checkpoint_id(corrected.folder / "bent"),
        )
    assert f"Dataset: {corrected.root}\n  3 episodes" in corrected.output


def test_action_is_what_the_arms_were_told_in_order(corrected):
    log = corrected.emulator_log("target")
    for arm, joints in (("left_follower", slice(0, 7)), ("right_follower", slice(7, 14))):
        told = np.array([entry["target"] for entry in log if entry["arm"] == arm])
        told_ns = np.array([entry["stamp_ns"] for entry in log if entry["arm"] == arm])
        for _, columns, stamps_ns in rows(corrected):
            actions, at = columns["action"][:, joints], 0
            assert np.ptp(actions, axis=0).max() > 3
            for action, stamp_ns in zip(actions, stamps_ns, strict=True):
                # From the target in force at the tick: a row that holds sends nothing new.
                at = first = max(at, np.searchsorted(told_ns, stamp_ns) - 1)
                while np.abs(told[at] - action).max() > 1e-3:
                    at += 1
                    assert at - first < 100, f"{arm} was never told {action}"


def test_the_source_changes_on_the_frame_where_control_did(corrected):
    edges = corrected.emulator_log("pedal")
    presses_ns = [edge["stamp_ns"] for edge in edges if edge["pedal"]]
    releases_ns = [edge["stamp_ns"] for edge in edges if not edge["pedal"]]
    # When the emulator saw each leader go into torque mode, and come out of it.
    freed = [it for it in corrected.emulator_log("free") if it["arm"] == "right_leader"]
    freed_ns = np.array([it["stamp_ns"] for it in freed if it["free"]])
    heard = {
        entry.tick.stamp_ns: entry.inputs.pedal[-1].pressed
        for entry in read_flight_log(corrected.run.logs)
        if entry.inputs.pedal
    }
    heard_ns, down = np.array(list(heard)), np.array(list(heard.values()))
    takeovers = 0
    for _, columns, stamps_ns in rows(corrected):
        sources, action = columns["control_source"], columns["action"]
        human = sources == "human"
        assert (human == down[np.searchsorted(heard_ns, stamps_ns + 1e4) - 1]).all()
        for frame in np.flatnonzero(human[1:] & ~human[:-1]) + 1:
            # The pedal went down, then came this row, and only then were the leaders freed.
            assert presses_ns[takeovers] < stamps_ns[frame]
            assert not ((presses_ns[takeovers] < freed_ns) & (freed_ns < stamps_ns[frame])).any()
            assert ((stamps_ns[frame] < freed_ns) & (freed_ns < releases_ns[takeovers])).sum() == 1
            assert action[frame].tolist() == action[frame - 1].tolist()
            takeovers += 1
        # Away from ramps and limits, each row's action is its source's own target.
        for source, target in (("policy", "policy_target"), ("human", "leader_target")):
            own = np.abs(np.diff(action - columns[target], axis=0)).max(axis=1) < 0.2
            assert own[sources[1:] == source].mean() > 0.3
        assert not np.diff(action, axis=0)[sources[1:] == "hold"].any()
    assert takeovers == len(presses_ns) >= 3


def test_each_rows_images_are_the_newest_that_its_tick_knew(corrected):
    shots, rig = corrected.emulator_log("qpos"), corrected.run.rig
    shots_ns, world = np.array([shot["stamp_ns"] for shot in shots]), new_world(rig, seed=0)
    known = {
        it.tick.stamp_ns: it.inputs.image_stamps_ns for it in read_flight_log(corrected.run.logs)
    }
    ticks_ns = np.array(list(known))
    episode, columns, stamps_ns = next(rows(corrected))
    with closing(Renderer(rig, world)) as renderer:

        def rendered(shot, camera):
            world.data.qpos[:] = shots[shot]["qpos"]
            mujoco.mj_forward(world.model, world.data)
            return renderer.render(camera).astype(float)

        for camera in rig.cameras:
            told_apart = 0
            for frame, image in enumerate(corrected.dataset.images(episode, camera)):
                taken_ns = stamps_ns[frame] - float(columns[f"image_age.{camera}"][frame]) * 1e9
                shot = np.abs(shots_ns - taken_ns).argmin()
                assert abs(shots_ns[shot] - taken_ns) < 1e4
                assert (
                    known[ticks_ns[np.abs(ticks_ns - stamps_ns[frame]).argmin()]][camera]
                    == shots_ns[shot]
                )
                # Draw the scene again as it was at that moment, and at the ones beside it.
                right = rendered(shot, camera)
                for wrong in (rendered(shot - 1, camera), rendered(shot + 1, camera)):
                    differs = np.abs(right - wrong).max(axis=2) > 60
                    if differs.sum() > 50:
                        assert (
                            np.abs(image - right)[differs].sum()
                            < np.abs(image - wrong)[differs].sum()
                        )
                        told_apart += 1
            assert told_apart > 20


def test_the_run_replays_through_the_arbiter_to_the_same_commands(corrected):
    recorded, replayed = zip(*replay(corrected.run.logs), strict=True)
    assert {tick.source.value for tick in recorded} == {"policy", "human", "hold"}
    assert replayed == recorded


def test_demonstrations(live):
    run = live(*SCRIPTED, "3")
    assert run.exit_status() == 0, run.output
    assert_stock_lerobot_opens(run, 3)
    assert {(it.kind, it.outcome) for it in run.dataset.episodes()} == {
        ("demonstration", "success")
    }


@pytest.mark.skipif(not REAL_VIDEOS.is_dir(), reason="needs the agilex_v21 recording")
def test_real_frames_at_640_by_480_pass_through_the_whole_chain(live, policy):
    names = {
        "camera_top": "high",
        "camera_wrist_left": "left_wrist",
        "camera_wrist_right": "right_wrist",
    }
    paths = {
        it: REAL_VIDEOS / f"observation.images.cam_{name}/episode_000000.mp4"
        for it, name in names.items()
    }
    cameras = {camera: {"source": "video", "path": path} for camera, path in paths.items()}
    run = live("--policy", policy, *SCRIPTED, "1", cameras=cameras)
    assert run.exit_status() == 0, run.output
    assert_stock_lerobot_opens(run, 1)
    assert {"policy", "human"} <= set(run.dataset.columns(0)["control_source"])
    for camera, path in paths.items():
        source = np.array([image[::8, ::8].copy() for image in read_video(path)], np.float32)
        for image in list(run.dataset.images(0, camera))[::20]:
            assert image.shape == (480, 640, 3)
            error = np.square(source - image[::8, ::8]).mean(axis=(1, 2, 3)).min()
            assert 10 * np.log10(255**2 / error) > 33
