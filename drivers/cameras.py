"""Sources of JPEG frames, each stamped with its capture time."""

import struct
import time
from collections.abc import Generator
from pathlib import Path
from typing import Protocol, cast

import av

from evorl.drivers.sim_socket import connect_unix
from evorl.spec.arrays import Image
from evorl.spec.errors import DeviceError
from evorl.spec.images import encode_jpeg
from evorl.spec.rig import Camera
from evorl.spec.tick import NS_PER_S, Shot

CAPTURE_STAMP = struct.Struct("<q")
MAX_FRAME_BYTES = 1 << 20
READ_TIMEOUT_S = 0.5


class FrameSource(Protocol):
    def read(self) -> Shot:
        """Wait for the next frame. Raises DeviceError rather than wait for long."""

    def close(self) -> None: ...


class SimCamera:
    def __init__(self, path: Path) -> None:
        self._connection = connect_unix(path)
        self._connection.settimeout(READ_TIMEOUT_S)
        self._buffer = memoryview(bytearray(MAX_FRAME_BYTES))

    def read(self) -> Shot:
        try:
            size = self._connection.recv_into(self._buffer)
        except OSError:
            size = 0
        if not size:
            raise DeviceError("the simulated camera sends no frames")
        (stamp_ns,) = CAPTURE_STAMP.unpack_from(self._buffer)
        return Shot(stamp_ns, bytes(self._buffer[CAPTURE_STAMP.size : size]))

    def close(self) -> None:
        self._connection.close()


class VideoCamera:
    """Plays a video file round and round, one frame per tick of the rig."""

    def __init__(self, camera: Camera, fps: int) -> None:
        self._camera = camera
        self._period_ns = NS_PER_S // fps
        self._due_ns = 0
        self._jpegs = self._play()

    def read(self) -> Shot:
        jpeg = next(self._jpegs)
        now_ns = time.monotonic_ns()
        self._due_ns = max(self._due_ns + self._period_ns, now_ns)
        time.sleep((self._due_ns - now_ns) / NS_PER_S)
        return Shot(time.monotonic_ns(), jpeg)

    def close(self) -> None:
        self._jpegs.close()

    def _play(self) -> Generator[bytes, None, None]:
        path, size = self._camera.path, (self._camera.width_px, self._camera.height_px)
        while True:
            frame = None
            try:
                with av.open(f"file:{path}") as container:
                    for frame in container.decode(video=0):
                        if (frame.width, frame.height) != size:
                            raise DeviceError(
                                f"{path} is {frame.width}×{frame.height}, "
                                f"but the rig file says {size[0]}×{size[1]}"
                            )
                        yield encode_jpeg(cast(Image, frame.to_ndarray(format="rgb24")))
            except av.FFmpegError as error:
                raise DeviceError(f"cannot play {path}: {error.strerror}") from error
            except IndexError:  # no video stream
                pass
            if frame is None:
                raise DeviceError(f"{path} holds no video")
