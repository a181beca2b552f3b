"""Recording three 640×480 cameras in real time, beside LeRobot's writer.

python -m benchmarks.recording TOP LEFT RIGHT [--takes 3]

CPU runs from the first frame until the last episode is encoded. Ours starts from the cameras'
JPEGs; LeRobot is handed them already decoded.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import psutil

from benchmarks.footage import CAMERAS, FPS, Studio, in_a_new_process, jpegs_of, parser_with_videos
from evorl.episodes.layout import Layout, video_key
from evorl.spec.images import decode_jpeg

LEROBOT = {
    "LeRobot, default": ({"image_writer_threads": 4 * len(CAMERAS)}, {}),
    "LeRobot, streaming AV1": ({"streaming_encoding": True, "encoder_drop_on_full": False}, {}),
    "LeRobot, streaming h264": (
        {"streaming_encoding": True, "encoder_drop_on_full": False},
        {"vcodec": "h264"},
    ),
}


def cpu_s() -> float:
    us = psutil.Process()
    return sum(sum(it.cpu_times()[:4]) for it in (us, *us.children(recursive=True)))


def timed(takes: list[list], add_frame, end_take, finish) -> dict:
    start_s, lateness_s, waits_s = cpu_s(), [], []
    for *frames, ending in takes:
        first_s = time.monotonic()
        for number, frame in enumerate(frames):
            time.sleep(max(0, first_s + number / FPS - time.monotonic()))
            lateness_s.append(time.monotonic() - first_s - number / FPS)
            add_frame(frame)
        ended_s = time.monotonic()
        end_take(ending)
        waits_s.append(time.monotonic() - ended_s)
    finish()
    return {
        "cpu": (cpu_s() - start_s) * FPS / len(lateness_s),
        "wait_s": max(waits_s),
        "late_ms": np.percentile(lateness_s, 99) * 1000,
    }


def ours(root: Path, jpegs: dict, takes: int) -> dict:
    studio = Studio(root, jpegs)
    ticks = [list(studio.take(len(jpegs[CAMERAS[0]]))) for _ in range(takes)]

    def finish() -> None:
        while Layout(root).unpublished():
            time.sleep(0.1)

    with subprocess.Popen([sys.executable, "-m", "evorl.robot_runtime.publisher", root]) as encoder:
        time.sleep(3)  # nobody's imports are counted
        result = timed(ticks, studio.store, studio.store, finish)
        encoder.terminate()
    return result


def lerobot(root: Path, jpegs: dict, takes: int, options: dict, encoder: dict) -> dict:
    from lerobot.configs.video import RGBEncoderConfig
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # its encoders' logs
    vector = {"dtype": "float32", "shape": (14,), "names": None}
    video = {"dtype": "video", "shape": (480, 640, 3), "names": ["height", "width", "channels"]}
    keys = [video_key(camera) for camera in CAMERAS]
    features = {"action": vector, "observation.state": vector} | dict.fromkeys(keys, video)
    dataset = LeRobotDataset.create(
        "local/benchmark", FPS, features, root, rgb_encoder=RGBEncoderConfig(**encoder), **options
    )
    pose = np.zeros(14, np.float32)
    frames = [
        dict(zip(keys, map(decode_jpeg, views), strict=True))
        | {"action": pose, "observation.state": pose, "task": "Insert the screw"}
        for views in zip(*jpegs.values(), strict=True)
    ]
    return timed(
        [[*frames, None]] * takes,
        lambda frame: dataset.add_frame(dict(frame)),
        lambda _: dataset.save_episode(),
        dataset.finalize,
    )


def psnr_db(root: Path, jpegs: dict) -> float:
    """Of the first take, in RGB, against the decoded JPEGs."""
    errors = []
    for camera in CAMERAS:
        with av.open(str(Layout(root).video(camera, 0))) as container:
            for jpeg, frame in zip(jpegs[camera], container.decode(video=0), strict=False):
                error = frame.to_ndarray(format="rgb24").astype(np.float32) - decode_jpeg(jpeg)
                errors.append(np.square(error).mean())
    return 10 * np.log10(255**2 / np.mean(errors))


def main() -> None:
    parser = parser_with_videos(__doc__)
    parser.add_argument("--takes", type=int, default=3)
    arguments = parser.parse_args()
    jpegs = jpegs_of(arguments.videos)
    recorded_s = arguments.takes * len(jpegs[CAMERAS[0]]) / FPS
    contenders = {"evorl": (ours,)} | {name: (lerobot, *it) for name, it in LEROBOT.items()}
    print(f"{'Recorder':24} CPU s/s  worst wait  p99 lateness     PSNR     video")
    for name, (record, *options) in contenders.items():
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder, "dataset")
            seen = in_a_new_process(record, root, jpegs, arguments.takes, *options)
            gb_per_hour = sum(it.stat().st_size for it in root.rglob("*.mp4")) * 3.6e-6 / recorded_s
            print(
                f"{name:24} {seen['cpu']:7.3f} {seen['wait_s']:9.3f} s {seen['late_ms']:10.1f} ms "
                f"{psnr_db(root, jpegs):5.1f} dB {gb_per_hour:4.1f} GB/h"
            )


if __name__ == "__main__":
    main()
