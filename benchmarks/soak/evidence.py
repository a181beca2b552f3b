"""What a soak leaves behind, as arrays. Every time is in seconds on the monotonic clock."""

import json
from array import array
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from benchmarks.soak.diary import read_diary
from benchmarks.soak.place import Place
from evorl.episodes.annotations import EpisodeCard
from evorl.episodes.columns import Columns
from evorl.episodes.dataset import Dataset
from evorl.spec.rig import Rig
from evorl.spec.rig_file import load_rig


class Finding(NamedTuple):
    figures: str
    breaches: list[str]


class Series(NamedTuple):
    """Each value stands until the next."""

    at_s: np.ndarray
    values: np.ndarray

    def index(self, at_s: np.ndarray) -> np.ndarray:
        return np.maximum(np.searchsorted(self.at_s, at_s, "right") - 1, 0)

    def at(self, at_s: np.ndarray) -> np.ndarray:
        return self.values[self.index(at_s)]

    def was(self, value: bool, from_s: np.ndarray, to_s: np.ndarray) -> np.ndarray:
        """Whether a flag had this value at any moment of each interval."""
        count = np.append(0, np.cumsum(self.values == value))
        return count[self.index(to_s) + 1] > count[self.index(from_s)]


class Episode(NamedTuple):
    card: EpisodeCard
    columns: Columns
    at_s: np.ndarray | None  # of each row, unless the soak saw none of their ticks


@dataclass(frozen=True)
class Evidence:
    rig: Rig
    diary: dict[str, list[dict]]
    # From the simulator. Poses and targets leave out the gripper.
    poses: dict[str, Series]
    targets: dict[str, Series]
    free: dict[str, Series]
    hands: Series
    pedal: Series
    episodes: list[Episode]
    start_s: float
    end_s: float

    def faults(self, targets: object = None) -> Series:
        """Whether any fault is in force, or one on any of these targets."""
        edges = sorted(
            (note["at_s"], step)
            for kind, step in (("fault", 1), ("mended", -1))
            for note in self.diary[kind]
            if targets is None or note["target"] in targets
        )
        at_s, steps = np.array([(0, 0), *edges]).T
        return Series(at_s, np.cumsum(steps) > 0)

    def when(self, at_s: float) -> str:
        return f"at {at_s - self.start_s:.2f} s"


def gather(place: Place) -> Evidence:
    rig, diary, log = load_rig(str(place.rig)), read_diary(place.diary), _read_log(place)

    def flag(name: tuple) -> Series:
        at_s, values = np.array([0, 0, *log[name]]).reshape(-1, 2).T
        return Series(at_s, values > 0)

    def joints(numbers: array) -> Series:
        table = np.array(numbers).reshape(-1, 1 + len(rig.arm_joints))
        return Series(table[:, 0], table[:, 1:-1])

    first = {arm: log[arm, "pose"][: 1 + len(rig.arm_joints)] for arm in rig.arm_ports}
    return Evidence(
        rig=rig,
        diary=diary,
        poses={arm: joints(log[arm, "pose"]) for arm in rig.arm_ports},
        targets={arm: joints(first[arm] + log[arm, "target"]) for arm in rig.arm_ports},
        free={arm: flag((arm, "free")) for arm in rig.arm_ports},
        hands=flag((None, "hands")),
        pedal=flag((None, "pedal")),
        episodes=_episodes(Dataset(place.dataset), diary),
        start_s=diary["phase"][0]["at_s"],
        end_s=diary["over"][0]["at_s"],
    )


def _read_log(place: Place) -> dict[tuple, array]:
    log = defaultdict(lambda: array("d"))
    with place.simulator_log.open() as file:
        for entry in map(json.loads, file):
            at_s, arm = entry.pop("stamp_ns") / 1e9, entry.pop("arm", None)
            if "positions" in entry:
                for arm, pose in entry["positions"].items():
                    log[arm, "pose"].extend([at_s, *pose])
            else:
                ((name, value),) = entry.items()
                log[arm, name].extend([at_s, *value] if name == "target" else [at_s, value])
    return log


def _episodes(dataset: Dataset, diary: dict[str, list[dict]]) -> list[Episode]:
    first_ticks, episodes = {note["take"]: note for note in reversed(diary["tick"])}, []
    for card in dataset.episodes():
        columns, at_s = dataset.columns(card.episode_index), None
        if (tick := first_ticks.get(card.take_id)) and tick["frame"] < card.frames:
            times_s = columns["capture_time"].astype(float)
            at_s = times_s - times_s[tick["frame"]] + tick["stamp_s"]
        episodes.append(Episode(card, columns, at_s))
    return episodes
