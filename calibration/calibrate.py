"""Calibrating a rig, step by step. Each step is saved as it ends, so a second run can skip it."""

import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Protocol

import numpy as np

from evorl.calibration.arm_checks import check_pair
from evorl.calibration.camera_checks import watch_rig
from evorl.calibration.commissioning import LeaderTest, provisional
from evorl.calibration.dialog import Dialog
from evorl.calibration.findings import Level
from evorl.calibration.handling import Arms, ArmSource, Clock, Stage, naming
from evorl.calibration.park import lower
from evorl.calibration.store import Store
from evorl.calibration.sweep import Sweep
from evorl.drivers.devices import Devices
from evorl.drivers.piperx.driver import PiperX
from evorl.drivers.so101 import bus as registers
from evorl.drivers.so101.bus import NoReplyError, ServoBus
from evorl.drivers.so101.driver import REPLY_TIMEOUT_SHARE, require_sound_servos
from evorl.spec.arrays import Vector
from evorl.spec.calibration import Calibration, Servos
from evorl.spec.errors import DeviceError, RigError

STILL_S = 1.0
EXPOSURE_SETTLE_S = 1.5


class Ports(ArmSource, Protocol):
    def port(self, arm: str) -> str | Path: ...


class Calibrator:
    def __init__(self, devices: Ports, clock: Clock, store: Store, dialog: Dialog) -> None:
        self._devices, self._rig, self._stage = devices, devices.rig, Stage(devices, clock)
        self._store, self._dialog = store, dialog
        self._calibration = store.load(skip_damaged=True)

    def run(self, steps: Collection[str]) -> None:
        if "ranges" in steps and self._rig.robot == "so101":
            for name in self._rig.arm_ports:
                self._find_ranges(name)
        if "rest" in steps:
            self._teach_rest()
        for side in self._rig.sides:
            if "commissioning" in steps and self._rig.robot == "piperx":
                self._commission(f"{side}_leader")
            if "home" in steps:
                self._teach_home(side)

    def restore(self) -> None:
        self._dialog.say(f"Went back to the calibration in {self._store.restore()}.")
        self._calibration = self._store.load()
        for name in self._rig.arm_ports:
            if servos := self._calibration.arm(name).servos:
                with self._servos_of(name) as bus:
                    self._store_in_servos(name, bus, servos)

    def _save(self, calibration: Calibration) -> None:
        self._store.save(calibration)
        self._calibration = self._store.load(skip_damaged=True)

    def _ask_for_support(self, name: str) -> None:
        self._dialog.wait(f"{name} is holding itself up, and will go slack. Take its weight")

    @contextmanager
    def _servos_of(self, name: str) -> Iterator[ServoBus]:
        timeout_s = REPLY_TIMEOUT_SHARE * self._rig.control.arm_timeout_s
        with naming(name), closing(ServoBus(Path(self._devices.port(name)), timeout_s)) as bus:
            try:
                require_sound_servos(bus.read_all(0, registers.TABLE_BYTES))
                yield bus
            except NoReplyError as error:
                raise DeviceError(bus.silence() or str(error)) from error

    def _slacken(self, name: str, bus: ServoBus) -> None:
        if any(block != b"\0" for block in bus.read_all(registers.TORQUE_ENABLE.address, 1)):
            self._ask_for_support(name)
            bus.set(registers.TORQUE_ENABLE, [0] * len(registers.IDS))

    def _store_in_servos(self, name: str, bus: ServoBus, servos: Servos) -> None:
        if not bus.holds(servos):
            self._slacken(name, bus)
            bus.store(servos)

    def _find_ranges(self, name: str) -> None:
        dialog, own = self._dialog, self._calibration.arm(name)
        with self._servos_of(name) as bus:
            if own.servos:
                fits = not registers.first_difference(own.servos, bus.calibration())
                question = (
                    f"{name} is calibrated. Keep its ranges?"
                    if fits
                    else f"The servos of {name} do not hold the calibration in its file. "
                    "If this is the right arm, write the file to them?"
                )
                if dialog.confirm(question, default=fits or None):
                    self._store_in_servos(name, bus, own.servos)
                    return
            self._slacken(name, bus)
            servos = self._sweep(name, bus)
            # The file first: its backup is the only other copy of what the servos hold.
            self._save(self._calibration.updated(name, servos=servos, rest=None, home=None))
            bus.store(servos)
        dialog.say(f"Saved the ranges of {name}.")

    def _sweep(self, name: str, bus: ServoBus) -> Servos:
        dialog, sweep = self._dialog, Sweep(bus.positions())
        dialog.prompt(
            f"\nMove each joint of {name} by hand from one end to the other. Leave its wrist "
            "unrolled, with the moving jaw on top when it points ahead, then press Enter."
        )
        while True:
            self._stage.clock()
            sweep.add(bus.positions())
            if dialog.answer() is None:
                dialog.show(sweep.table())
                continue
            if sweep.is_spoilt:
                raise DeviceError(
                    f"{'; '.join(sweep.problems())}. Is a horn loose? Nothing changed"
                )
            if not sweep.problems():
                return sweep.result([it.homing_offset for it in bus.calibration().values()])
            dialog.prompt(f"Not yet: {'; '.join(sweep.problems())}. Go on, then press Enter.")

    def _teach_rest(self) -> None:
        rig, dialog = self._rig, self._dialog
        with self._stage.open(rig.arm_ports, self._calibration) as arms:
            arms.wait_until_fit()
            for name in [name for name, arm in arms.arms.items() if not arm.is_limp]:
                self._ask_for_support(name)
                arms.only([name]).release()
            while True:
                dialog.wait(
                    "\nFold each arm into its rest pose, where it lies with no power, each leader "
                    "just like its follower. Let go"
                )
                if (poses := arms.still_poses(STILL_S)) is None:
                    dialog.say("An arm is still moving.")
                    continue
                taught = self._calibration
                for name, pose in poses.items():
                    taught = taught.updated(name, rest=pose.tolist())
                pairs = [it for side in rig.sides for it in check_pair(rig, side, taught)]
                if not (failures := [it for it in pairs if it.level is Level.FAILURE]):
                    break
                dialog.say(
                    "\n".join(f"The {it.subject}: {it.text.split(';')[0]}." for it in failures)
                )
                if not dialog.confirm("Are they in different poses? Say yes to try again.", True):
                    raise RigError(
                        "So one of the two has a wrong zero. "
                        + (
                            "Sweep both again."
                            if rig.robot == "so101"
                            else "Set it with the vendor's tool."
                        )
                    )
        self._save(taught)
        dialog.say("Saved the rest poses.")

    def _commission(self, name: str) -> None:
        dialog, own = self._dialog, self._calibration.arm(name)
        with self._stage.open([name], self._calibration) as arms:
            firmware = _firmware(arms, name)
        is_done = own.commissioning and own.commissioning.firmware == firmware
        if is_done and dialog.confirm(f"{name} is commissioned. Keep that?", default=True):
            return
        trial = self._calibration.updated(name, commissioning=provisional(firmware))
        with self._leader(name, trial) as arms:
            dialog.wait(
                f"\n{name} will rise, reach out half a metre, and weigh itself. Clear its space, "
                "and stand by its emergency stop without touching it"
            )
            self._save(self._calibration.updated(name, commissioning=None))  # until it has passed
            passed = LeaderTest(self._rig, arms, dialog.say).run(np.array(own.rest))
            self._by_hand(arms, name, "Move it about, near and far, to feel its weight")
            is_weightless = dialog.confirm(
                "Did it stay wherever you left it, neither sinking nor rising?"
            )
            if is_weightless:
                self._save(self._calibration.updated(name, commissioning=passed))
            self._lay_down(arms, name)
        if not is_weightless:
            raise RigError(
                f"{name} is not commissioned. It must stand upright, with only its gripper on it."
            )
        dialog.say(f"{name} is commissioned.")

    def _teach_home(self, side: str) -> None:
        name = f"{side}_leader"
        with self._leader(name, self._calibration) as arms:
            arms.hold()
            home = self._by_hand(
                arms,
                name,
                "Move it to home: a pose clear of the table, in which takes should start",
            ).tolist()
            taught = self._calibration.updated(name, home=home)
            self._save(taught.updated(f"{side}_follower", home=home))
            self._lay_down(arms, name)
        self._dialog.say(f"Saved the {side} home pose.")

    @contextmanager
    def _leader(self, name: str, calibration: Calibration) -> Iterator[Arms]:
        if calibration.arm(name).rest is None:
            raise RigError(f"{name} needs its rest pose first: run `evorl calibrate --only rest`.")
        with self._stage.open([name], calibration, may_float=True) as arms:
            arms.wait_until_fit()
            yield arms

    def _by_hand(self, arms: Arms, name: str, instruction: str) -> Vector:
        self._dialog.wait(f"\nTake hold of {name}, which will come free")
        arms.wait_until_fit()
        self._dialog.prompt(f"{instruction}, then press Enter.")
        with arms.holding_afterwards():
            for _ in arms.cycles():
                if self._dialog.answer() is not None:
                    break
                arms.arms[name].float_freely()
            return arms.poses[name]

    def _lay_down(self, arms: Arms, name: str) -> None:
        self._dialog.wait(f"Let go of {name}, which will go back to rest")
        lower(arms, self._calibration, self._rig.embodiment.slack_deg)


def store_views(devices: Devices, store: Store, dialog: Dialog) -> None:
    dialog.wait("\nAim the cameras as they should stay, with the arms at rest. Step out of view")
    with watch_rig(devices) as feeds:
        time.sleep(EXPOSURE_SETTLE_S)
        for name, feed in feeds.items():
            if feed.problem or not feed.shot:
                raise DeviceError(f"{name}: {feed.problem}")
        for name, feed in feeds.items():
            assert feed.shot is not None
            store.save_view(name, feed.shot.jpeg)
    dialog.say(f"Saved the cameras' views in {store.folder}.")


def _firmware(arms: Arms, name: str) -> str:
    arm = arms.arms[name]
    assert isinstance(arm, PiperX)
    arms.wait_until_fit()
    for _ in arms.cycles(2.0):
        if arm.firmware:
            return arm.firmware
    raise DeviceError(f"{name}: the arm has not told its firmware version")
