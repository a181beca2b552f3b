"""Is every saved episode there, and does each label say what happened?"""

import re
from collections import Counter

import numpy as np

from benchmarks.soak.evidence import Episode, Evidence, Finding, Series
from benchmarks.soak.operator import ENDINGS

SAVED = re.compile(r"Take (\d+) saved: (\w+).*, (\d+) frames\.")
SERVING = re.compile(r"Serving (\S+) ")
SURELY_KEPT_S = 1.5
# From a pedal's edge to the row, or from the row to the arm. A fault may add an arm's timeout.
DELAY_S, DELAY_IN_A_FAULT_S = 0.15, 0.4
TOLD_DEG, MEASURED_DEG = 0.2, 2.0


def losses(evidence: Evidence) -> Finding:
    """Against what the terminal announced, and the takes that the ticks showed."""
    diary, breaches, announced = evidence.diary, [], 0
    kept = {it.card.take_id: (_verdict(it), it.card.frames) for it in evidence.episodes}
    for note in diary["said"]:
        if match := SAVED.match(note["line"]):
            run = [it["id"] for it in diary["run"] if it["at_s"] < note["at_s"]][-1]
            take, announced = f"{run}-{int(match[1]) - 1:06d}", announced + 1
            if kept.get(take) != (match[2], int(match[3])):
                breaches.append(f"{take} is {kept.get(take)} after: {note['line']}")
    for tick, after in zip(diary["tick"], diary["tick"][1:], strict=False):
        is_long = tick["take"] and after["stamp_s"] - tick["stamp_s"] > SURELY_KEPT_S
        if is_long and tick["take"] not in kept and _run_went_on(diary, tick, after):
            breaches.append(f"{tick['take']} was recorded, and is missing")
    if len(kept) < len(evidence.episodes):
        breaches.append("a take was published twice")
    return Finding(f"{announced} announced as saved, {len(kept)} in the dataset", breaches)


def outcomes(evidence: Evidence) -> Finding:
    """Against the keys that were typed. Only a fault may abort a take that was marked."""
    breaches, seen, faults = [], Counter(), evidence.faults()
    for episode in _placed(evidence):
        start_s, end_s, verdict = episode.at_s[0], episode.at_s[-1], _verdict(episode)
        keys = [it["keys"] for it in evidence.diary["typed"] if start_s < it["at_s"] < end_s + 0.1]
        marks = [ENDINGS[key] for key in keys if key in ENDINGS]
        seen[verdict] += 1
        if verdict == "aborted":
            has_cause = faults.was(True, end_s - 1, end_s + 1)
            seen["of those marked as it happened"] += bool(marks)
            seen["of those with no fault brought on"] += not has_cause
            is_right = has_cause or not marks
        else:
            is_right = verdict in marks
        if not is_right:
            breaches.append(f"{_name(evidence, episode)} is {verdict}, and was marked {marks}")
    return Finding(", ".join(f"{count} {it}" for it, count in sorted(seen.items())), breaches)


def sources(evidence: Evidence) -> Finding:
    """Against the pedal, and against whether the leaders were free."""
    breaches, seen, pedal = [], Counter(), evidence.pedal
    for episode in _placed(evidence):
        at_s, source = episode.at_s, episode.columns["control_source"]
        is_upset = _is_upset(evidence, at_s)
        since_s = at_s - np.where(is_upset, DELAY_IN_A_FAULT_S, DELAY_S)
        may_be_human = pedal.was(True, since_s, at_s) | (not episode.card.has_policy)
        may_be_policy = pedal.was(False, since_s, at_s) & episode.card.has_policy
        for side in evidence.rig.sides:
            free = evidence.free[f"{side}_leader"]
            may_be_human &= free.was(True, at_s, at_s + DELAY_S) | is_upset
            may_be_policy &= ~free.at(at_s) | is_upset
        # A held target stands still, or is put back on an arm that something has pushed off it.
        action, state = episode.columns["action"], episode.columns["observation.state"]
        is_no_further = np.abs(action - state)[1:] <= np.abs(action[:-1] - state[1:])
        may_hold = np.append(True, is_no_further.all(axis=1))
        may_hold |= np.roll(source, 3) != "hold"  # a hold begins by backing off
        may_be = {"human": may_be_human, "policy": may_be_policy, "hold": may_hold}
        for name, is_possible in may_be.items():
            seen[name] += (source == name).sum()
            breaches += _rows(evidence, episode, (source == name) & ~is_possible, f"not {name}")
    return Finding(", ".join(f"{count:,} rows {name}" for name, count in seen.items()), breaches)


