"""A source's state and action, in our order and our units."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evorl.episodes.importing.answers import Answers
from evorl.episodes.importing.naming import as_embodiment, robot_in, role_of
from evorl.episodes.importing.source import Rows, Source
from evorl.spec.embodiment import EMBODIMENTS, SO101, side_by_side
from evorl.spec.errors import DatasetError
from evorl.spec.rig import SIDES

STATE_COLUMNS = ("observation.state", "observation.qpos", "observations.state.qpos")
ACTION_COLUMNS = ("action", "action.qpos", "actions")
RAW = "raw"
# Each unit that a user may name: ours, and how many of ours it is.
ANGLE_UNITS = {
    "degrees": ("deg", 1.0),
    "radians": ("deg", 180 / np.pi),
    "normalised": ("deg", 1.0),
    RAW: (RAW, 1.0),
}
GRIPPER_UNITS = {
    "mm": ("mm", 1.0),
    "metres": ("mm", 1000.0),
    "percent": ("percent", 1.0),
    "fraction": ("percent", 100.0),
    RAW: (RAW, 1.0),
}
MARGIN = 30.0  # units past a design's range that an arm's own may reach
GENERIC_REACH = {"deg": 730.0, "mm": 300.0, "percent": 130.0}
# Less than this all through is another unit.
LEAST_REACH = {
    "deg": (2 * np.pi + 0.2, "radians", "--units"),
    "mm": (1.5, "metres or a fraction", "--gripper-units"),
    "percent": (2.0, "a fraction", "--gripper-units"),
}


class Vectors:
    """It gathers the questions that the files leave open. Ask `open_questions` before `convert`."""

    def __init__(self, source: Source, answers: Answers, *, may_be_offsets: bool) -> None:
        self._source, self._answers = source, answers
        self.state_columns = self._columns(answers.state, STATE_COLUMNS, "--state")
        self.action_columns = self._columns(answers.action, ACTION_COLUMNS, "--action")
        states, actions = self._names(self.state_columns), self._names(self.action_columns)
        if unknown := answers.joints.keys() - {*states, *actions}:
            raise DatasetError(
                f"--joint: there is no joint {min(unknown)}. There are {', '.join(actions)}."
            )
        states, actions = (
            [answers.joints.get(it, it) for it in names] for names in (states, actions)
        )
        self.robot = answers.robot or robot_in(source.info.robot_type or "") or "other"
        self.names, self._state_order, self._action_order = self._bind(states, actions)
        self.keeps_whole_state = len(states) == len(self.names)
        self._is_offset = may_be_offsets and self.layout == "piperx"
        self._least, self._most = (
            np.full(len(self.names), np.inf),
            np.full(len(self.names), -np.inf),
        )
        self.units: dict[str, str] = {}

    @property
    def robot_type(self) -> str:
        if self.robot == "other":
            return self._source.info.robot_type or "unknown"
        embodiment = EMBODIMENTS[self.robot]
        return "bi_" * (len(self.names) > len(embodiment.joints)) + embodiment.robot_type

    @property
    def _gripper_units(self) -> str | None:
        """Beside a known arm's joints, each recorder that we know keeps them in one way."""
        answers = self._answers
        if answers.gripper_units or answers.units == RAW:
            return answers.gripper_units or RAW
        if self.layout == "so101":
            return "percent"
        if self.layout == "piperx" and answers.units == "radians":
            return "metres"
        return "mm" if self.robot == "piperx" else None

    def open_questions(self) -> list[str]:
        answers, questions = self._answers, []
        if answers.units is None:
            choices = "degrees|normalised" if self.layout == "so101" else "degrees|radians|raw"
            questions.append(f"--units {choices}: the joints' unit")
        elif answers.units == "normalised" and self.layout != "so101":
            raise DatasetError(
                "--units normalised is the SO-101's −100..100, and this is no SO-101."
            )
        elif answers.units == "normalised" and len(answers.calibration) * len(SO101) != len(
            self.names
        ):
            questions.append(
                "--calibration FILE, for each follower, left first: what −100..100 stands for"
            )
        if answers.units and not self._gripper_units:
            questions.append(
                "--gripper-units mm|metres|percent|fraction|raw: the grippers' unit"
                if "gripper" in map(role_of, self.names)
                else "--joint NAME=gripper if a joint is one, or else --gripper-units raw"
            )
        if self._is_offset and answers.zero is None:
            questions.append(
                "--zero absolute, or each joint's home in degrees or mm: "
                "this recorder may have stored offsets from a home pose"
            )
        if not questions:
            self._settle_units()
        return questions

    def convert(self, rows: Rows) -> tuple[NDArray[Any], NDArray[Any]]:
        """The state and the action."""
        state, action = (
            self._read(rows, columns)[:, order] * self._scale + self._zero
            for columns, order in (
                (self.state_columns, self._state_order),
                (self.action_columns, self._action_order),
            )
        )
        self._least = np.min([self._least, state.min(axis=0)], axis=0)
        self._most = np.max([self._most, state.max(axis=0)], axis=0)
        return state, action

    def require_plausible(self) -> None:
        """Call once every episode is converted. A wrong unit is out by a factor of 57 or more."""
        reach, units = np.maximum(-self._least, self._most), list(self.units.values())
        lower, upper = self._limits()
        for joint, name in enumerate(self.names):
            least, most = self._least[joint], self._most[joint]
            if least < lower[joint] or most > upper[joint]:
                flag = "--gripper-units" if role_of(name) == "gripper" else "--units"
                raise DatasetError(
                    f"In those units, {name} would run from {least:.1f} to {most:.1f} "
                    f"{units[joint]}, "
                    f"which it cannot. Check {flag}."
                )
        for unit, (enough, other, flag) in LEAST_REACH.items():
            most = reach[np.equal(units, unit)].max(initial=0)
            scale = self._scale[np.equal(units, unit)].max(initial=0)
            if scale == 1 and 0.01 < most < enough:
                raise DatasetError(
                    f"In those units, nothing would ever pass {most:.2f} {unit}, "
                    f"as if it were {other}. Check {flag}."
                )

    def _limits(self) -> tuple[NDArray[Any], NDArray[Any]]:
        upper = np.array([GENERIC_REACH.get(unit, np.inf) for unit in self.units.values()])
        if self.robot == "other" or RAW in self.units.values():
            return -upper, upper
        arm = EMBODIMENTS[self.robot].joints
        joints = side_by_side(dict.fromkeys(SIDES[: len(self.names) // len(arm)], arm))
        return joints.lower - MARGIN, joints.upper + MARGIN

    def _columns(self, named: Sequence[str], usual: Sequence[str], flag: str) -> list[str]:
        features, path = self._source.info.features, self._source.info_path
        columns = list(named) or [name for name in usual if name in features][:1]
        if not columns or not all(name in features for name in columns):
            vectors = ", ".join(
                name for name, it in features.items() if it.dtype.startswith("float")
            )
            absent = " or ".join([it for it in columns if it not in features] or usual)
            raise DatasetError(f"{path} has no column {absent}. Choose with {flag} from: {vectors}")
        return columns

    def _names(self, columns: Sequence[str]) -> list[str]:
        features, given = [self._source.info.features[it] for it in columns], self._answers.names
        width = sum(int(np.prod(feature.shape)) for feature in features)
        names = (
            given
            if len(given) == width
            else [it for feature in features for it in feature.listed_names or []]
        )
        if len(set(names)) != width:
            raise DatasetError(
                f"{self._source.info_path} does not give each of the {width} values of "
                f"{' and '.join(columns)} a name of its own. Give them in order with "
                "--names A,B,..."
            )
        return list(names)

    def _bind(
        self, states: list[str], actions: list[str]
    ) -> tuple[list[str], list[int], list[int]]:
        """Our names, and where each is in the state and in the action."""
        for robot in EMBODIMENTS if self.robot == "other" else [self.robot]:
            shared = [name for name in states if name in actions]
            in_state = as_embodiment(states, robot) or as_embodiment(shared, robot)
            if (
                in_state
                and (in_action := as_embodiment(actions, robot))
                and [*in_state] == [*in_action]
            ):
                self.layout: str | None = robot
                return (
                    [*in_state],
                    list(map(states.index, in_state.values())),
                    list(map(actions.index, in_action.values())),
                )
        if self.robot != "other":
            raise DatasetError(
                f"{self._source.info_path}: {', '.join(actions)} are not the joints of one or two "
                f"{EMBODIMENTS[self.robot].title} arms. Rename them with --joint OLD=NEW, or give "
                "--robot other."
            )
        if absent := [name for name in actions if name not in states]:
            raise DatasetError(
                f"{self._source.info_path}: the action has {absent[0]}, and the state does not. "
                "Match them with --joint OLD=NEW, --state or --action."
            )
        self.layout = None
        return actions, list(map(states.index, actions)), list(range(len(actions)))

    def _settle_units(self) -> None:
        answers, angles = self._answers, self._answers.units or RAW
        by_role = {
            "angle": ANGLE_UNITS[angles],
            "gripper": GRIPPER_UNITS[self._gripper_units or RAW],
            "other": (RAW, 1.0),
        }
        units, scales = zip(*(by_role[role_of(name)] for name in self.names), strict=True)
        self.units, self._scale = dict(zip(self.names, units, strict=True)), np.array(scales)
        if angles == "normalised":
            self._scale *= np.concatenate([_degrees_per_unit(path) for path in answers.calibration])
        self._zero = np.zeros(len(self.names))
        if answers.zero not in (None, "absolute"):
            try:
                zero = np.asarray_chkfinite(str(answers.zero).split(","), float)
                self._zero = zero.reshape(len(self.names))
            except ValueError:
                raise DatasetError(
                    f"--zero takes `absolute`, or {len(self.names)} numbers with commas between."
                ) from None

    def _read(self, rows: Rows, columns: Sequence[str]) -> NDArray[Any]:
        parts = []
        for name in columns:
            values, shape = (
                rows[name].reshape(len(rows), -1),
                self._source.info.features[name].shape,
            )
            if values.shape[1] != np.prod(shape) or values.dtype.kind not in "fiu":
                raise DatasetError(
                    f"{rows.path}: column {name} is not the {np.prod(shape)} numbers that "
                    "meta/info.json promises"
                )
            if not np.isfinite(values).all():
                frame = int(np.isfinite(values).all(axis=1).argmin())
                raise DatasetError(f"{rows.path}: column {name} is not a number at frame {frame}")
            parts.append(values)
        return np.hstack(parts, dtype=float)


def _degrees_per_unit(path: Path) -> list[float]:
    """LeRobot's −100..100 spans a joint's calibrated range. A gripper's 0..100 stays."""
    try:
        motors = json.loads(path.read_bytes())
        return [
            (-1 if it["drive_mode"] else 1) * (it["range_max"] - it["range_min"]) / 200 * 360 / 4095
            for it in map(motors.__getitem__, SO101.names[:-1])
        ] + [1.0]
    except OSError as error:
        raise DatasetError(f"{path} cannot be read: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DatasetError(f"{path} is not an SO-101 calibration: {error!r}") from None
