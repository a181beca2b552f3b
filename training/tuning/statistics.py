"""Where the data's states and actions lie, and how that fits a policy's normalisation."""

from collections.abc import Sequence

import numpy as np

from evorl.episodes.reader import FrameReader, Selection
from evorl.policy.transforms import Normalisation, origin_of
from evorl.spec.arrays import Vector
from evorl.spec.errors import DatasetError

MAX_FRAMES = 1_000_000  # past this many, they are spread evenly over all
MAX_CHECKED_FRAMES = 100_000
FRAMES_AT_ONCE, STEPS_PER_FRAME = 4096, 4
MAX_TIMES_THE_RANGE = 200


def relative_joints(reader: FrameReader, is_relative: bool) -> list[bool]:
    return [is_relative and "gripper" not in name for name in reader.interface.joint_units]


def states_and_targets(
    reader: FrameReader,
    frames: tuple[Selection, Selection],
    chunk_steps: int,
    relative: list[bool],
    most: int = MAX_FRAMES,
) -> tuple[Vector, Vector]:
    """`frames` are the starts and their runs. Each brings a few random steps of its chunk."""
    (starts, runs), random = frames, np.random.default_rng(0)
    count, states, targets = min(len(starts), most), [], []
    for first in range(0, count, FRAMES_AT_ONCE):
        indices = starts[
            np.arange(first, min(first + FRAMES_AT_ONCE, count)) * len(starts) // count
        ]
        actions, valid = reader.chunks(indices, chunk_steps, runs)
        states.append(reader.states(indices).astype(float))
        steps = random.integers(
            valid.sum(axis=1, keepdims=True), size=(len(indices), STEPS_PER_FRAME)
        )
        chosen = np.take_along_axis(actions, steps[..., None], axis=1)
        targets.append(chosen - origin_of(states[-1], relative))
    state, action = (np.concatenate(it).reshape(-1, len(relative)) for it in (states, targets))
    if not (np.isfinite(state).all() and np.isfinite(action).all()):
        raise DatasetError(
            "Some states or actions are not numbers. `evorl dataset check` says which."
        )
    return state, action


class Coverage:
    """The share of each joint's values outside −1..1. Refuses a joint that is far outside."""

    def __init__(
        self,
        reader: FrameReader,
        sources: Sequence[tuple[Selection, Selection]],
        chunk_steps: int,
        norm: Normalisation,
    ) -> None:
        self._norm, self._units, shares = norm, reader.interface.joint_units, []
        for frames in sources:
            values = states_and_targets(
                reader, frames, chunk_steps, norm.relative, MAX_CHECKED_FRAMES
            )
            sizes = [
                np.abs(a.normalise(b))
                for a, b in zip((norm.state, norm.action), values, strict=True)
            ]
            if (reach := np.concatenate(sizes).max(axis=0)).max() > MAX_TIMES_THE_RANGE:
                raise DatasetError(
                    f"{list(self._units)[reach.argmax()]} goes {reach.max():.3g} times as far "
                    "in this data as the statistics allow for, which would wreck the policy. "
                    "Start from a base model, with demonstrations that move it."
                )
            shares.append([(it > 1).mean(axis=0) for it in sizes])
        self._shares = np.array(shares)  # by source, state or action, and joint

    def by_source(self) -> list[float]:
        return list(self._shares.mean(axis=(1, 2)))

    def table(self) -> str:
        norm, width = self._norm, max(map(len, self._units))
        lines = [
            f"{'Joint':{width}} {'Unit':7} {'State range':>17} {'Outside':>8} {'Action range':>17} "
            f"{'Outside':>8}"
        ]
        for joint, (name, unit) in enumerate(self._units.items()):
            cells = [
                f"{it.low[joint]:8.1f} {it.high[joint]:8.1f} {outside[joint]:8.1%}"
                for it, outside in zip(
                    (norm.state, norm.action), self._shares.max(axis=0), strict=True
                )
            ]
            lines.append(
                f"{name:{width}} {unit:7} {' '.join(cells)}" + " relative" * norm.relative[joint]
            )
        return "\n".join(lines)
