"""One camera's video of one episode."""

from collections.abc import Iterator
from pathlib import Path
from typing import cast

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from evorl.spec.arrays import Image
from evorl.spec.errors import DatasetError

CODEC, PIXEL_FORMAT = "h264", "yuv420p"
# A keyframe every second frame, as LeRobot writes, keeps random access cheap.
X264_OPTIONS = {"preset": "ultrafast", "crf": "23", "g": "2", "threads": "1"}
SAMPLE_EVERY_FRAMES = 30


class VideoWriter:
    """JPEGs go to h264 without leaving YUV."""

    def __init__(self, path: Path, size_px: tuple[int, int], fps: int) -> None:
        self._container = av.open(f"file:{path}", "w", format="mp4")
        self._stream = self._container.add_stream("libx264", rate=fps, options=X264_OPTIONS)
        self._stream.width, self._stream.height = size_px
        self._stream.pix_fmt = PIXEL_FORMAT
        self._decoder = cast(av.VideoCodecContext, av.CodecContext.create("mjpeg", "r"))
        self._decoder.thread_count = 1
        self._to_video, self._to_sample = VideoReformatter(), VideoReformatter()
        black = np.zeros((size_px[1], size_px[0], 3), np.uint8)
        self._frame = av.VideoFrame.from_ndarray(black, "rgb24").reformat(format=PIXEL_FORMAT)
        self._frames_written = 0
        self.samples: list[Image] = []  # small copies of a few frames, for the statistics

    def write(self, jpeg: bytes | None) -> bool:
        """Add a frame. With no JPEG or a damaged one, repeat the last and return False."""
        try:
            decoded = self._decoder.decode(av.Packet(jpeg)) if jpeg else []
        except av.FFmpegError:
            decoded = []
        if decoded:
            width, height = self._stream.width, self._stream.height
            self._frame = self._to_video.reformat(
                decoded[0],
                width,
                height,
                PIXEL_FORMAT,
                src_color_range="JPEG",
                dst_color_range="MPEG",
            )
        if self._frames_written % SAMPLE_EVERY_FRAMES == 0:
            sample = self._to_sample.reformat(self._frame, 32, 32, "rgb24", interpolation="POINT")
            self.samples.append(cast(Image, sample.to_ndarray()))
        self._frame.pts = self._frames_written
        self._frame.pict_type = av.video.frame.PictureType.NONE  # or each would be a keyframe
        self._container.mux(self._stream.encode(self._frame))
        self._frames_written += 1
        return bool(decoded)

    def close(self) -> None:
        self._container.mux(self._stream.encode())
        self._container.close()


def read_video(path: Path) -> Iterator[Image]:
    to_rgb = VideoReformatter()
    try:
        with av.open(f"file:{path}") as container:
            for frame in container.decode(video=0):
                yield cast(Image, to_rgb.reformat(frame, format="rgb24").to_ndarray())
    except av.FFmpegError as error:
        raise DatasetError(f"{path} cannot be decoded: {error.strerror}") from error
