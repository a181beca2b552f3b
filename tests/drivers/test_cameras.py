from contextlib import closing

import numpy as np
import pytest

from evorl.drivers.cameras import VideoCamera
from evorl.episodes.video import VideoWriter
from evorl.spec.errors import DeviceError
from evorl.spec.images import decode_jpeg, encode_jpeg
from evorl.spec.rig import Camera

COLOURS = [(250, 5, 5), (5, 250, 5), (5, 5, 250)]


@pytest.fixture
def clip(tmp_path):
    video = VideoWriter(tmp_path / "a:clip.mp4", (64, 48), 30)
    for colour in COLOURS:
        video.write(encode_jpeg(np.full((48, 64, 3), colour, np.uint8)))
    video.close()
    return tmp_path / "a:clip.mp4"


def test_a_video_plays_in_a_loop_in_its_own_colours_and_no_faster_than_the_rig(clip):
    with closing(
        VideoCamera(Camera(source="video", path=clip, width_px=64, height_px=48), 60)
    ) as camera:
        shots = [camera.read() for _ in range(7)]
    seen = [decode_jpeg(shot.jpeg)[0, 0] for shot in shots]
    assert np.abs(np.subtract(seen, (COLOURS * 3)[:7])).max() <= 6
    assert shots[-1].stamp_ns - shots[0].stamp_ns >= 5e9 / 60 - 1e3


def test_a_video_of_another_size_is_refused(clip):
    with pytest.raises(DeviceError, match="is 64×48, but the rig file says 640×480"):
        VideoCamera(Camera(source="video", path=clip), 30).read()
