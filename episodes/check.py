"""Reading and decoding all of a dataset, to find what is damaged, and what would train badly."""

import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evorl.episodes.annotations import EpisodeCard
from evorl.episodes.columns import features
from evorl.episodes.dataset import Dataset
from evorl.episodes.parquet import read_table
from evorl.episodes.spans import Span, mask_of, runs_of, show_spans, spans_where
from evorl.episodes.video import decode_video
from evorl.spec.arrays import Columns
from evorl.spec.control import ControlSource, EpisodeKind
from evorl.spec.embodiment import EMBODIMENTS
from evorl.spec.errors import DatasetError
from evorl.spec.record import Record

GAP_PERIODS = 2.5
MAX_DRIFT = 0.02
FROZEN_S, FROZEN_CHANGE, FROZEN_TRAVEL_DEG = 1.0, 0.1, 5.0
IDLE_S = 1.0
CLIPPED_DEG, CLIPPED_SHARE, RAMP_S = 1.0, 0.05, 0.5
SPANS_SHOWN = 3
DAMAGE = ("missing", "damaged")


class Flaw(Record):
    episode: int | None
    kind: str  # missing, damaged, gap, drift, frozen, idle, clipping or unlabelled
    text: str

    @property
    def is_damage(self) -> bool:
        return self.kind in DAMAGE


def check_dataset(dataset: Dataset) -> Iterator[list[Flaw]]:
    """Yields once for the dataset's own files, then once for each episode."""
    yield list(_check_meta(dataset))
    episodes = range(dataset.totals().total_episodes)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        yield from pool.map(lambda index: _EpisodeCheck(dataset, index).run(), episodes)


def _check_meta(dataset: Dataset) -> Iterator[Flaw]:
    layout = dataset.layout
    for path in sorted(layout.journals.glob("*.damaged")):
        yield Flaw(
            episode=None,
            kind="damaged",
            text=f"{path} was set aside; delete it once you need it no more",
        )
    for path in (layout.tasks, layout.stats) if dataset.totals().total_episodes else ():
        try:
            json.loads(path.read_bytes()) if path.suffix == ".json" else read_table(path)
        except (OSError, ValueError, DatasetError) as error:
            text = str(error) if isinstance(error, DatasetError) else f"{path}: {error}"
            yield Flaw(episode=None, kind="damaged" if path.exists() else "missing", text=text)


