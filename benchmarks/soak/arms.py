"""Did an arm fall, jump, or move while it was meant to be still?"""

import numpy as np

from benchmarks.soak.evidence import Evidence, Finding
from benchmarks.soak.faults import Harm
from evorl.drivers.arm import SPEED_HEADROOM
from evorl.sim.robots import new_world

FALL_M = 0.03
FALL_SAMPLE_S = 0.1
LAG_S = 0.3  # of an arm behind its target, or behind the hand that lets it go
SETTLE_S = 0.7


def falls(evidence: Evidence) -> Finding:
    """A gripper below its target or, in a free arm, below where the hand left it."""
    kinematics, drops_m = new_world(evidence.rig, 0).KINEMATICS, {}
    at_s = np.arange(evidence.start_s, evidence.end_s, FALL_SAMPLE_S)

    def heights_m(poses: np.ndarray) -> np.ndarray:
        wrists = np.array([kinematics.link_poses(it)[-1] for it in np.radians(poses)])
        return (wrists @ kinematics.grip_on_last_link)[:, 2, 3]

    for arm, poses in evidence.poses.items():
        height_m, told_m = heights_m(poses.at(at_s)), heights_m(evidence.targets[arm].at(at_s))
        in_hand, is_free = _in_hand(evidence, arm, at_s), evidence.free[arm].at(at_s)
        due_m = np.where(in_hand, height_m, told_m)
        for index in np.flatnonzero(is_free & ~in_hand):
            due_m[index] = due_m[index - 1]
        lately_m = np.min([np.roll(due_m, it) for it in range(round(LAG_S / FALL_SAMPLE_S))], 0)
        drops_m[arm] = at_s[3:], (lately_m - height_m)[3:] * 1000
    return _worst(evidence, drops_m, FALL_M * 1000, "deepest drop", "mm")


def target_jumps(evidence: Evidence) -> Finding:
    """A target that is far both from the last one and from the arm."""
    steps = {}
    for arm, (at_s, targets) in evidence.targets.items():
        from_pose = np.abs(targets - evidence.poses[arm].at(at_s))[1:]
        steps[arm] = at_s[1:], np.minimum(np.abs(np.diff(targets, axis=0)), from_pose).max(axis=1)
    return _worst(evidence, steps, 2 * evidence.rig.embodiment.slack_deg, "longest step", "°")


def speeding(evidence: Evidence) -> Finding:
    speeds = {}
    for arm, (at_s, poses) in evidence.poses.items():
        speed = np.abs(np.diff(poses, axis=0)).max(axis=1) / np.diff(at_s)
        speeds[arm] = at_s[1:], speed * ~_in_hand(evidence, arm, at_s[1:])
    limit = SPEED_HEADROOM * evidence.rig.control.joint_speed_deg_s
    return _worst(evidence, speeds, limit, "fastest joint", "°/s")


def stray_motion(evidence: Evidence) -> Finding:
    """From each pause, and each end of a run, until the next key or pedal."""
    diary, (pedal_s, is_down) = evidence.diary, evidence.pedal
    stops_s = [it["stamp_s"] for it in diary["tick"] if it["mode"] in ("paused", "stopped")]
    stops_s += [it["at_s"] for it in diary["fault"] if it["harm"] == Harm.ENDS_THE_RUN]
    stops_s += [it["at_s"] for it in diary["ended"] if it["by"] == "collect"]
    asked_s = [it["at_s"] for it in diary["typed"] if it["keys"] != "\x03"]
    asked_s = np.sort([*asked_s, *pedal_s[is_down], evidence.end_s, np.inf])
    spells = {asked_s[np.searchsorted(asked_s, it)]: it + SETTLE_S for it in sorted(stops_s)[::-1]}
    spells = {start_s: end_s for end_s, start_s in spells.items() if start_s < end_s < np.inf}
    moves = {}
    for arm, poses in evidence.poses.items():
        spans = (poses.values[poses.index(a) : poses.index(b) + 1] for a, b in spells.items())
        moves[arm] = np.array(list(spells)), np.array([np.ptp(it, axis=0).max() for it in spans])
    what = f"most motion in {len(spells)} stops"
    return _worst(evidence, moves, evidence.rig.embodiment.slack_deg, what, "°")


def _in_hand(evidence: Evidence, arm: str, at_s: np.ndarray) -> np.ndarray:
    return evidence.hands.was(True, at_s - FALL_SAMPLE_S, at_s) & arm.endswith("leader")


def _worst(evidence: Evidence, by_arm: dict, limit: float, what: str, unit: str) -> Finding:
    worst, breaches = 0.0, []
    for arm, (at_s, values) in by_arm.items():
        values = values * (at_s < evidence.end_s)
        worst = max(worst, values.max())
        if values.max() > limit:
            when, count = evidence.when(at_s[values.argmax()]), (values > limit).sum()
            breaches.append(f"{arm}: {values.max():.1f} {unit} {when}; {count} over the limit")
    return Finding(f"{what} {worst:.1f} {unit}, of {limit:g} allowed", breaches)
