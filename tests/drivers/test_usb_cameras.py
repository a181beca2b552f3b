"""V4L2 against a stand-in for OpenCV's capture, and RealSense against the library's own mock."""

import time
from contextlib import closing

import cv2
import numpy as np
import pytest

from evorl.drivers.realsense import RealSenseCamera
from evorl.drivers.v4l2 import MJPG, V4l2Camera
from evorl.spec.errors import DeviceError
from evorl.spec.images import decode_jpeg, encode_jpeg
from evorl.spec.rig import Camera

RED = np.full((480, 640, 3), (250, 5, 5), np.uint8)
JPEG = encode_jpeg(RED)
YUYV = cv2.VideoWriter.fourcc(*"YUYV")


class Webcam:
    """As OpenCV's cap_v4l.cpp behaves: YUYV unless told, and values clamped without a word."""

    formats, frames = (YUYV, MJPG), ()

    def __init__(self, _path, _backend):
        self.values = {cv2.CAP_PROP_FOURCC: YUYV, cv2.CAP_PROP_CONVERT_RGB: 1}
        self.values |= {cv2.CAP_PROP_AUTO_EXPOSURE: 3, cv2.CAP_PROP_AUTO_WB: 1}
        self._frames = iter(self.frames)
        Webcam.last = self

    def set(self, name, value):
        values = self.values
        refused = {
            cv2.CAP_PROP_FOURCC: value not in self.formats,
            cv2.CAP_PROP_EXPOSURE: values[cv2.CAP_PROP_AUTO_EXPOSURE] != 1,
            cv2.CAP_PROP_WB_TEMPERATURE: values[cv2.CAP_PROP_AUTO_WB],
        }
        most = {cv2.CAP_PROP_FRAME_WIDTH: 640, cv2.CAP_PROP_WB_TEMPERATURE: 6500}
        if not refused.get(name):
            values[name] = min(value, most.get(name, value))
        return not refused.get(name)

    def get(self, name):
        return float(self.values.get(name, 0))

    def read(self):
        if (frame := next(self._frames, None)) is None:
            return False, None
        self.values[cv2.CAP_PROP_POS_MSEC] = time.monotonic() * 1000 - 40
        converts = self.values[cv2.CAP_PROP_CONVERT_RGB]
        return True, RED[..., ::-1].copy() if converts else np.frombuffer(frame, np.uint8)[None]

    def isOpened(self):  # noqa: N802
        return True

    def release(self):
        pass


@pytest.fixture
def webcam(monkeypatch, tmp_path):
    def plug_in(frames=(JPEG,), formats=(YUYV, MJPG), **settings):
        monkeypatch.setattr(
            cv2, "VideoCapture", type("Model", (Webcam,), {"formats": formats, "frames": frames})
        )
        (tmp_path / "video0").touch()
        return V4l2Camera(tmp_path / "video0", Camera(source="v4l2", path="x", **settings), 30)

    return plug_in


def test_the_cameras_own_bytes_pass_through_with_its_own_stamp(webcam):
    camera, before_ns = webcam([JPEG + bytes(100)]), time.monotonic_ns()
    shot = camera.read()
    assert shot.jpeg == JPEG
    assert before_ns - 41e6 < shot.stamp_ns < time.monotonic_ns() - 39e6


def test_cut_frames_are_skipped_and_silence_is_an_error(webcam):
    camera = webcam([JPEG[:900], b"", JPEG])
    assert camera.read().jpeg == JPEG
    with pytest.raises(DeviceError, match="sends no frames"):
        camera.read()
    with pytest.raises(DeviceError, match="only damaged frames"):
        webcam([JPEG[:900]] * 99).read()


def test_a_camera_that_cannot_compress_keeps_its_colours(webcam):
    assert decode_jpeg(webcam(formats=(YUYV,)).read().jpeg)[0, 0] == pytest.approx(RED[0, 0], abs=4)


