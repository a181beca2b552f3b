"""The frame table: one schema for demonstrations, rollouts and intervention episodes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evorl.episodes.journal import Row
from evorl.spec.control import ControlSource
from evorl.spec.interface import Interface
from evorl.spec.tick import NS_PER_S

Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Feature:
    dtype: str
    names: list[str] | None = None  # None for a single value


def features(interface: Interface) -> dict[str, Feature]:
    joints = Feature("float32", list(interface.joint_units))
    return {
        "action": joints,
        "observation.state": joints,
        "control_source": Feature("string"),
        "intervention": Feature("bool"),
        "capture_time": Feature("float32"),
        **{f"image_age.{camera}": Feature("float32") for camera in interface.cameras},
        **{f"image_repeated.{camera}": Feature("bool") for camera in interface.cameras},
        "policy_target": joints,
        "policy_target_valid": Feature("bool"),
        "leader_target": joints,
        "leader_target_valid": Feature("bool"),
        "timestamp": Feature("float32"),
        "frame_index": Feature("int64"),
        "episode_index": Feature("int64"),
        "index": Feature("int64"),
        "task_index": Feature("int64"),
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


def to_table(columns: Columns, interface: Interface) -> pa.Table:
    def array(values: NDArray[Any], feature: Feature) -> pa.Array:
        flat = pa.array(values.reshape(-1)).cast(feature.dtype, safe=False)
        return (
            pa.FixedSizeListArray.from_arrays(flat, len(feature.names)) if feature.names else flat
        )

    return pa.table({name: array(columns[name], it) for name, it in features(interface).items()})


def from_table(table: pa.Table) -> Columns:
    def values(column: pa.Array) -> NDArray[Any]:
        if pa.types.is_fixed_size_list(column.type):
            return np.array(column.flatten()).reshape(len(column), -1)
        return np.array(column)

    return {name: values(table[name].combine_chunks()) for name in table.column_names}


def count_takeovers(sources: NDArray[Any]) -> int:
    """Changes from the policy to a human, however many holds lie between."""
    driven = sources[sources != ControlSource.HOLD.value]
    human = driven == ControlSource.HUMAN.value
    return int((human[1:] & ~human[:-1]).sum())
