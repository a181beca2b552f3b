"""Cutting frames out of a video, by copying its packets wherever that gives whole frames."""

import shutil
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from evorl.episodes.video import SECOND_GENERATION, VideoWriter, open_video, reading
from evorl.spec.errors import DatasetError

STAMP_TOLERANCE_S = 2e-5  # LeRobot allows 1e-4


class Footage:
    """A video file's packets, none of which has been decoded. Frames count in order of showing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path):
            container, stream = open_video(path)
            with container:
                codec = stream.codec_context
                self.format = codec.codec.canonical_name, codec.pix_fmt or ""
                self.size_px = codec.width, codec.height
                packets = [
                    (it.pts, it.is_keyframe, it.is_corrupt, it.is_discard)
                    for it in container.demux(stream)
                    if it.pts is not None
                ]
                promised, tick_s = stream.frames, float(stream.time_base or 0)
        table = np.array(packets, np.int64).reshape(-1, 4)
        if not len(table) or len(table) < promised or table[:, 2].any():
            whole = len(table) - int(table[:, 2].sum())
            raise DatasetError(f"{path} is cut short: it holds {whole} of its {promised} frames")
        stored_at = np.argsort(table[:, 0], kind="stable")
        self._stored_at = stored_at[table[stored_at, 3] == 0]  # an edit list may hide some
        self._stamps, self._is_key = table[:, 0], table[:, 1].astype(bool)
        self.times_s = self._stamps[self._stored_at] * tick_s

    def __len__(self) -> int:
        return len(self.times_s)

    def require_frame(self, frame: int) -> None:
        """Decode at this place, to see that the packets are what they claim."""
        with reading(self.path):
            container, stream = open_video(self.path)
            with container:
                container.seek(int(self._stamps[self._stored_at[frame]]), stream=stream)
                if next(container.decode(stream), None) is None:
                    raise EOFError(f"frame {frame} cannot be decoded")

    def cut(self, start: int, end: int, path: Path, fps: int) -> bool:
        """Write these frames, stamped evenly from zero. Whether they were encoded again."""
        places = self._stored_at[start:end]
        stands_alone = (
            self._is_key[places[0]] and places[0] == places.min() and np.ptp(places) < len(places)
        )
        stamps_s = np.arange(len(self._stamps)) / fps
        if (
            len(places) == len(stamps_s)
            and np.abs(self.times_s - stamps_s).max() < STAMP_TOLERANCE_S
        ):
            shutil.copyfile(self.path, path)
            return False
        with reading(self.path):
            container, stream = open_video(self.path)
        with container:
            # A keyframe early, since seeking goes by the order of storing.
            keys = np.flatnonzero(self._is_key[: places.min() + 1])
            container.seek(int(self._stamps[keys[-2:][0] if len(keys) else 0]), stream=stream)
            numbers = dict(zip(self._stamps[places].tolist(), range(len(places)), strict=True))
            if stands_alone:
                delay = int((places - places[0] - np.arange(len(places))).max())
                _copy(container, stream, numbers, delay, path, fps)
            else:
                with closing(VideoWriter(path, self.size_px, fps, SECOND_GENERATION)) as video:
                    self._encode(container, stream, numbers, video)
        return not stands_alone

    def _encode(
        self,
        container: av.container.InputContainer,
        stream: av.VideoStream,
        numbers: dict[int, int],
        video: VideoWriter,
    ) -> None:
        frames, left = container.decode(stream), len(numbers)
        while left:
            with reading(self.path):
                frame = next(frames, None)
            if frame is None:
                raise DatasetError(f"{self.path} has {left} frames that cannot be decoded")
            if frame.pts in numbers:
                video.write_frame(frame)
                left -= 1


def _copy(
    container: av.container.InputContainer,
    stream: av.VideoStream,
    numbers: dict[int, int],
    delay: int,
    path: Path,
    fps: int,
) -> None:
    """`delay` is by how many frames the storing order runs ahead of the showing order."""
    with av.open(f"file:{path}", "w", format="mp4") as output:
        target, stored = output.add_stream_from_template(stream, opaque=True), 0
        target.time_base = Fraction(1, fps)
        for packet in container.demux(stream):
            if packet.pts in numbers:
                packet.pts, packet.dts, packet.duration = numbers[packet.pts], stored - delay, 1
                packet.stream, packet.time_base = target, Fraction(1, fps)
                output.mux(packet)
                if (stored := stored + 1) == len(numbers):
                    return
