"""Turning silence and nodes' reports into named problems."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import isfinite

from evorl.spec.rig import SIM, Rig
from evorl.spec.tick import NS_PER_S, Inputs

PEDAL, TERMINAL, RECORDER, POLICY_CLIENT = "pedal", "terminal", "recorder", "policy_client"
ABSENT, SILENT = "has not started", "has gone silent"
BACKLOG_NS = NS_PER_S // 2  # in which the keys that were typed during a freeze arrive


def camera_node(camera: str) -> str:
    return f"cam_{camera}"


@dataclass(frozen=True)
class Problems:
    """Each is a cause in words, or empty."""

    by_arm: dict[str, str] = field(default_factory=dict)  # nothing may move
    controls: str = ""  # the operator could not stop it, or a joint is blocked: nothing may move
    stall: str = ""  # the arbiter's own: a take cannot go on
    camera: str = ""  # a take cannot go on
    recorder: str = ""  # a take cannot go on
    policy: str = ""  # the policy cannot drive
    old_image: str = ""  # the policy must wait
    scene: str = ""  # a take cannot start

    @property
    def arms(self) -> str:
        return _first(self.by_arm.values())

    @property
    def recording(self) -> str:
        return self.camera or self.recorder

    @property
    def motion(self) -> str:
        return self.arms or self.controls

    @property
    def any(self) -> str:
        return self.motion or self.recording or self.policy or self.old_image


class Monitor:
    def __init__(self, rig: Rig, *, has_policy: bool) -> None:
        self._rig = rig
        self._has_policy = has_policy
        self._checked_ns: int | None = None
        self._freeze, self._freeze_ns = "", 0  # the last one that kept keys from being obeyed

    def check(self, inputs: Inputs, pedal_seen_ns: int | None) -> Problems:
        rig, control = self._rig, self._rig.control
        loss_s = control.device_loss_s

        def silent(stamp_ns: int | None, limit_s: float) -> bool:
            return stamp_ns is None or inputs.now_ns - stamp_ns > limit_s * NS_PER_S

        def reported(node: str) -> str:
            health = inputs.health.get(node)
            return health.problem if health and not health.is_mild else ""

        def device(node: str, stamp_ns: int | None, limit_s: float) -> str:
            problem = reported(node)
            if not problem and silent(stamp_ns, limit_s):
                problem = ABSENT if stamp_ns is None else SILENT
            return problem and f"{node}: {problem}"

        def service(node: str, limit_s: float) -> str:
            health = inputs.health.get(node)
            return device(node, health.stamp_ns if health else None, limit_s)

        def arm(name: str) -> str:
            reading = inputs.arms.get(name)
            if reading and not all(map(isfinite, reading.position)):
                return f"{name}: reports a position that is not a number"
            return device(name, reading.stamp_ns if reading else None, control.arm_timeout_s)

        def camera(name: str, limit_s: float) -> str:
            if not silent(inputs.image_stamps_ns.get(name), limit_s):
                return ""
            return f"{name}: {reported(camera_node(name)) or f'no image for {limit_s:g} s'}"

        stall = self._stall(inputs.now_ns)
        terminal = service(TERMINAL, loss_s)
        if stall or terminal.endswith(SILENT):
            self._freeze, self._freeze_ns = stall or terminal, inputs.now_ns
        freeze = self._freeze if inputs.now_ns - self._freeze_ns < BACKLOG_NS else ""
        pedal = device(PEDAL, pedal_seen_ns, control.arm_timeout_s) if rig.pedal else ""
        blocked = (f"{name}: {it.problem}" for name, it in inputs.health.items() if it.is_mild)
        # The client cannot report while it waits for the server.
        policy = service(POLICY_CLIENT, loss_s + control.policy_timeout_s)
        return Problems(
            by_arm={name: arm(name) for name in rig.arm_ports},
            controls=pedal or terminal or freeze or _first(blocked),
            stall=stall,
            camera=_first(camera(name, loss_s) for name in rig.cameras),
            recorder=service(RECORDER, loss_s),
            policy=policy if self._has_policy else "",
            old_image=_first(camera(name, control.image_age_s) for name in rig.cameras),
            scene=reported(SIM),
        )

    def _stall(self, now_ns: int) -> str:
        gap_s, self._checked_ns = (now_ns - (self._checked_ns or now_ns)) / NS_PER_S, now_ns
        is_long = gap_s > self._rig.control.arm_timeout_s
        return f"the arbiter stalled for {gap_s:.2f} s" if is_long else ""


def _first(problems: Iterable[str]) -> str:
    return next(filter(None, problems), "")
