"""What to tell the operator as the ticks go by."""

import re

from evorl.spec.control import Event, Mode
from evorl.spec.rig import Rig
from evorl.spec.tick import NS_PER_S, Take, Tick
from evorl.spec.trials import Task, attempts_by_stage

KEYS = {
    " ": Event.TAKEOVER,
    "p": Event.PAUSE,
    "r": Event.RESUME,
    "\n": Event.START,
    "\r": Event.START,
    "s": Event.SUCCESS,
    "f": Event.FAILURE,
    "u": Event.UNDO,
    "d": Event.DISCARD,
    "h": Event.HOME,
    "q": Event.QUIT,
}
KEY_HELP = (
    "Keys: Enter start, s success, f failure, d discard, Space take over or hand back, "
    "p pause, r resume, h home, q quit."
)
STARTING_PATIENCE_S = 10.0

MODES = {
    Mode.PAUSED: "Paused: the arms hold. Take hold of the leaders, and press r to resume.",
    Mode.STOPPED: "The policy is stopped and the arms hold. Take over, or press r to try it again.",
    Mode.ALIGNING: "Holding while the leaders come to the followers.",
    Mode.HOMING: "Going home: let go of the leaders.",
    Mode.HUMAN: "The operator is driving.",
    Mode.HANDBACK: "Handing over to the policy: let go of the leaders.",
    Mode.POLICY: "The policy is driving.",
}
RESET = "Reset the scene: teleoperation is live and nothing is recorded. Press Enter to start."


def advice(tick: Tick) -> str:
    return RESET if tick.mode is Mode.HUMAN and not tick.take else MODES[tick.mode]


def keys_in(typed: bytes) -> list[Event]:
    """Arrow and function keys send letters too (End ends in F), and must not mark an episode."""
    plain = re.sub(rb"\x1b(\[\[.|\[[0-?]*[@-~]|O?.)", b"", typed).lower()
    return [KEYS[chr(code)] for code in plain if chr(code) in KEYS]


def pedal_help(rig: Rig, *, has_policy: bool) -> list[str]:
    lines = []
    for number, pedal in enumerate(rig.pedals, 1):
        uses = {name.replace("_", " "): str(event) for name, event in pedal.gestures.items()}
        if pedal is rig.pedal and has_policy:
            uses.pop("long press", None)
            uses = {"hold" if rig.pedal.mode == "hold" else "press": "take over"} | uses
        if uses:
            lines.append(f"Pedal {number}: {', '.join(f'{it}: {uses[it]}' for it in uses)}.")
    return lines


def trial_help(task: Task) -> list[str]:
    return [
        "In a trial, s and f mark each attempt, u undoes a mark, and d voids the trial.",
        f"An attempt starts: {task.attempt_starts}",
        f"An attempt fails: {task.attempt_fails}",
    ]


def stage_in_words(task: Task, take: Take) -> str:
    *done, failed = attempts_by_stage(take.marks)
    return f"U{len(done) + 1}, attempt {failed + 1}: {task.stages[len(done)]}"


class Narrator:
    def __init__(self, task: Task | None = None) -> None:
        self._task = task
        self._first_ns: int | None = None
        self._was_ready = False
        self._said: dict[str, str] = {}

    def lines(self, tick: Tick) -> list[str]:
        self._first_ns = self._first_ns or tick.stamp_ns
        self._was_ready |= not tick.waiting_for
        # Devices come up one by one, which is no news unless it takes long.
        if not self._was_ready and tick.stamp_ns - self._first_ns < STARTING_PATIENCE_S * NS_PER_S:
            return []
        is_news = tick.waiting_for != tick.fault
        now = {
            "take": f"Take {tick.take.number + 1}: recording." if tick.take else "",
            "fault": tick.fault and f"Fault: {tick.fault}.",
            "waiting": f"Waiting: {tick.waiting_for}." if tick.waiting_for and is_news else "",
            "notice": tick.notice,
            "marks": stage_in_words(self._task, tick.take) if self._task and tick.take else "",
            "mode": advice(tick),
            "ready": "" if tick.waiting_for else "All devices are ready.",
        }
        changed = [line for topic, line in now.items() if line and line != self._said.get(topic)]
        self._said = now
        return changed
