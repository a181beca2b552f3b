"""Who drove and how it ended, as far as each dialect says."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evorl.episodes.importing.source import Rows, Source, SourceEpisode
from evorl.spec.control import ControlSource, Outcome
from evorl.spec.errors import DatasetError

FLAGS = ("intervention", "complementary_info.is_intervention")
COLLECTOR, SOURCE, OUTCOME = (
    "complementary_info.collector_policy_id",
    "control_source",
    "episode_success",
)
LABEL_COLUMNS = (*FLAGS, COLLECTOR, SOURCE, OUTCOME)
HUMAN, POLICY, HOLD = (
    it.value for it in (ControlSource.HUMAN, ControlSource.POLICY, ControlSource.HOLD)
)
_SOURCES = {"intervention": HUMAN, "human": HUMAN, "teleop": HUMAN, "policy": POLICY, "hold": HOLD}
_OUTCOMES = {it.value: it for it in Outcome} | {
    "true": Outcome.SUCCESS,
    "false": Outcome.FAILURE,
    "unlabelled": None,
}


class Control(NamedTuple):
    sources: NDArray[Any]
    has_policy: bool
    checkpoint: str | None = None


def stated_control(source: Source, episode: SourceEpisode, rows: Rows) -> Control | None:
    """None where the files cannot tell a demonstration from a rollout.

    A flag that is never raised says nothing: demonstrations have one too.
    """
    raised = _intervention_flag(episode, rows)
    named, checkpoint = _named_sources(source, rows)
    if named is None:
        return (
            Control(np.where(raised, HUMAN, POLICY), True)
            if raised is not None and raised.any()
            else None
        )
    has_policy = bool((named == POLICY).any() or (raised is not None and raised.any()))
    if SOURCE in rows:
        has_policy |= bool((rows[SOURCE] == "intervention").any())
    if raised is not None and has_policy:
        # The flag outranks a name, except that a collector called `human` is never a policy.
        unraised = named if COLLECTOR in rows else np.where(named == HUMAN, POLICY, named)
        named = np.where(raised, HUMAN, unraised)
    return Control(named, has_policy, checkpoint)


def stated_outcome(episode: SourceEpisode, rows: Rows) -> tuple[Outcome | None] | None:
    """None where the files say nothing, which differs from saying that it is unlabelled."""
    path, value = episode.meta_path, episode.meta.get(OUTCOME)
    if value is None and OUTCOME in rows:
        path, value = rows.path, rows[OUTCOME][-1]
    if value is None or not (word := str(value).strip().lower()):
        return None
    if word not in _OUTCOMES:
        raise DatasetError(
            f"{path}: {OUTCOME} of episode {episode.index} is {word!r}, not success or failure"
        )
    return (_OUTCOMES[word],)


def _intervention_flag(episode: SourceEpisode, rows: Rows) -> NDArray[np.bool_] | None:
    for name in FLAGS:
        if name in rows:
            if not np.isin(values := rows[name], (0, 1)).all():
                raise DatasetError(f"{rows.path}: column {name} has values other than 0 and 1")
            return values.astype(bool)
    if (ranges := episode.meta.get("intervention_ranges")) is None:
        return None
    raised = np.zeros(len(rows), bool)
    try:
        for it in ranges:
            first, last = (it["start_frame"], it["end_frame"]) if isinstance(it, dict) else it
            if not 0 <= first <= last < len(rows):
                raise ValueError
            raised[first : last + 1] = True  # both ends count
    except (KeyError, TypeError, ValueError):
        raise DatasetError(
            f"{episode.meta_path}: the intervention_ranges of episode {episode.index} do not fit "
            f"its {len(rows)} frames"
        ) from None
    return raised


def _named_sources(source: Source, rows: Rows) -> tuple[NDArray[Any] | None, str | None]:
    """Each frame's source by name, and the policy's if it has just one."""
    if COLLECTOR in rows:
        feature, names = source.info.features.get(COLLECTOR), rows[COLLECTOR]
        if names.dtype.kind != "U":
            codebook = ((feature and feature.info) or {}).get("codebook") or {}
            if not all(str(code) in codebook for code in np.unique(names)):
                return None, None
            names = np.array([str(codebook[str(code)]) for code in names])
        is_human = np.char.lower(names) == HUMAN
        policies = np.unique(names[~is_human]).tolist()
        checkpoint = policies[0] if len(policies) == 1 and policies[0] != POLICY else None
        return np.where(is_human, HUMAN, POLICY), checkpoint
    if SOURCE not in rows:
        return None, None
    words, places = np.unique(np.char.lower(rows[SOURCE].astype(str)), return_inverse=True)
    if unknown := set(words.tolist()) - _SOURCES.keys():
        raise DatasetError(
            f"{rows.path}: {SOURCE} has {min(unknown)!r}, not one of {', '.join(_SOURCES)}"
        )
    return np.array([_SOURCES[word] for word in words.tolist()])[places], None
