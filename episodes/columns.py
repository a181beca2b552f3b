"""The frame table: one schema for demonstrations, rollouts and intervention episodes."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from evorl.episodes.annotations import DatasetCard, Feature
from evorl.episodes.journal import Row
from evorl.episodes.statistics import Json, merge_statistics, statistics
from evorl.spec.arrays import Columns
from evorl.spec.control import ControlSource
from evorl.spec.tick import NS_PER_S

_NUMBER, _FLAG, _INDEX = (Feature(dtype=it) for it in ("float32", "bool", "int64"))


def plain_features(card: DatasetCard) -> dict[str, Feature]:
    """What an export keeps."""
    joints = Feature(dtype="float32", names=tuple(card.interface.joint_units))
    return {
        "action": joints,
        "observation.state": joints,
        "control_source": Feature(dtype="string"),
        "intervention": _FLAG,
        **card.extra_features,
        "timestamp": _NUMBER,
        **dict.fromkeys(("frame_index", "episode_index", "index", "task_index"), _INDEX),
    }


def features(card: DatasetCard) -> dict[str, Feature]:
    plain, cameras = plain_features(card), card.interface.cameras
    return plain | {
        "capture_time": _NUMBER,
        **{f"image_age.{camera}": _NUMBER for camera in cameras},
        **{f"image_repeated.{camera}": _FLAG for camera in cameras},
        "policy_target": plain["action"],
        "policy_target_valid": _FLAG,
        "leader_target": plain["action"],
        "leader_target_valid": _FLAG,
    }


def row_values(
    row: Row, start_ns: int, fresh: dict[str, bool], *, has_policy: bool
) -> dict[str, Any]:
    """All of a row but its indices. `fresh` says which cameras had a new image for it."""
    human = row.source is ControlSource.HUMAN
    return {
        "action": row.action,
        "observation.state": row.state,
        "control_source": row.source.value,
        "intervention": human and has_policy,
        "capture_time": (row.stamp_ns - start_ns) / NS_PER_S,
        **{
            f"image_age.{camera}": (row.stamp_ns - stamp_ns) / NS_PER_S
            for camera, stamp_ns in row.image_stamps_ns.items()
        },
        **{f"image_repeated.{camera}": not is_new for camera, is_new in fresh.items()},
        "policy_target": row.policy_target or [0.0] * len(row.action),
        "policy_target_valid": row.policy_target is not None,
        "leader_target": row.leader_target,
        "leader_target_valid": human,
    }


class TableWriter:
    """One episode's table, a block of rows at a time. It numbers them, and keeps statistics."""

    def __init__(
        self, path: Path, schema: dict[str, Feature], fps: int, indices: tuple[int, int, int]
    ) -> None:
        """`indices` are the episode's, its first frame's in the dataset, and its task's."""
        self._path, self._features, self._fps, self._indices = path, schema, fps, indices
        self._writer: pq.ParquetWriter | None = None
        self.frames = 0
        self.statistics: Json = {}

    def add(self, columns: Columns) -> None:
        count, (episode, first_index, task) = len(columns["action"]), self._indices
        frames = self.frames + np.arange(count)
        columns = columns | {
            "timestamp": frames / self._fps,
            "frame_index": frames,
            "episode_index": np.full(count, episode),
            "index": first_index + frames,
            "task_index": np.full(count, task),
        }
        table = pa.table({name: _array(columns[name], it) for name, it in self._features.items()})
        self._writer = self._writer or pq.ParquetWriter(
            self._path, table.schema, use_dictionary=["control_source"]
        )
        self._writer.write_table(table)
        self.frames += count
        for name, feature in self._features.items():
            if feature.dtype != "string":
                new, old = statistics(columns[name], (-1,), count), self.statistics.get(name)
                self.statistics[name] = merge_statistics(old, new) if old else new

    def close(self) -> None:
        if self._writer:
            self._writer.close()


def _array(values: NDArray[Any], feature: Feature) -> pa.Array:
    flat = pa.array(values.reshape(-1)).cast(feature.dtype, safe=False)
    return pa.FixedSizeListArray.from_arrays(flat, len(feature.names)) if feature.names else flat
