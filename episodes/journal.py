"""A take as it is recorded: an append-only MCAP file of ticks and the cameras' own JPEGs.

Each message's `sequence` is the CRC-32 of all data so far. A power cut can leave zeros in the
middle of a file, and MCAP's own reader would step over them.
"""

import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mcap.exceptions import McapError
from mcap.records import Channel, Message
from mcap.stream_reader import StreamReader
from mcap.writer import MCAP0_MAGIC, IndexType, Writer

from evorl.episodes.annotations import Provenance
from evorl.episodes.layout import try_lock
from evorl.spec.control import ControlSource
from evorl.spec.errors import DatasetError
from evorl.spec.files import install
from evorl.spec.record import Record
from evorl.spec.tick import Ending

# With the half second that a row may wait for its images, a power cut takes under a second.
SYNC_PERIOD_NS = 400_000_000
MAX_RECORD_BYTES = 64 << 20


class Row(Record):
    """What is stored of a tick. Journals outlive upgrades, so this is not the tick itself."""

    stamp_ns: int
    source: ControlSource
    state: list[float]
    action: list[float]
    policy_target: list[float] | None
    leader_target: list[float]
    checkpoint: str | None
    image_stamps_ns: dict[str, int]  # of the images that are stored for it


class DamagedJournalError(DatasetError):
    """There is more in the file than can be read."""


class CameraFrame(NamedTuple):
    camera: str
    jpeg: bytes


_RECORDS: dict[str, type[Provenance | Row | Ending]] = {
    "provenance": Provenance,
    "row": Row,
    "ending": Ending,
}
Entry = Provenance | Row | Ending | CameraFrame


class JournalWriter:
    """Holds the file's lock while it lives, which is how an open take is told from a dead one."""

    def __init__(self, folder: Path, provenance: Provenance, cameras: list[str]) -> None:
        path = folder / f"{provenance.take_id}.mcap"
        unlisted = path.with_suffix(".new")
        self._file = unlisted.open("xb")
        try_lock(self._file)
        self._writer = Writer(self._file, use_chunking=False, index_types=IndexType.NONE)
        self._writer.start()
        self._crc = 0
        self._channels = {name: self._writer.register_channel(name, "json", 0) for name in _RECORDS}
        for camera in cameras:
            self._channels[f"/{camera}"] = self._writer.register_channel(f"/{camera}", "jpeg", 0)
        self._add("provenance", provenance.model_dump_json().encode(), 0)
        self._file.flush()
        install(unlisted, path)
        self._synced_ns: int | None = None

    def add(self, row: Row, new_jpegs: dict[str, bytes]) -> None:
        # Images go first, so that a whole row always has its images before it.
        for camera, jpeg in new_jpegs.items():
            self._add(f"/{camera}", jpeg, row.image_stamps_ns[camera])
        self._add("row", row.model_dump_json().encode(), row.stamp_ns)
        self._file.flush()
        self._synced_ns = self._synced_ns or row.stamp_ns
        if row.stamp_ns - self._synced_ns >= SYNC_PERIOD_NS:
            self._synced_ns = row.stamp_ns
            self._sync()

    def save(self, ending: Ending) -> None:
        """Once this returns, the episode and its outcome are on the disk."""
        self._add("ending", ending.model_dump_json().encode(), 0)
        self._writer.finish()
        self._sync()
        self._file.close()

    def abandon(self) -> None:
        """Let go after a failed write. What reached the disk is recovered like any dead take."""
        with suppress(OSError):
            self._file.close()

    def _add(self, topic: str, data: bytes, stamp_ns: int) -> None:
        self._crc = zlib.crc32(data, self._crc)
        self._writer.add_message(self._channels[topic], stamp_ns, data, stamp_ns, self._crc)

    def _sync(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())


def read_journal(file: BinaryIO) -> Iterator[Entry]:
    """Every entry up to the ending, or up to where a crash cut the file off."""
    topics, crc = {}, 0
    with suppress(McapError, KeyError, ValueError, struct.error):
        for record in StreamReader(file, record_size_limit=MAX_RECORD_BYTES).records:
            if isinstance(record, Channel):
                topics[record.id] = record.topic
            elif isinstance(record, Message):
                topic, crc = topics[record.channel_id], zlib.crc32(record.data, crc)
                if crc != record.sequence:
                    break
                if topic not in _RECORDS:
                    yield CameraFrame(topic[1:], record.data)
                    continue
                yield _RECORDS[topic].model_validate_json(record.data)
                if topic == "ending":
                    return
    if not _was_cut_off(file):
        raise DamagedJournalError(f"{file.name} is damaged")


def _was_cut_off(file: BinaryIO) -> bool:
    """A crash leaves nothing after the last entry, or zeros, and never the closing mark."""
    has_more = any(block.strip(b"\0") for block in iter(partial(file.read, 1 << 20), b""))
    file.seek(max(len(MCAP0_MAGIC), file.tell() - len(MCAP0_MAGIC)))
    return not has_more and file.read() != MCAP0_MAGIC
