"""Takes of real video, for the dataset benchmarks to put through the recorder."""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from evorl.episodes.video import read_video
from evorl.robot_runtime.recorder import Recorder
from evorl.spec.control import Event
from evorl.spec.images import encode_jpeg
from tests.rigs import new_run
from tests.robot_runtime.bench import Bench

FPS, SIZE_PX = 30, (640, 480)
CAMERAS = ["camera_top", "camera_wrist_left", "camera_wrist_right"]


def parser_with_videos(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("videos", nargs=3, type=Path, help="640×480 MP4s: top, left and right")
    return parser


def jpegs_of(videos: list[Path]) -> dict[str, list[bytes]]:
    """As the cameras would send them."""
    return {
        camera: [encode_jpeg(image) for image in read_video(path)]
        for camera, path in zip(CAMERAS, videos, strict=True)
    }


class Studio:
    """The real arbiter and recorder, between ideal arms and the footage."""

    def __init__(self, root: Path, jpegs, name="run", on_saved=lambda _: None) -> None:
        bench = Bench(has_policy=False, size_px=SIZE_PX, control={"episode_limit_s": 7200})
        self._bench, self._jpegs = bench.reach("reset"), jpegs
        run = new_run(self._bench.rig, root, id=name, wall_minus_monotonic_ns=time.time_ns())
        self.recorder = Recorder(run, on_saved)

    def take(self, frames: int):
        """Its ticks, and the one that ends it."""
        bench = self._bench
        for frame in range(frames + 1):
            bench.leader[0] += 0.3 if frame // 100 % 2 else -0.3
            yield bench.step(*{0: [Event.START], frames: [Event.SUCCESS]}.get(frame, []))
            del bench.ticks[:-1], bench.inputs[:]

    def store(self, tick) -> None:
        frame = tick.take.frame if tick.take else 0
        for camera, jpegs in self._jpegs.items():
            self.recorder.add_image(camera, tick.stamp_ns, jpegs[frame % len(jpegs)])
        self.recorder.add_tick(tick)
        self.recorder.write(tick.stamp_ns)

    def record(self, frames: int) -> None:
        for tick in self.take(frames):
            self.store(tick)


def peak_mb(process_id: int | str = "self") -> float:
    status = Path(f"/proc/{process_id}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def in_a_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