class _EpisodeCheck:
    def __init__(self, dataset: Dataset, index: int) -> None:
        self._dataset, self._index = dataset, index
        self._interface = dataset.recorded_card.interface
        self._flaws: list[Flaw] = []

    def run(self) -> list[Flaw]:
        dataset, index = self._dataset, self._index
        row = dataset.layout.episode_row(index)
        for path in dataset.missing_files(index) + [row] * (not row.exists()):
            self._note("missing", str(path))
        if self._flaws:
            return self._flaws
        try:
            card, columns = dataset.episode(index), self._read_table(row)
        except DatasetError as error:
            self._note("damaged", str(error))
            return self._flaws
        for camera in self._interface.cameras:
            try:
                is_still = self._decode(dataset.layout.video(camera, index), card.frames)
                self._check_camera(camera, is_still, card, columns)
            except DatasetError as error:
                self._note("damaged", str(error))
        if not card.discarded:
            self._check_timing(card, columns["capture_time"].astype(float))
            self._check_clipping(card, columns)
            self._check_labels(card)
        return self._flaws

    def _note(self, kind: str, text: str) -> None:
        self._flaws.append(Flaw(episode=self._index, kind=kind, text=text))

    def _read_table(self, row: Path) -> Columns:
        dataset, card = self._dataset, self._dataset.recorded(self._index)
        path = dataset.layout.data(self._index)
        columns = dataset.columns(self._index, list(features(dataset.recorded_card)))
        if (rows := len(columns["action"])) != card.frames:
            raise DatasetError(f"{path} has {rows} rows, and its card says {card.frames}")
        if (
            tuple(runs_of(columns["control_source"])) != card.control
            or (columns["episode_index"] != self._index).any()
        ):
            raise DatasetError(f"{path} is not the table that its card describes")
        if not all(np.isfinite(columns[name]).all() for name in ("action", "observation.state")):
            raise DatasetError(f"{path} has a state or an action that is not a number")
        if read_table(row, ["length"])["length"].to_pylist() != [rows]:
            raise DatasetError(f"{row} does not give this episode's length")
        return columns

    def _decode(self, path: Path, rows: int) -> NDArray[np.bool_]:
        """Which frames show what the last but one did. That one was coded in the same way."""
        recent: list[NDArray[Any]] = []
        is_still = []
        for frame in decode_video(path):
            plane = frame.planes[0]
            luma = np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)[
                ::8, : frame.width : 8
            ]
            recent = [*recent[-2:], luma.astype(np.int16)]
            is_still.append(
                len(recent) > 2 and np.abs(recent[2] - recent[0]).mean() < FROZEN_CHANGE
            )
        if len(is_still) != rows:
            raise DatasetError(f"{path} has {len(is_still)} frames for {rows} rows")
        return np.array(is_still)

    def _check_camera(
        self, camera: str, is_still: NDArray[np.bool_], card: EpisodeCard, columns: Columns
    ) -> None:
        """An unchanging picture is frozen only if the arms that it must show have moved."""
        names, states = list(self._interface.joint_units), columns["observation.state"]
        sides = [side for side in ("left", "right") if any(it.startswith(side) for it in names)]
        sides = [side for side in sides if side in camera and "wrist" in camera] or sides or [""]
        arms = [[it.startswith(side) and "gripper" not in it for it in names] for side in sides]

        def has_moved(start: int, end: int) -> bool:
            travel = np.ptp(states[start:end], axis=0)
            return all(travel[arm].max(initial=0) > FROZEN_TRAVEL_DEG for arm in arms)

        usable, least = _usable_mask(card), FROZEN_S * self._interface.fps
        repeated = spans_where(columns[f"image_repeated.{camera}"] & usable)
        frozen = [it for it in repeated if it[1] - it[0] >= least] or [
            it for it in spans_where(is_still & usable) if it[1] - it[0] >= least and has_moved(*it)
        ]
        if frozen and not card.discarded:
            self._note("frozen", f"{camera} does not change in frames {_some(frozen)}")

    def _check_timing(self, card: EpisodeCard, times_s: NDArray[np.float64]) -> None:
        fps, usable = self._interface.fps, _usable_mask(card)
        steps_s, counts = np.diff(times_s), usable[1:] & usable[:-1]
        is_gap = (steps_s > GAP_PERIODS / fps) & counts
        if is_gap.any():
            longest = int(np.where(is_gap, steps_s, 0).argmax())
            worst = f"{steps_s[longest] * 1000:.0f} ms before frame {longest + 1}"
            self._note("gap", f"{is_gap.sum()} in all; the longest is {worst}")
        steady_s = steps_s[counts & ~is_gap]
        if len(steady_s) >= fps and abs(steady_s.mean() * fps - 1) > MAX_DRIFT:
            self._note("drift", f"it ran at {1 / max(steady_s.mean(), 1e-9):.1f} fps, not {fps}")

    def _check_clipping(self, card: EpisodeCard, columns: Columns) -> None:
        """The limits held the policy back, or a joint was driven to the end of its range."""
        names, actions = list(self._interface.joint_units), columns["action"]
        turns = np.array([unit == "deg" for unit in self._interface.joint_units.values()])
        past_ramp = np.zeros(card.frames, bool)
        for start, end in card.usable([ControlSource.POLICY]):
            past_ramp[start + round(RAMP_S * self._interface.fps) : end] = True
        past_ramp &= columns["policy_target_valid"]
        held_back = (np.abs(columns["policy_target"] - actions) > CLIPPED_DEG) & past_ramp[:, None]
        # An arm that only lies at a limit, as a folded one does, is not being clipped.
        at_limit = self._is_at_limit(actions) & (np.abs(actions - actions[0]) > CLIPPED_DEG)
        for mask, words in (
            (held_back, "short of the policy's target"),
            (at_limit, "at its limit"),
        ):
            shares = (mask & turns)[_usable_mask(card)].sum(axis=0) / card.frames
            if shares.max() > CLIPPED_SHARE:
                self._note(
                    "clipping",
                    f"{names[shares.argmax()]} is {words} in {shares.max():.0%} of frames",
                )

    def _is_at_limit(self, actions: NDArray[Any]) -> NDArray[np.bool_]:
        """Pinned to one extreme value at a limit. An arm's own may lie past the design's."""
        robot_type = self._dataset.recorded_card.robot_type.removeprefix("bi_")
        for embodiment in EMBODIMENTS.values():
            arms, rest = divmod(actions.shape[1], len(embodiment.joints))
            if embodiment.robot_type == robot_type and not rest:
                lower, upper = (
                    np.tile(it, arms) for it in (embodiment.joints.lower, embodiment.joints.upper)
                )
                pinned: NDArray[np.bool_] = (actions == actions.min(axis=0)) & (
                    actions <= lower + 0.1
                )
                pinned |= (actions == actions.max(axis=0)) & (actions >= upper - 0.1)
                return pinned
        return np.zeros(actions.shape, bool)

    def _check_labels(self, card: EpisodeCard) -> None:
        idle_s = (card.idle_frames - (card.trim or (0, 0))[0]) / self._interface.fps
        if card.idle_frames == card.frames:
            self._note("idle", "the arms never move")
        elif idle_s > IDLE_S and card.kind is EpisodeKind.DEMONSTRATION:
            self._note(
                "idle",
                f"nothing moves for the first {idle_s:.1f} s, up to frame {card.idle_frames}",
            )
        if card.outcome is None:
            self._note("unlabelled", "it has no outcome, so it never counts as a success")


def _usable_mask(card: EpisodeCard) -> NDArray[np.bool_]:
    return mask_of(card.usable(), card.frames)


def _some(spans: list[Span]) -> str:
    return show_spans(spans[:SPANS_SHOWN]) + " and more" * (len(spans) > SPANS_SHOWN)
