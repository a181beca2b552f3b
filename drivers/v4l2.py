"""A USB camera, through OpenCV's V4L2 backend. Its own JPEGs are passed on undecoded."""

import os
import time
from pathlib import Path
from typing import cast

import cv2

from evorl.spec.arrays import Image
from evorl.spec.errors import DeviceError
from evorl.spec.images import encode_jpeg
from evorl.spec.rig import Camera
from evorl.spec.tick import NS_PER_S, Shot

MJPG = cv2.VideoWriter.fourcc(*"MJPG")
MANUAL_EXPOSURE = 1  # V4L2_EXPOSURE_MANUAL
EXPOSURE_UNITS_PER_MS = 10
MAX_BAD_FRAMES = 15  # in a row


class V4l2Camera:
    def __init__(self, path: Path, camera: Camera, fps: int) -> None:
        if not path.exists():
            raise DeviceError(f"{path} is not plugged in")
        if not os.access(path, os.R_OK | os.W_OK):
            raise DeviceError(f"no permission to use {path}; join the `video` group")
        # OpenCV would wait ten seconds for each frame of a camera that has hung.
        os.environ.setdefault("OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT", "2")
        self._path = path
        self._capture = cv2.VideoCapture(str(path), cv2.CAP_V4L2)
        try:
            if not self._capture.isOpened():
                raise DeviceError(f"cannot open {path}; close any other program that uses it")
            self._is_jpeg = self._set_format(camera, fps)
            self._set_controls(camera)
        except DeviceError:
            self.close()
            raise

    def read(self) -> Shot:
        for _ in range(MAX_BAD_FRAMES):
            has_frame, frame = self._capture.read()
            if not has_frame:
                raise DeviceError(
                    f"{self._path} sends no frames; replug it, or give it a USB port of its own"
                )
            if not self._is_jpeg:
                return Shot(self._stamp_ns(), encode_jpeg(cast(Image, frame[..., ::-1])))
            # Cameras pad their frames, and send cut ones when the bus is short of room.
            jpeg = frame.tobytes()
            end = jpeg.rfind(b"\xff\xd9")
            if jpeg.startswith(b"\xff\xd8") and end > 0:
                return Shot(self._stamp_ns(), jpeg[: end + 2])
        raise DeviceError(f"{self._path} sends only damaged frames; try another cable or USB port")

    def close(self) -> None:
        self._capture.release()

    def _set_format(self, camera: Camera, fps: int) -> bool:
        """Whether the camera compresses. Three that do not will overrun one USB bus."""
        capture, size = self._capture, (camera.width_px, camera.height_px)
        capture.set(cv2.CAP_PROP_FOURCC, MJPG)
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, size[0])
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, size[1])
        capture.set(cv2.CAP_PROP_FPS, fps)
        given = capture.get(cv2.CAP_PROP_FRAME_WIDTH), capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
        if given != size:
            raise DeviceError(
                f"{self._path} cannot give {size[0]}×{size[1]}; its nearest size is "
                f"width_px: {given[0]:.0f}, height_px: {given[1]:.0f}"
            )
        is_jpeg = capture.get(cv2.CAP_PROP_FOURCC) == MJPG
        return is_jpeg and capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)

    def _set_controls(self, camera: Camera) -> None:
        if camera.exposure_ms is not None:
            self._capture.set(cv2.CAP_PROP_AUTO_EXPOSURE, MANUAL_EXPOSURE)
            self._fix(
                "exposure_ms", cv2.CAP_PROP_EXPOSURE, camera.exposure_ms, EXPOSURE_UNITS_PER_MS
            )
        if camera.white_balance_k is not None:
            self._capture.set(cv2.CAP_PROP_AUTO_WB, 0)
            self._fix("white_balance_k", cv2.CAP_PROP_WB_TEMPERATURE, camera.white_balance_k, 1)

    def _fix(self, setting: str, control: int, value: float, units_per_value: int) -> None:
        """A camera clamps what it cannot do without a word, so read it back."""
        if not self._capture.set(control, round(value * units_per_value)):
            raise DeviceError(f"{self._path} cannot fix its {setting}; remove that setting")
        taken = self._capture.get(control) / units_per_value
        if abs(taken - value) > 0.05 * value:
            raise DeviceError(
                f"{self._path} cannot do {setting}: {value:g}; its nearest is {taken:g}"
            )

    def _stamp_ns(self) -> int:
        """The driver's own stamp, which UVC takes from the monotonic clock. Others may not."""
        now_ns = time.monotonic_ns()
        stamp_ns = round(self._capture.get(cv2.CAP_PROP_POS_MSEC) * 1e6)
        return stamp_ns if now_ns - 10 * NS_PER_S < stamp_ns <= now_ns else now_ns
