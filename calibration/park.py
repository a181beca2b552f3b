"""Lowering the arms to rest. It is the one way in which evorl lets go of them unattended."""

from collections.abc import Callable

import numpy as np

from evorl.calibration.handling import Arms, Stage
from evorl.spec.calibration import Calibration
from evorl.spec.errors import DeviceError, RigError

NEAR_REST_DEG = 20.0  # from nearer than this, an arm does not go home first


def park(stage: Stage, calibration: Calibration, say: Callable[[str], None]) -> None:
    """An arm that is unfit stays as it is, and keeps none of the others up."""
    problems, names = [], []
    for name in stage.devices.rig.arm_ports:
        try:
            with stage.open([name], calibration) as arm:
                arm.wait_until_fit()
                if is_limp := arm.arms[name].is_limp:
                    arm.arms[name].release()  # which clears a gripper's fault
        except DeviceError as error:
            problems.append(f"{error}.")
            continue
        if is_limp:
            say(f"{name} is already off.")
        elif calibration.arm(name).rest is None:
            problems.append(f"{name}: no rest pose is taught; run `evorl calibrate`.")
        else:
            names.append(name)
    if names:
        say(f"Parking {', '.join(names)}. Keep clear; Ctrl-C stops and holds.")
        with stage.open(names, calibration) as arms:
            arms.hold()
            _go_home(arms, calibration)
            lower(arms, calibration, stage.devices.rig.embodiment.slack_deg)
        say("At rest, with the motors off.")
    if problems:
        raise RigError("\n".join(["Not every arm was parked.", *problems]))


def lower(arms: Arms, calibration: Calibration, slack_deg: float) -> None:
    """From a hold to rest. The motors go off only once every arm is seen to be there."""
    rests = {name: np.array(calibration.arm(name).rest) for name in arms.arms}
    arms.glide(rests)
    for name, arm in arms.arms.items():
        reachable = np.clip(rests[name], arm.joints.lower, arm.joints.upper)
        joint, gap_deg = arm.joints.worst_gap(arms.poses[name], reachable)
        if gap_deg > slack_deg:
            raise DeviceError(
                f"{name}: {joint} stopped {gap_deg:.0f}° short of rest, so the motors stay on. "
                "Clear its way, or teach it again with `evorl calibrate`"
            )
    arms.release()


def _go_home(arms: Arms, calibration: Calibration) -> None:
    """Home is clear of the table, which a straight line to rest might sweep."""
    homes = {}
    for name, arm in arms.arms.items():
        own = calibration.arm(name)
        if (
            own.home
            and arm.joints.worst_gap(arms.poses[name], np.array(own.rest))[1] > NEAR_REST_DEG
        ):
            homes[name] = np.array(own.home)
    if homes:
        arms.glide(homes)
