"""One camera's video of one episode: writing it, and reading it by frame number."""

import io
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, cast

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from evorl.episodes.layout import describe_unreadable
from evorl.spec.arrays import Image
from evorl.spec.errors import DatasetError

CODEC, PIXEL_FORMAT = "h264", "yuv420p"
# A keyframe every second frame, as LeRobot writes, keeps random access cheap.
RECORDING = {"preset": "ultrafast", "crf": "23", "g": "2", "threads": "1"}
SECOND_GENERATION = RECORDING | {"crf": "17"}
STEP_AHEAD_FRAMES = 3  # up to this far, decoding on is quicker than seeking
SAMPLED_FRAMES = 6


class _Unbuffered(io.FileIO):
    """After a failed write, PyAV leaves its own file open, and a buffered one fails twice."""

    def write(self, data: Any) -> int:
        done = 0
        while done < len(data):  # a disk that is nearly full takes a part
            done += super().write(data[done:])
        return done


class VideoWriter:
    """JPEGs go to h264 without leaving YUV."""

    def __init__(
        self, path: Path, size_px: tuple[int, int], fps: int, options: dict[str, str] = RECORDING
    ) -> None:
        files = ExitStack()
        # A container that is collected while open would crash, by writing to a collected file.
        self._release = weakref.finalize(self, files.close)
        file = files.enter_context(_Unbuffered(path, "w"))
        self._container = files.enter_context(av.open(file, "w", format="mp4"))
        self._stream = self._container.add_stream("libx264", rate=fps, options=options)
        self._stream.width, self._stream.height = size_px
        self._stream.pix_fmt = PIXEL_FORMAT
        self._decoder = cast(av.VideoCodecContext, av.CodecContext.create("mjpeg", "r"))
        self._decoder.thread_count = 1
        self._to_video = VideoReformatter()
        black = np.zeros((size_px[1], size_px[0], 3), np.uint8)
        self._frame = av.VideoFrame.from_ndarray(black, "rgb24").reformat(format=PIXEL_FORMAT)
        self._frames_written, self._is_sound = 0, True

    def write(self, jpeg: bytes | None) -> bool:
        """Add a frame. With no JPEG or a damaged one, repeat the last and return False."""
        try:
            decoded = self._decoder.decode(av.Packet(jpeg)) if jpeg else []
        except av.FFmpegError:
            decoded = []
        self.write_frame(decoded[0] if decoded else self._frame)
        return bool(decoded)

    def write_frame(self, frame: av.VideoFrame) -> None:
        if frame is not self._frame:
            is_full_range = frame.color_range == ColorRange.JPEG
            size_px = self._stream.width, self._stream.height
            self._frame = self._to_video.reformat(
                frame,
                *size_px,
                PIXEL_FORMAT,
                src_color_range="JPEG" if is_full_range else "MPEG",
                dst_color_range="MPEG",
            )
        self._frame.pts, self._frame.time_base = (
            self._frames_written,
            1 / self._stream.codec_context.framerate,
        )
        self._frame.pict_type = av.video.frame.PictureType.NONE  # or each would be a keyframe
        self._mux(self._frame)
        self._frames_written += 1

    def close(self) -> None:
        try:
            if self._is_sound:
                self._mux(None)
        finally:
            self._release()

    def _mux(self, frame: av.VideoFrame | None) -> None:
        """FFmpeg crashes if it is given more after a write has failed, as on a full disk."""
        self._is_sound = False
        self._container.mux(self._stream.encode(frame))
        self._is_sound = True


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (av.FFmpegError, EOFError) as error:
        raise DatasetError(describe_unreadable(path, "video", error)) from error


def open_video(path: Path) -> tuple[av.container.InputContainer, av.VideoStream]:
    """Only as an MP4: a file in another format could name others to open."""
    container = av.open(f"file:{path}", format="mp4")
    stream = next(iter(container.streams.video), None)
    if stream is None or stream.codec_context is None:
        raise EOFError("it has no video stream")
    stream.codec_context.thread_count = 1
    return container, stream


def decode_video(path: Path) -> Iterator[av.VideoFrame]:
    """It raises at damage that a player would paint over."""
    with reading(path):
        container, stream = open_video(path)
        stream.codec_context.options = {"err_detect": "explode"}
        with container:
            for number, frame in enumerate(container.decode(stream)):
                if frame.is_corrupt:
                    raise DatasetError(f"{path} is damaged at frame {number}")
                yield frame


def read_video(path: Path) -> Iterator[Image]:
    to_rgb = VideoReformatter()
    for frame in decode_video(path):
        yield cast(Image, to_rgb.reformat(frame, format="rgb24").to_ndarray())


class VideoReader:
    """Frame *n* of a dataset's video is stamped exactly *n* / fps, however long the video."""

    def __init__(self, path: Path, fps: int) -> None:
        self._path, self._to_rgb = path, VideoReformatter()
        with reading(path):
            self._container, self._stream = open_video(path)
        assert self._stream.time_base is not None
        self._ticks_per_frame = float(1 / (fps * self._stream.time_base))
        self._frames, self._next = self._container.decode(self._stream), 0

    def image(self, index: int) -> Image:
        with reading(self._path):
            if not 0 <= index - self._next <= STEP_AHEAD_FRAMES:
                self._seek(index)
            self._next = -STEP_AHEAD_FRAMES - 1  # until this read has succeeded
            # With frames stored out of order, a seek may land just past its aim.
            frame = self._decode_up_to(index) or self._decode_up_to(index, seek_to=index - 16)
            if frame is None:
                raise DatasetError(f"{self._path} has no frame {index}")
            self._next = index + 1
            return cast(Image, self._to_rgb.reformat(frame, format="rgb24").to_ndarray())

    def close(self) -> None:
        self._container.close()

    def _seek(self, index: int) -> None:
        self._container.seek(
            round((max(index, 0) + 0.25) * self._ticks_per_frame), stream=self._stream
        )
        self._frames = self._container.decode(self._stream)

    def _decode_up_to(self, index: int, seek_to: int | None = None) -> av.VideoFrame | None:
        if seek_to is not None:
            self._seek(seek_to)
        for frame in self._frames:
            if (number := round((frame.pts or 0) / self._ticks_per_frame)) >= index:
                return frame if number == index else None
        return None


def sample_pixels(path: Path) -> Image:
    """Some pixels of a few keyframes, as rows of RGB, for the statistics."""
    samples, to_small = [], VideoReformatter()
    with reading(path):
        container, stream = open_video(path)
        with closing(container):
            for step in range(SAMPLED_FRAMES):
                container.seek((stream.duration or 0) * step // SAMPLED_FRAMES, stream=stream)
                for frame in container.decode(stream):
                    small = to_small.reformat(frame, 32, 32, "rgb24", interpolation="POINT")
                    samples.append(small.to_ndarray())
                    break
    if not samples:
        raise DatasetError(f"{path} holds no frame")
    return cast(Image, np.reshape(samples, (-1, 3)))
