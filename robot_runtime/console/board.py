"""All that the console shows, gathered from ticks and nodes' reports."""

import json
from collections import Counter
from collections.abc import Mapping
from datetime import date, datetime
from typing import Any

from evorl.episodes.dataset import Dataset
from evorl.robot_runtime.console.remedies import remedy
from evorl.robot_runtime.monitor import ABSENT, POLICY_CLIENT, RECORDER, SILENT, camera_node
from evorl.robot_runtime.narrator import advice
from evorl.robot_runtime.processes import processes
from evorl.robot_runtime.run import Run
from evorl.robot_runtime.say import verdict
from evorl.spec.control import Mode
from evorl.spec.tick import NS_PER_S, Health, Shot, Tick
from evorl.spec.trials import attempts_by_stage

NO_DEVICES = ("arbiter", "console", "publisher", "sim")
NOTICE_S = 8
REPORT_PATIENCE_S = 3  # diagnostics come once a second


class Board:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.tick: Tick | None = None
        self.shots: dict[str, Shot] = {}
        self._reports: dict[str, tuple[Health, dict[str, str]]] = {}
        self._nodes = [it.name for it in processes(run) if it.name not in NO_DEVICES]
        self._verdicts = _todays_verdicts(Dataset(run.dataset))
        self._notice, self._notice_ns = "", 0

    def hear(self, tick: Tick) -> None:
        self.tick = tick
        if ending := tick.last_ending:
            self._verdicts[self.run.take_id(ending.take)] = verdict(
                ending.outcome, ending.discarded
            )
        if tick.notice:
            self.tell(tick.notice, tick.stamp_ns)

    def note(self, node: str, health: Health, figures: Mapping[str, str]) -> None:
        self._reports[node] = health, dict(figures)

    def tell(self, notice: str, now_ns: int) -> None:
        self._notice, self._notice_ns = notice, now_ns

    def setting(self) -> dict[str, Any]:
        """What does not change in a run."""
        run, rig = self.run, self.run.rig
        return {
            "rig": rig.name,
            "task": run.task,
            "dataset": run.dataset.name,
            "cameras": list(rig.cameras),
            "limit_s": rig.control.episode_limit_s,
            "has_policy": bool(run.policy),
            "may_take_over": run.policy_drives,
            "steerable_sides": rig.sides if rig.is_simulated else [],
            "trial": run.trials and run.trials.terms.task.model_dump(),
            "takes_wanted": run.episodes,
        }

    def state(self, now_ns: int) -> dict[str, Any]:
        text = json.dumps(self._state(now_ns), ensure_ascii=False)
        return dict(json.loads(self.run.blinded(text)))

    def _state(self, now_ns: int) -> dict[str, Any]:
        run, tick = self.run, self.tick
        is_live = tick and now_ns - tick.stamp_ns < run.rig.control.device_loss_s * NS_PER_S
        policy, recorder = (
            self._reports.get(it, (None, {}))[1] for it in (POLICY_CLIENT, RECORDER)
        )
        # A checkpoint's speed could give it away.
        is_blind = bool(run.trials and run.trials.is_blind)
        named = run.trials.terms.checkpoints[0] if run.trials else policy.get("checkpoint")
        shown = {
            "notice": self._notice * (now_ns - self._notice_ns < NOTICE_S * NS_PER_S),
            "counts": Counter(self._verdicts.values()),
            "devices": {node: self._problem(node, now_ns) for node in self._nodes},
            "disk_left_s": _number(recorder.get("disk_left_s")),
            "checkpoint": "Hidden until the end" if is_blind else named,
            "inference_ms": None if is_blind else _number(policy.get("inference_ms")),
            "round_trip_ms": None if is_blind else _number(policy.get("round_trip_ms")),
        }
        if not (tick and is_live):
            silence = "The arbiter has gone silent. Each arm holds by itself."
            return shown | {"control": "unknown", "advice": silence if tick else "Starting."}
        take = tick.take
        if take and take.checkpoint and not is_blind:
            shown["checkpoint"] = take.checkpoint
        return shown | {
            "control": "paused" if tick.mode is Mode.PAUSED else tick.source,
            "advice": advice(tick),
            "fault": tick.fault,
            "remedy": remedy(tick.fault),
            "waiting_for": tick.waiting_for * (tick.waiting_for != tick.fault),
            "clock_s": take and take.frame / run.rig.fps,
            "attempts": take and attempts_by_stage(take.marks),
            "takes_kept": tick.takes_kept,
            "queued_steps": None if is_blind else tick.queued_steps,
        }

    def _problem(self, node: str, now_ns: int) -> str:
        blamed, _, cause = self.tick.waiting_for.partition(": ") if self.tick else ("", "", "")
        if node in (blamed, camera_node(blamed)):  # the arbiter is the first to know
            return cause
        if node not in self._reports:
            return ABSENT
        health, _ = self._reports[node]
        waiting_s = self.run.rig.control.policy_timeout_s if node == POLICY_CLIENT else 0
        is_silent = now_ns - health.stamp_ns > (REPORT_PATIENCE_S + waiting_s) * NS_PER_S
        return SILENT if is_silent else health.problem


def _todays_verdicts(dataset: Dataset) -> dict[str, str]:
    """By take."""
    verdicts = {}
    for card in map(dataset.episode, reversed(range(len(dataset)))):
        if (
            not card.recorded_at
            or datetime.fromisoformat(card.recorded_at).astimezone().date() != date.today()
        ):
            break
        verdicts[card.take_id] = verdict(card.outcome, card.discarded)
    return verdicts


def _number(figure: str | None) -> float | None:
    return None if figure in (None, "None") else float(figure)
