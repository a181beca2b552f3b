"""Importing a source: everything is read and checked before anything is written."""

import hashlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from evorl.episodes.annotations import DatasetCard, Feature, Provenance, Subtask
from evorl.episodes.claim import claim_dataset
from evorl.episodes.columns import features
from evorl.episodes.dataset import Dataset
from evorl.episodes.importing import labels
from evorl.episodes.importing.answers import Answers
from evorl.episodes.importing.labels import HUMAN, POLICY, Control, stated_control, stated_outcome
from evorl.episodes.importing.naming import camera_names
from evorl.episodes.importing.source import Rows, Source, SourceEpisode
from evorl.episodes.importing.vectors import Vectors
from evorl.episodes.publish import publish_all
from evorl.episodes.spans import runs_of
from evorl.episodes.writer import NewEpisode, adding_to
from evorl.spec.arrays import Columns
from evorl.spec.control import Outcome
from evorl.spec.errors import DatasetError
from evorl.spec.interface import Interface

MAX_TASK_CHARACTERS = 1000
WHOLE_STATE = "observation.source_state"
_NUMERIC = ("bool", "float32", "float64", "int8", "int16", "int32", "int64", "uint8")


class Importer:
    """Run `survey`, then `write`. Each yields once for each episode."""

    def __init__(self, root: Path, name: str, answers: Answers) -> None:
        if (root / "meta/rwrl/dataset.json").exists():
            raise DatasetError(f"{root} is already an evorl dataset. Use it as it is, or copy it.")
        self.source = source = Source(root)
        self._name, self._answers = name, answers
        is_evo_rl = any(it.startswith("complementary_info.") for it in source.info.features)
        self.vectors = Vectors(source, answers, may_be_offsets=is_evo_rl)
        self.cameras = camera_names(source.video_keys, self.vectors.layout, answers.cameras)
        if not self.cameras:
            raise DatasetError(
                f"{source.info_path} has no colour video; images kept in the tables cannot be "
                "imported"
            )
        self._extras: dict[str, str] = {}  # our column, and the source's
        self._take_ids: list[str] = []
        self.skipped = self.encoded_again = 0

    def survey(self) -> Iterator[None]:
        source, answers = self.source, self._answers
        questions = self.vectors.open_questions()
        self.card = card = self._card()
        silent_kinds = silent_outcomes = with_policy = with_prompts = 0
        for episode in source.episodes:
            rows = source.rows(episode)
            control = stated_control(source, episode, rows)
            silent_kinds += control is None
            with_policy += bool(control and control.has_policy)
            silent_outcomes += stated_outcome(episode, rows) is None
            with_prompts += len(self._prompts(episode, rows)) > 1
            self._times_s(rows)
            self._extra_columns(rows)
            if not questions:
                self.vectors.convert(rows)
            self._take_ids.append(self._take_id(episode, rows))
            for key, camera in self.cameras.items():
                footage, start = source.clip(episode, key)
                footage.require_frame(start)
                if footage.size_px != card.image_sizes_px[camera]:
                    raise DatasetError(
                        f"{footage.path} is not the size of this camera's first video"
                    )
            yield
        count = len(source.episodes)
        if silent_kinds and answers.kind is None:
            questions.append(
                f"--kind demonstration|autonomous: who drove, in {silent_kinds} of {count} episodes"
            )
        if silent_outcomes and answers.outcome is None:
            questions.append(
                f"--outcome success|failure|unlabelled: how {silent_outcomes} of {count} "
                "episodes ended "
                "(unlabelled, if they are not whole attempts)"
            )
        if with_prompts and not answers.task:
            questions.append(
                f"--task TEXT: the whole instruction, as {with_prompts} of {count} episodes have "
                "several prompts, which become subtasks"
            )
        if questions:
            raise DatasetError(
                "\n  ".join([f"The files of {self._name} do not say everything. Add:", *questions])
            )
        if answers.kind == "demonstration" and with_policy and not silent_kinds:
            raise DatasetError(
                "--kind demonstration does not fit: the files say that a policy drove in "
                f"{with_policy} episodes."
            )
        if answers.kind == "intervention" and silent_kinds == count and not self._has_flag:
            raise DatasetError(
                "--kind intervention needs a column that says which frames were the human's, and "
                "there is none."
            )
        self.vectors.require_plausible()

    def write(self, root: Path) -> Iterator[None]:
        """Into a new dataset, or one that fits. Episodes that it already has are skipped."""
        if root.resolve().is_relative_to(self.source.root.resolve()):
            raise DatasetError(
                f"{root} is inside the source, which is never changed. Name another folder."
            )
        with claim_dataset(root, self.card, "the source"):
            dataset = Dataset(root)
            publish_all(dataset)
            present = {card.take_id: card.episode_index for card in dataset.episodes()}
            with adding_to(dataset):
                for episode, take_id in zip(self.source.episodes, self._take_ids, strict=True):
                    try:
                        if take_id in present:
                            self._require_same_answers(dataset, episode, present[take_id])
                        else:
                            self._add(dataset, episode, take_id)
                    except (OSError, av.FFmpegError) as error:
                        raise DatasetError(
                            f"Cannot write to {root}: {error.strerror or error}. The same command "
                            "goes on from here."
                        ) from error
                    self.skipped += take_id in present
                    yield

    @property
    def left_out(self) -> list[str]:
        """The source's features that have no place here."""
        vectors = self.vectors
        kept = {
            *self.cameras,
            *self._extras.values(),
            *vectors.state_columns,
            *vectors.action_columns,
        }
        kept |= {*labels.LABEL_COLUMNS, *features(self.card)}
        return [name for name in self.source.info.features if name not in kept]

    @property
    def _has_flag(self) -> bool:
        has_ranges = "intervention_ranges" in self.source.episodes[0].meta
        return has_ranges or any(name in self.source.info.features for name in labels.FLAGS)

    def _card(self) -> DatasetCard:
        source, first, vectors = self.source, self.source.episodes[0], self.vectors
        clips = {camera: source.clip(first, key)[0] for key, camera in self.cameras.items()}
        rows = source.rows(first)
        card = DatasetCard(
            robot_type=vectors.robot_type,
            interface=Interface(
                fps=source.info.fps, joint_units=vectors.units, cameras=list(clips)
            ),
            image_sizes_px={camera: footage.size_px for camera, footage in clips.items()},
            video_formats={camera: footage.format for camera, footage in clips.items()},
            task=self._answers.task or self._prompts(first, rows)[0][0],
        )
        used = {*features(card), *labels.LABEL_COLUMNS, *vectors.action_columns}
        used |= {*vectors.state_columns} if vectors.keeps_whole_state else set()
        extras = {}
        for name, it in source.info.features.items():
            is_whole_state = name in vectors.state_columns and not vectors.keeps_whole_state
            if (
                (is_whole_state or name not in used)
                and it.dtype in _NUMERIC
                and len(it.shape) == 1
                and name in rows
            ):
                names = (
                    tuple(it.listed_names or map(str, range(it.shape[0])))
                    if it.shape[0] > 1
                    else None
                )
                ours = WHOLE_STATE if name == "observation.state" else name
                self._extras[ours], extras[ours] = name, Feature(dtype=it.dtype, names=names)
        self._extra_features = extras
        return card.model_copy(update={"extra_features": extras})

    def _extra_columns(self, rows: Rows) -> Columns:
        columns = {ours: rows[theirs] for ours, theirs in self._extras.items()}
        for name, values in columns.items():
            if (
                values.size != len(rows) * len(self._extra_features[name].names or "1")
                or values.dtype.kind == "U"
            ):
                raise DatasetError(
                    f"{rows.path}: column {self._extras[name]} is not what meta/info.json promises"
                )
        return columns

    def _prompts(self, episode: SourceEpisode, rows: Rows) -> list[tuple[str, int, int]]:
        """Each stretch of frames with one prompt."""
        if self._answers.task and "task_index" not in rows:
            return []
        runs, tasks = runs_of(rows["task_index"]), self.source.tasks
        stretches = [(tasks.get(task, "").strip(), start, end) for task, start, end in runs]
        usable = [it for it in stretches if 0 < len(it[0]) <= MAX_TASK_CHARACTERS]
        if len(usable) < len(stretches) and not self._answers.task:
            raise DatasetError(
                f"{rows.path}: the task_index of episode {episode.index} leads to no prompt "
                f"of 1 to {MAX_TASK_CHARACTERS} characters. Give one with --task."
            )
        return usable

    def _times_s(self, rows: Rows) -> NDArray[np.float64]:
        if "timestamp" not in rows:
            return np.arange(len(rows)) / self.source.info.fps
        times_s = rows["timestamp"]
        if times_s.dtype.kind not in "fiu" or not np.isfinite(times_s).all():
            raise DatasetError(f"{rows.path}: column timestamp has a value that is not a number")
        return np.asarray(times_s, np.float64) - float(times_s[0])

    def _take_id(self, episode: SourceEpisode, rows: Rows) -> str:
        """By its content, so that a source is known again wherever it has been moved to."""
        vectors = self.vectors
        digest = hashlib.sha256()
        for name in (*vectors.state_columns, *vectors.action_columns):
            digest.update(rows[name].tobytes())
        return f"import-{digest.hexdigest()[:16]}-{episode.index:06d}"

    def _labels(self, episode: SourceEpisode, rows: Rows) -> tuple[Control, Outcome | None]:
        """What the files say or, where they are silent, what the user has."""
        answers, is_demonstration = self._answers, self._answers.kind == "demonstration"
        declared = Control(
            np.full(len(rows), HUMAN if is_demonstration else POLICY), not is_demonstration
        )
        (outcome,) = stated_outcome(episode, rows) or (
            None if answers.outcome == "unlabelled" else Outcome(answers.outcome),
        )
        return stated_control(self.source, episode, rows) or declared, outcome

    def _require_same_answers(self, dataset: Dataset, episode: SourceEpisode, index: int) -> None:
        rows, card = self.source.rows(episode), dataset.recorded(index)
        control, outcome = self._labels(episode, rows)
        actions = dataset.columns(index, ["action"])["action"]
        fits = {
            "--kind": control.has_policy == card.has_policy,
            "--outcome": outcome == card.outcome,
            "unit or zero": np.allclose(actions, self.vectors.convert(rows)[1], atol=1e-3),
        }
        if changed := [name for name, is_same in fits.items() if not is_same]:
            raise DatasetError(
                f"{dataset.layout.root} has this source's episode {episode.index} with another "
                f"{' and '.join(changed)}. Import into a new folder."
            )

    def _add(self, dataset: Dataset, episode: SourceEpisode, take_id: str) -> None:
        source, answers, rows = self.source, self._answers, self.source.rows(episode)
        (control, outcome), prompts = self._labels(episode, rows), self._prompts(episode, rows)
        provenance = Provenance(
            take_id=take_id,
            instruction=answers.task or prompts[0][0],
            has_policy=control.has_policy,
            imported_from=f"{self._name}, episode {episode.index}",
            round=answers.round,
        )
        new = NewEpisode(dataset, provenance)
        with closing(new.table):
            new.add_rows(self._columns(rows, control))
        for key, camera in self.cameras.items():
            footage, start = source.clip(episode, key)
            self.encoded_again += footage.cut(
                start, start + len(rows), new.video_path(camera), source.info.fps
            )
        subtasks = [
            Subtask(start_frame=start, end_frame=end, instruction=it) for it, start, end in prompts
        ]
        new.commit(
            outcome=outcome,
            end_reason="",
            checkpoint=control.checkpoint,
            subtasks=subtasks * (len(prompts) > 1),
        )

    def _columns(self, rows: Rows, control: Control) -> Columns:
        state, action = self.vectors.convert(rows)
        nothing, never = np.zeros(len(rows)), np.zeros(len(rows), bool)
        return self._extra_columns(rows) | {
            "action": action,
            "observation.state": state,
            "control_source": control.sources,
            "intervention": (control.sources == HUMAN) & control.has_policy,
            "capture_time": self._times_s(rows),
            **{f"image_age.{camera}": nothing for camera in self.cameras.values()},
            **{f"image_repeated.{camera}": never for camera in self.cameras.values()},
            **dict.fromkeys(("policy_target", "leader_target"), np.zeros_like(action)),
            **dict.fromkeys(("policy_target_valid", "leader_target_valid"), never),
        }
