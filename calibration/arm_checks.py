"""Read-only checks of a rig's arms, each alone and each pair."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np

from evorl.calibration.findings import Finding, failure, ok, warning
from evorl.calibration.handling import Stage
from evorl.calibration.sweep import DEG_PER_STEP, ROLL, span_problem
from evorl.drivers.arm import Arm
from evorl.drivers.piperx.driver import PiperX
from evorl.drivers.piperx.leader import fitting_profile
from evorl.spec.arrays import Vector
from evorl.spec.calibration import ArmCalibration, Calibration
from evorl.spec.errors import DeviceError, LinkError
from evorl.spec.rig import Rig

PATIENCE_TIMEOUTS = 6
MAX_OFFSET_DEG = 8.0


@dataclass
class Survey:
    findings: list[Finding]
    calibration: Calibration  # with the ranges that the arms give
    poses: dict[str, Vector]


def check_arms(stage: Stage, calibration: Calibration) -> Survey:
    rig, arms = stage.devices.rig, {}
    problems: dict[str, str] = {}
    with ExitStack() as stack:
        for name in rig.arm_ports:
            try:
                arms[name] = stack.enter_context(closing(stage.devices.arm(name, calibration)))
            except DeviceError as error:
                problems[name] = str(error)
        poses = {}
        for name, arm in arms.items():
            try:
                poses[name] = _listen(stage, arm)
            except DeviceError as error:
                problems[name] = str(error)
        findings = []
        for name in rig.arm_ports:
            own = calibration.arm(name)
            if problem := problems.get(name) or _calibration_problem(name, arms[name], own):
                finding = failure(name, problem)
            else:
                finding = ok(name, "off" if arms[name].is_limp else "on, and holding")
                calibration = calibration.updated(name, ranges=arms[name].joints.ranges)
            details = arms[name].describe() if name in arms else []
            findings.append(finding.model_copy(update={"details": details}))
    for side in rig.sides:
        findings += check_pair(rig, side, calibration)
    if untaught := [name for name in rig.arm_ports if calibration.arm(name).rest is None]:
        text = f"no rest pose for {', '.join(untaught)}, which `park` needs; run `evorl calibrate`"
        findings.append(warning("poses", text))
    return Survey(findings, calibration, poses)


def check_pair(rig: Rig, side: str, calibration: Calibration) -> Iterator[Finding]:
    """A leader and its follower must read alike in the same pose."""
    leader, follower = (calibration.arm(f"{side}_{role}") for role in ("leader", "follower"))
    offsets_deg: dict[str, float] = {}
    if leader.servos and follower.servos:
        for name in rig.arm_joints.names[:-1]:
            a, b = (
                it[name].range_max - it[name].range_min for it in (leader.servos, follower.servos)
            )
            offsets_deg[name] = abs(a - b) * DEG_PER_STEP / 2 * (name != ROLL)
    if leader.rest and follower.rest:
        gaps_deg = np.abs(np.subtract(leader.rest, follower.rest)).tolist()
        for name, gap_deg in zip(rig.arm_joints.names[:-1], gaps_deg, strict=False):
            if name not in rig.embodiment.drooping:
                offsets_deg[name] = max(offsets_deg.get(name, 0), gap_deg)
    if offsets_deg:
        worst = max(offsets_deg, key=offsets_deg.__getitem__)
        text = f"leader and follower differ by {offsets_deg[worst]:.0f}° in {worst}"
        if offsets_deg[worst] > MAX_OFFSET_DEG:
            yield failure(f"{side} pair", f"{text}; calibrate both again with `evorl calibrate`")
        else:
            yield ok(f"{side} pair", f"{text}, at worst")


def _listen(stage: Stage, arm: Arm) -> Vector:
    """The arm's pose, once it has said all that it will."""
    deadline_s = stage.clock() + PATIENCE_TIMEOUTS * stage.devices.rig.control.arm_timeout_s
    while True:
        is_late = (now_s := stage.clock()) > deadline_s
        try:
            pose = arm.read(now_s)
        except DeviceError as error:
            if is_late or isinstance(error, LinkError):
                raise
            continue
        if pose is not None and (is_late or not isinstance(arm, PiperX) or arm.has_answered):
            return pose


def _calibration_problem(name: str, arm: Arm, own: ArmCalibration) -> str:
    for joint, motor in (own.servos or {}).items():
        if problem := span_problem(joint, (motor.range_max - motor.range_min) * DEG_PER_STEP):
            return f"in its calibration, {problem}; run `evorl calibrate`"
    if isinstance(arm, PiperX) and name.endswith("leader"):
        try:
            fitting_profile(arm.firmware, own.commissioning)
        except DeviceError as error:
            return str(error)
    return ""
