"""Recording takes from the arbiter's bench, with images whose brightness says which they are."""

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from evorl.episodes.dataset import Dataset
from evorl.episodes.publish import publish_all
from evorl.robot_runtime.recorder import Recorder
from evorl.spec.control import Event
from evorl.spec.images import encode_jpeg
from tests.rigs import new_run
from tests.robot_runtime.bench import Bench

SIZE_PX = (64, 48)


def brightness(tick_index):
    return 20 + tick_index % 20 * 10


def jpeg_of(tick_index):
    return encode_jpeg(np.full((48, 64, 3), brightness(tick_index), np.uint8))


def feed(recorder, ticks, lose=lambda tick, camera: False, image=jpeg_of):
    """Each tick comes before its images, as it may over ROS."""
    for tick in ticks:
        recorder.add_tick(tick)
        recorder.write(tick.stamp_ns)
        for camera, stamp_ns in tick.image_stamps_ns.items():
            if stamp_ns == tick.stamp_ns and not lose(tick, camera):
                recorder.add_image(camera, stamp_ns, image(tick.index))
        recorder.write(tick.stamp_ns)


def corrected_take(ending=Event.SUCCESS):
    bench = Bench(size_px=SIZE_PX).reach("human")
    bench.leader[1] += 20
    bench.run(8)
    bench.pedal_down = False
    bench.run(20)
    if ending:
        bench.step(ending)
    return bench


def recorder_for(bench, root, **changes):
    return Recorder(new_run(bench.rig, root, **{"policy": "server"} | changes))


def record(bench, root, **changes):
    feed(recorder_for(bench, root, **changes), bench.ticks)
    return published(root)


def published(root):
    dataset = Dataset(root)
    publish_all(dataset)
    return dataset


def stock_reader(root):
    return LeRobotDataset("local/test", root=root, video_backend="pyav")


def contents(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}
