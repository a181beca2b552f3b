"""Small datasets as other programs write them. Each frame's brightness says which one it is."""

import json

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from evorl.spec.embodiment import PIPERX, SO101, side_by_side

DECLARED = "--kind demonstration --outcome success"
RADIANS = f"import {{}} {{}} --units radians {DECLARED}"
LENGTHS = 9, 14, 11
PIPERX_NAMES = side_by_side({"left": PIPERX, "right": PIPERX}).names
SO101_NAMES = side_by_side({"right": SO101}).names
EVA_NAMES = [
    f"{side}.{it}" for side in ("left", "right") for it in (*map("j{}".format, range(6)), "gripper")
]
PIPERX_POSE = np.array([10.0, 70, -60, 10, -20, 30, 40] * 2) + np.repeat([0, 5], 7)
SO101_POSE = np.array([10.0, -50, 40, 60, -20, 30])
VIDEO_PATH = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
TO_SI = np.tile(PIPERX.si_per_unit, 2)


def brightness(episode, frame):
    return 30 + 7 * episode + 13 * frame


def poses(pose, episode, length):
    return pose + episode + np.arange(length)[:, None] * 0.5


def picture(episode, frame):
    return np.full((64, 96, 3), brightness(episode, frame), np.uint8)


def by_lerobot(root, robot_type, names, pose, cameras=("top",), more=None):
    """LeRobot's own writer: all episodes in one table, and one AV1 file for each camera.

    `more` maps a column to its type and to a function of the episode and the frame.
    """
    vector = {"dtype": "float32", "shape": (len(names),), "names": names}
    video = {"dtype": "video", "shape": (64, 96, 3), "names": ["height", "width", "channels"]}
    features = {"action": vector, "observation.state": vector}
    features |= {f"observation.images.{camera}": video for camera in cameras}
    features |= {
        name: {"dtype": it, "shape": (1,), "names": None} for name, (it, _) in (more or {}).items()
    }
    dataset = LeRobotDataset.create(
        "local/source",
        30,
        features,
        root,
        robot_type,
        streaming_encoding=True,
        encoder_drop_on_full=False,
    )
    for episode, length in enumerate(LENGTHS):
        for frame, state in enumerate(poses(pose, episode, length).astype(np.float32)):
            row = {"observation.state": state, "action": state + 1, "task": f"Task {episode % 2}"}
            row |= {f"observation.images.{camera}": picture(episode, frame) for camera in cameras}
            for name, (dtype, value) in (more or {}).items():
                cell = value(episode, frame)
                row[name] = cell if dtype == "string" else np.array([cell], dtype)
            dataset.add_frame(row)
        dataset.save_episode()
    dataset.finalize()
    return root


def write_video(path, pictures, fps, keyframes=()):
    """With B-frames and one keyframe, as x264 does unless told otherwise."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream(
            "libx264",
            rate=fps,
            options={"crf": "12", "x264-params": "scenecut=0:b-adapt=0"} | {"forced-idr": "1"},
        )
        stream.height, stream.width = pictures[0].shape[:2]
        for number, image in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(image, "rgb24").reformat(format="yuv420p")
            frame.pict_type = av.video.frame.PictureType["I" if number in keyframes else "NONE"]
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def version_2(root, vectors, cameras, *, robot_type, fps=15, columns=None, meta=None):
    """`vectors` maps a column to its names and pose. The others are functions of the episode."""
    features = {
        name: {"dtype": "float32", "shape": [len(it)], "names": [it]}
        for name, (it, _) in vectors.items()
    }
    features |= {key: {"dtype": "video", "shape": [64, 96, 3], "video_info": {}} for key in cameras}
    (root / "meta").mkdir(parents=True)
    (root / "data/chunk-000").mkdir(parents=True)
    episodes = []
    for episode, length in enumerate(LENGTHS):
        table = {
            name: pa.array(
                pose(episode, length).astype(np.float32).tolist(), pa.list_(pa.float32())
            )
            for name, (_, pose) in vectors.items()
        }
        table |= {"timestamp": np.arange(length) / fps, "frame_index": np.arange(length)}
        table |= {"episode_index": [episode] * length, "task_index": [0] * length}
        table |= {name: values(episode, length) for name, values in (columns or {}).items()}
        pq.write_table(pa.table(table), root / f"data/chunk-000/episode_{episode:06d}.parquet")
        for key in cameras:
            path = root / f"videos/chunk-000/{key}/episode_{episode:06d}.mp4"
            write_video(path, [picture(episode, frame) for frame in range(length)], fps)
        episodes.append(
            {"episode_index": episode, "length": length} | (meta(episode) if meta else {})
        )
    features |= {
        name: {"dtype": "string" if "source" in name else "bool", "shape": [1]}
        for name in columns or {}
    }
    info = {
        "codebase_version": "v2.1",
        "robot_type": robot_type,
        "total_episodes": len(LENGTHS),
        "fps": fps,
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": VIDEO_PATH,
        "features": features,
    }
    (root / "meta/info.json").write_text(json.dumps(info))
    (root / "meta/episodes.jsonl").write_text("".join(f"{json.dumps(it)}\n" for it in episodes))
    (root / "meta/tasks.jsonl").write_text(json.dumps({"task_index": 0, "task": "Scoop it"}))
    return root


def eva(root, state="observation.qpos", **options):
    def pose(offset):
        return lambda episode, length: (poses(PIPERX_POSE, episode, length) + offset) * TO_SI

    vectors = {state: (EVA_NAMES, pose(0)), "action.qpos": (EVA_NAMES, pose(1))}
    return version_2(
        root, vectors, ["observation.images.cam_high"], robot_type="agile_x", **options
    )


def rewrite(path, change):
    pq.write_table(change(pq.read_table(path)), path)
