"""Random samples of three views for each CPU second, beside `LeRobotDataset` on the same files.

python -m benchmarks.loading TOP LEFT RIGHT [--episodes 40]

A sample has a state, 50 actions and the task. Our views are fitted to 224 px; LeRobot's are not.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from benchmarks.footage import CAMERAS, FPS, Studio, jpegs_of, parser_with_videos
from evorl.episodes.dataset import Dataset
from evorl.episodes.publish import publish_all
from evorl.episodes.reader import FrameReader
from evorl.spec.views import View
from evorl.training.settings import Resources

STEPS, SIZE_PX, BATCH, TIMED_CPU_S = 50, 224, 32, 8


def report(name: str, load, frames: int) -> None:
    random = np.random.default_rng(0)
    for _ in range(4):
        load(random.integers(frames, size=BATCH))
    start_s, samples = time.process_time(), 0
    while (spent_s := time.process_time() - start_s) < TIMED_CPU_S:
        load(random.integers(frames, size=BATCH))
        samples += BATCH
    print(f"{name:40} {samples / spent_s:6.0f} samples a CPU second")


def compare(root: Path, cache: Path) -> None:
    reader = FrameReader([Dataset(root)], view=View.square(SIZE_PX))
    everything = reader.select()
    ahead = {"action": [step / FPS for step in range(STEPS)]}
    for backend in ("torchcodec", "pyav"):
        theirs = LeRobotDataset("local/it", root, delta_timestamps=ahead, video_backend=backend)
        report(
            f"LeRobot, {backend}",
            lambda indices, theirs=theirs: [theirs[index] for index in indices.tolist()],
            len(reader),
        )

    def ours(indices):
        chunks = reader.chunks(indices, STEPS, everything)
        return reader.images(indices), reader.states(indices), reader.tasks(indices), chunks

    report("evorl", ours, len(reader))
    start_s = time.process_time()
    list(reader.cache_images(cache, everything, Resources().cache_gb * 1e9))
    rate = len(reader) / (time.process_time() - start_s)
    gb_per_hour = sum(it.stat().st_size for it in cache.iterdir()) * FPS * 3.6e-6 / len(reader)
    report("evorl, with its frame cache", ours, len(reader))
    whole_bytes = sum(it.stat().st_size for it in cache.iterdir())
    for title, share in (("half of the frames", 0.5), ("no frame", 0)):
        list(reader.cache_images(cache, everything, share * whole_bytes))
        report(f"evorl, with room for {title}", ours, len(reader))
    print(f"The cache fills at {rate:.0f} samples a CPU second, and takes {gb_per_hour:.1f} GB/h.")


def main() -> None:
    parser = parser_with_videos(__doc__)
    parser.add_argument("--episodes", type=int, default=40)
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # as in a loader's worker
    jpegs = jpegs_of(arguments.videos)
    with tempfile.TemporaryDirectory() as folder:
        studio = Studio(root := Path(folder, "dataset"), jpegs)
        for _ in range(arguments.episodes):
            studio.record(len(jpegs[CAMERAS[0]]))
            publish_all(Dataset(root))
        compare(root, Path(folder, "cache"))


if __name__ == "__main__":
    main()
