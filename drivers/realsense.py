"""The colour stream of a RealSense camera."""

import time
from contextlib import suppress
from typing import Any

import numpy as np

from evorl.spec.errors import DeviceError
from evorl.spec.images import encode_jpeg
from evorl.spec.rig import Camera
from evorl.spec.tick import NS_PER_S, Shot

READ_TIMEOUT_MS = 2000


def _library() -> Any:
    try:
        import pyrealsense2
    except ImportError as error:
        raise DeviceError(
            f"a RealSense needs evorl's `realsense` extra, and libusb ({error})"
        ) from error
    return pyrealsense2


def realsense_serials() -> list[str]:
    rs = _library()
    return [device.get_info(rs.camera_info.serial_number) for device in rs.context().devices]


class RealSenseCamera:
    def __init__(self, camera: Camera, fps: int, context: Any = None) -> None:
        self._rs = rs = _library()
        self._name = f"RealSense {camera.serial}"
        self._frames = rs.frame_queue(2)  # it drops the oldest
        try:
            self._sensor, profile = self._find(context or rs.context(), camera, fps)
            self._set_controls(camera)
            self._sensor.open(profile)
            self._sensor.start(self._frames)
        except RuntimeError as error:
            raise DeviceError(f"cannot start {self._name}: {error}") from error

    def read(self) -> Shot:
        has_frame, frame = self._frames.try_wait_for_frame(READ_TIMEOUT_MS)
        if not has_frame:
            raise DeviceError(f"{self._name} sends no frames; replug it, into a USB 3 port")
        stamp_ns = time.monotonic_ns()
        if frame.get_frame_timestamp_domain() != self._rs.timestamp_domain.hardware_clock:
            age_ns = time.time_ns() - round(frame.get_timestamp() * 1e6)
            stamp_ns -= age_ns if 0 <= age_ns < NS_PER_S else 0  # unless the wall clock stepped
        return Shot(stamp_ns, encode_jpeg(np.asanyarray(frame.as_video_frame().get_data())))

    def close(self) -> None:
        for step in (self._sensor.stop, self._sensor.close):
            with suppress(RuntimeError):  # it may have been unplugged
                step()

    def _find(self, context: Any, camera: Camera, fps: int) -> tuple[Any, Any]:
        """A D405's colour comes from its depth sensor, so look at them all."""
        rs = self._rs
        for device in context.devices:
            if device.get_info(rs.camera_info.serial_number) == camera.serial:
                break
        else:
            raise DeviceError(f"{self._name} is not plugged in")
        offered = {
            (video.width(), video.height(), profile.fps()): (sensor, profile)
            for sensor in device.sensors
            for profile in sensor.profiles
            if (profile.stream_type(), profile.format()) == (rs.stream.color, rs.format.rgb8)
            for video in [profile.as_video_stream_profile()]
        }
        quick_enough = sorted(mode for mode in offered if mode[2] >= fps)
        for mode in quick_enough:
            if mode[:2] == (camera.width_px, camera.height_px):
                return offered[mode]
        sizes = ", ".join(dict.fromkeys(f"{width}×{height}" for width, height, _ in quick_enough))
        raise DeviceError(
            f"{self._name} cannot give {camera.width_px}×{camera.height_px} at {fps} fps on this "
            f"USB port; it offers {sizes or 'no size'}"
        )

    def _set_controls(self, camera: Camera) -> None:
        option, sensor = self._rs.option, self._sensor
        if camera.exposure_ms is not None:
            units_per_ms = 1000 if sensor.is_depth_sensor() else 10
            sensor.set_option(option.enable_auto_exposure, 0)
            sensor.set_option(option.exposure, round(camera.exposure_ms * units_per_ms))
        if camera.white_balance_k is not None:
            sensor.set_option(option.enable_auto_white_balance, 0)
            sensor.set_option(option.white_balance, round(camera.white_balance_k, -1))
