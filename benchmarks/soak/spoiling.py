"""The evidence with one thing wrong in it, to show in every soak that each check can fail."""

from copy import deepcopy
from dataclasses import replace

import numpy as np

from benchmarks.soak.evidence import Episode, Evidence, Series

ARM = "right_follower"


def with_the_power_cut(evidence: Evidence) -> Evidence:
    """This one is real: it comes just after the soak's end."""
    return replace(evidence, start_s=evidence.end_s - 1, end_s=evidence.end_s + 60)


def with_a_wild_target(evidence: Evidence) -> Evidence:
    at_s, values = evidence.targets[ARM]
    values = values.copy()
    values[len(values) // 2, 0] += 15
    return replace(evidence, targets=evidence.targets | {ARM: Series(at_s, values)})


def with_a_twitch_at_the_end(evidence: Evidence) -> Evidence:
    at_s, values = poses = evidence.poses[ARM]
    values = values.copy()
    values[poses.index(evidence.end_s - 0.5), 0] += 10
    return replace(evidence, poses=evidence.poses | {ARM: Series(at_s, values)})


def without_an_episode(evidence: Evidence) -> Evidence:
    marked = _marked(evidence)
    return replace(evidence, episodes=[it for it in evidence.episodes if it is not marked])


def with_a_wrong_card(evidence: Evidence) -> Evidence:
    episode = _marked(evidence)
    outcome = "failure" if episode.card.outcome == "success" else "success"
    card = episode.card.model_copy(update={"outcome": outcome, "checkpoint": "another"})
    source = np.full(card.frames, "policy")
    spoiled = episode._replace(card=card, columns=episode.columns | {"control_source": source})
    return replace(evidence, episodes=[spoiled])


def with_rows_out_of_step(evidence: Evidence) -> Evidence:
    """By six frames."""
    placed = (it for it in evidence.episodes if it.at_s is not None)
    return replace(evidence, episodes=[it._replace(at_s=it.at_s - 0.2) for it in placed])


def with_wrong_sources(evidence: Evidence) -> Evidence:
    has_policy = evidence.episodes[0].card.has_policy
    return with_rows_out_of_step(evidence) if has_policy else with_a_wrong_card(evidence)


def with_leaks(evidence: Evidence) -> Evidence:
    diary = deepcopy(evidence.diary)
    for count, note in enumerate(diary["usage"]):
        note["shared"]["segment"] = count
        for figures in note["processes"].values():
            figures[1] += count
    return replace(evidence, diary=diary)


def _marked(evidence: Evidence) -> Episode:
    return next(it for it in evidence.episodes if it.card.outcome in ("success", "failure"))