def joints(evidence: Evidence) -> Finding:
    """`action` against each follower's targets, and `observation.state` against its poses."""
    breaches, rows, sides = [], 0, evidence.rig.sides
    ticks = [(it["stamp_s"], "is blocked" in it["fault"]) for it in evidence.diary["tick"]]
    blocked = Series(*map(np.array, zip(*ticks, strict=True)))  # such an arm backs off by itself
    for episode in _placed(evidence):
        at_s = episode.at_s
        is_judged = ~(_is_upset(evidence, at_s) | blocked.was(True, at_s, at_s + DELAY_S))
        rows += is_judged.sum()
        for column, truth, (before_s, after_s), limit_deg in (
            ("action", evidence.targets, (0, DELAY_S), TOLD_DEG),
            ("observation.state", evidence.poses, (0.05, 0.05), MEASURED_DEG),
        ):
            by_side = np.split(episode.columns[column], len(sides), axis=1)
            for side, stored in zip(sides, by_side, strict=True):
                series = truth[f"{side}_follower"]
                gaps_deg = _nearest(series, stored[:, :-1], at_s - before_s, at_s + after_s)
                is_wrong = is_judged & (gaps_deg > limit_deg)
                breaches += _rows(evidence, episode, is_wrong, f"a wrong {side} {column}")
    return Finding(f"{rows:,} rows away from faults of the arms and their links", breaches)


def checkpoints(evidence: Evidence) -> Finding:
    """Against what the server said that it was serving, up to the policy's first row."""
    said = [(it["at_s"], SERVING.match(it["line"])) for it in evidence.diary["said"]]
    served = [(at_s, match[1]) for at_s, match in said if match] or [(0, None)]
    serving, breaches, seen = Series(*map(np.array, zip(*served, strict=True))), [], Counter()
    for episode in _placed(evidence):
        if len(driven_s := episode.at_s[episode.columns["control_source"] == "policy"]):
            first, last = serving.index([episode.at_s[0] - DELAY_S, driven_s[0] + DELAY_S])
            seen[episode.card.checkpoint] += 1
            if episode.card.checkpoint not in serving.values[first : last + 1]:
                breaches.append(f"{_name(evidence, episode)} names {episode.card.checkpoint}")
    return Finding(", ".join(f"{n} by {it}" for it, n in seen.items()) or "no policy", breaches)


def _placed(evidence: Evidence) -> list[Episode]:
    return [it for it in evidence.episodes if it.at_s is not None]


def _verdict(episode: Episode) -> str:
    return "discarded" if episode.card.discarded else str(episode.card.outcome)


def _run_went_on(diary: dict, tick: dict, after: dict) -> bool:
    return not any(tick["at_s"] < it["at_s"] <= after["at_s"] for it in diary["run"])


def _is_upset(evidence: Evidence, at_s: np.ndarray) -> np.ndarray:
    """A fault lies between the pedal, the arbiter and the arms."""
    path = ["pedal", "pedals", "arbiter", "loopback", "collect", "terminal"]
    path += [name for arm in evidence.rig.arm_ports for name in (arm, f"{arm}_guardian")]
    return evidence.faults(path).was(True, at_s - DELAY_IN_A_FAULT_S, at_s + DELAY_S)


def _nearest(truth: Series, rows: np.ndarray, from_s: np.ndarray, to_s: np.ndarray) -> np.ndarray:
    spans = zip(rows, truth.index(from_s), truth.index(to_s) + 1, strict=True)
    return np.array([np.abs(truth.values[a:b] - row).max(axis=1).min() for row, a, b in spans])


def _name(evidence: Evidence, episode: Episode) -> str:
    return f"episode {episode.card.episode_index} ({evidence.when(episode.at_s[0])})"


def _rows(evidence: Evidence, episode: Episode, is_wrong: np.ndarray, what: str) -> list[str]:
    frames = np.flatnonzero(is_wrong).tolist()
    return [f"{_name(evidence, episode)}: {what} in frames {frames[:20]}"] * bool(frames)