def test_exposure_and_white_balance_are_fixed(webcam):
    webcam(exposure_ms=8.5, white_balance_k=4600)
    values = Webcam.last.values
    assert (values[cv2.CAP_PROP_EXPOSURE], values[cv2.CAP_PROP_WB_TEMPERATURE]) == (85, 4600)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"width_px": 1280}, "cannot give 1280×480; its nearest size is width_px: 640"),
        ({"white_balance_k": 9000}, "cannot do white_balance_k: 9000; its nearest is 6500"),
    ],
)
def test_what_a_camera_quietly_changes_is_an_error(webcam, settings, cause):
    with pytest.raises(DeviceError, match=cause):
        webcam(**settings)


def test_a_missing_or_foreign_device_is_named(tmp_path):
    camera = Camera(source="v4l2", path="x")
    with pytest.raises(DeviceError, match="video9 is not plugged in"):
        V4l2Camera(tmp_path / "video9", camera, 30)
    (tmp_path / "video9").touch()
    with pytest.raises(DeviceError, match=r"cannot open .*video9"):
        V4l2Camera(tmp_path / "video9", camera, 30)


class SoftwareRealSense:
    """It stands for a context too, so that no real device is looked for."""

    def __init__(self, rs):
        self._rs, self._device = rs, rs.software_device()
        self.devices = [self._device]
        self._device.register_info(rs.camera_info.serial_number, "0123")
        self.sensor = self._device.add_sensor("RGB Camera")
        stream = rs.video_stream()
        stream.type, stream.fmt, stream.bpp = rs.stream.color, rs.format.rgb8, 3
        stream.width, stream.height, stream.fps = 640, 480, 30
        self._profile = self.sensor.add_video_stream(stream).as_video_stream_profile()
        for option, most in [
            (rs.option.enable_auto_exposure, 1),
            (rs.option.enable_auto_white_balance, 1),
            (rs.option.exposure, 10000),
            (rs.option.white_balance, 6500),
        ]:
            limits = rs.option_range()
            limits.min, limits.max, limits.step, limits.default = 0, most, 1, 1
            self.sensor.add_option(option, limits, True)

    def capture(self, age_ms):
        frame = self._rs.software_video_frame()
        frame.bpp, frame.stride, frame.profile = 3, 640 * 3, self._profile
        frame.pixels, frame.domain = RED.copy(), self._rs.timestamp_domain.global_time
        frame.timestamp = time.time() * 1000 - age_ms
        self.sensor.on_video_frame(frame)


@pytest.fixture
def realsense():
    return SoftwareRealSense(pytest.importorskip("pyrealsense2", exc_type=ImportError))


def test_a_realsense_gives_its_colours_and_takes_its_settings(realsense):
    camera = Camera(source="realsense", serial="0123", exposure_ms=8.5, white_balance_k=4600)
    with closing(RealSenseCamera(camera, 15, realsense)) as source:
        before_ns = time.monotonic_ns()
        realsense.capture(age_ms=40)
        shot = source.read()
    assert decode_jpeg(shot.jpeg)[0, 0] == pytest.approx(RED[0, 0], abs=4)
    assert shot.stamp_ns == pytest.approx(
        before_ns - 40e6, abs=time.monotonic_ns() - before_ns + 1e6
    )
    options = realsense.sensor.get_supported_options()
    assert sorted(realsense.sensor.get_option(it) for it in options if "queue" not in it.name) == [
        0,
        0,
        85,
        4600,
    ]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"serial": "9"}, "RealSense 9 is not plugged in"),
        ({"serial": "0123", "width_px": 320}, "cannot give 320×480 at 30 fps.*offers 640×480"),
        ({"serial": "0123", "white_balance_k": 9000}, "cannot start RealSense 0123"),
    ],
)
def test_a_realsense_that_cannot_serve_says_why(realsense, settings, cause):
    with pytest.raises(DeviceError, match=cause):
        RealSenseCamera(Camera(source="realsense", **settings), 30, realsense)
