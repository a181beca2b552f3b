"""An emulated rig that stays on between commands. Typed lines are the user's hands and feet."""

import inspect
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from evorl.drivers.piperx.codec import CONTROL_TEACH
from evorl.drivers.so101 import bus as registers
from evorl.sim.chores import Chore, Chores
from evorl.sim.device_tree import DeviceTree
from evorl.sim.emulator import ArmEmulator
from evorl.sim.live import FEEDBACK_HZ, LiveRig
from evorl.sim.piperx.emulator import PiperXEmulator
from evorl.sim.so101.emulator import SO101Emulator
from evorl.sim.wiring import PedalPort, Port, SerialPort
from evorl.sim.world import World
from evorl.spec.errors import EvorlError

KEY_CODES = {"1": 48, "2": 30, "3": 46}
COVER_S, TAP_S = 1.5, 0.12

Kind = TypeVar("Kind", bound=ArmEmulator)


class Workbench:
    """Each `do_` method is a command. Commands run one after another."""

    def __init__(self, world: World, folder: Path, say: Callable[[str], None]) -> None:
        self._world, self._say = world, say
        self._rig = rig = world.rig
        self.live = LiveRig(self._world, folder)
        self._tree = DeviceTree(folder, rig)
        self._chores = Chores(self._world, 1 / FEEDBACK_HZ)
        self._lines: deque[str] = deque()
        self._chore: Chore = iter(())
        self._was_free = {name: self._world.arms[name].is_free for name in rig.arm_ports}
        self._commands = {
            name[3:].replace("_", "-"): getattr(self, name)
            for name in vars(Workbench)
            if name.startswith("do_")
        }

    def enqueue(self, line: str) -> None:
        self._lines.extend(filter(str.strip, line.split(";")))

    def step(self) -> None:
        """Call after each step of the physics."""
        self._mind_hands()
        if next(self._chore, True) and self._lines:
            self._chore = self._obey(self._lines.popleft())

    def close(self) -> None:
        self.live.close()
        self._tree.remove()

    def _obey(self, line: str) -> Chore:
        name, *words = line.lower().split()
        try:
            command = self._commands[_one_of(name, self._commands)]
            if len(words) != len(parameters := inspect.signature(command).parameters):
                raise EvorlError(f"Type: {name} {' '.join(parameters).upper()}")
            yield from command(*words) or ()
            self._say(f"Done: {line.strip()}")
        except EvorlError as error:
            self._say(str(error))

    def _mind_hands(self) -> None:
        """A hand lets go of an arm that comes on, and catches an SO-101 leader gone slack."""
        for name, was_free in self._was_free.items():
            arm = self._world.arms[name]
            if arm.is_free != was_free:
                catches = arm.is_free and isinstance(arm, SO101Emulator) and "leader" in name
                arm.body.guide(arm.body.position if catches else None)
                self._was_free[name] = not was_free

    def _arm(self, name: str, kind: type[Kind]) -> Kind:
        arm = self._world.arms[_one_of(name, self._rig.arm_ports)]
        if not isinstance(arm, kind):
            raise EvorlError(f"A {self._rig.embodiment.title} has no such fault.")
        return arm

    def _free_arm(self, name: str) -> str:
        if not self._any_arm(name).is_free:
            raise EvorlError(f"{name} is holding its pose, and a hand cannot move it.")
        return name

    def _any_arm(self, name: str) -> ArmEmulator:
        return self._world.arms[_one_of(name, self._rig.arm_ports)]

    def _joint(self, name: str) -> int:
        return self._rig.arm_joints.names.index(_one_of(name, self._rig.arm_joints.names))

    def _port(self, name: str) -> Port | SerialPort | PedalPort:
        ports: dict[str, Port | SerialPort | PedalPort] = {**self.live.arms, **self.live.cameras}
        ports["pedals"] = self.live.pedals
        return ports[_one_of(name, ports)]

    def do_help(self) -> None:
        """List the commands."""
        for name, command in self._commands.items():
            usage = " ".join([name, *map(str.upper, inspect.signature(command).parameters)])
            self._say(f"  {usage:28} {command.__doc__}")

    def do_show(self) -> None:
        """Print each arm's state and pose."""
        for name in self._rig.arm_ports:
            arm = self._world.arms[name]
            state = "off" if arm.is_limp else "floating" if arm.is_free else "holding"
            self._say(f"  {name:15} {state:9}{''.join(f'{it:7.1f}' for it in arm.body.position)}")

    def do_turn(self, arm: str) -> Chore:
        """Turn its base by hand, there and back."""
        return self._chores.turn(self._free_arm(arm))

    def do_sweep(self, arm: str) -> Chore:
        """Move each joint to both its stops."""
        return self._chores.sweep(self._free_arm(arm))

    def do_lift(self, arm: str) -> Chore:
        """Lift it over the table, and keep hold of it."""
        return self._chores.carry(self._free_arm(arm), self._world.HOME)

    def do_rest(self, arm: str) -> Chore:
        """Lay it at rest, and let go."""
        return self._chores.lay_down(self._free_arm(arm))

    def do_cover(self, camera: str) -> Chore:
        """Cover it for a moment."""
        self.live.covered.add(_one_of(camera, self._rig.cameras))
        yield from self._chores.wait(COVER_S)
        self.live.covered.clear()

    def do_press(self, pedal: str) -> Chore:
        """Put a foot on pedal 1, 2 or 3."""
        self.live.set_pedal(KEY_CODES[_one_of(pedal, KEY_CODES)], True)
        return self._chores.wait(TAP_S)

    def do_release(self, pedal: str) -> Chore:
        """Take the foot off."""
        self.live.set_pedal(KEY_CODES[_one_of(pedal, KEY_CODES)], False)
        return self._chores.wait(TAP_S)

    def do_tap(self, pedal: str) -> Chore:
        """Press and release it. `tap 1; tap 1` is a double tap."""
        yield from self.do_press(pedal)
        yield from self.do_release(pedal)

    def do_power_cycle(self, arm: str) -> None:
        """Switch it off and on. It falls."""
        self._any_arm(arm).power_cycle()

    def do_unplug(self, device: str) -> None:
        """Pull the USB plug of an arm, a camera or `pedals`."""
        self._port(device).unplug()

    def do_cut(self, arm: str) -> None:
        """Pull the cable between the arm and its adapter."""
        self._any_arm(arm).wire.is_cut = True

    def do_lose(self, arm: str, percent: str) -> None:
        """Lose this share of its packets."""
        self._any_arm(arm).wire.loss = _number(percent, 100) / 100

    def do_corrupt(self, arm: str, percent: str) -> None:
        """Damage this share of its replies."""
        self._any_arm(arm).wire.corruption = _number(percent, 100) / 100

    def do_silence(self, arm: str, joint: str) -> None:
        """Make one motor stop answering."""
        self._any_arm(arm).silent_joints.add(self._joint(joint))

    def do_block(self, arm: str, joint: str) -> None:
        """Jam one joint."""
        self._any_arm(arm).body.block(self._joint(joint))

    def do_slow(self, camera: str, fps: str) -> None:
        """Lower its frame rate. At 0 it hangs."""
        self.live.camera_hz[_one_of(camera, self._rig.cameras)] = _number(fps, self._rig.fps)

    def do_bump(self, camera: str) -> None:
        """Knock it 3 cm aside, for good."""
        self._world.model.camera(_one_of(camera, self._rig.cameras)).pos[0] += 0.03

    def do_bus_off(self, arm: str) -> None:
        """PiperX: make its adapter give up."""
        self._arm(arm, PiperXEmulator).is_bus_off = True
        self._tree.show_link(arm, is_bus_off=True)

    def do_down(self, arm: str) -> None:
        """PiperX: show its CAN interface as down."""
        self._arm(arm, PiperXEmulator)
        self._tree.show_link(arm, is_up=False)

    def do_teach_mode(self, arm: str) -> None:
        """PiperX: press its teach button."""
        self._arm(arm, PiperXEmulator).control_mode = CONTROL_TEACH

    def do_leader_mode(self, arm: str) -> None:
        """PiperX: give it the vendor's leader role, and power-cycle it."""
        self._arm(arm, PiperXEmulator).has_leader_role = True
        self.do_power_cycle(arm)

    def do_firmware(self, arm: str, version: str) -> None:
        """Flash a PiperX (as 1.8-2), or an SO-101's gripper alone (as 3.9)."""
        if isinstance(emulator := self._any_arm(arm), SO101Emulator):
            minor = int(_number(version.rpartition(".")[2], 255))
            emulator.servos[-1].store(registers.FIRMWARE_MINOR, minor)
        else:
            self._arm(arm, PiperXEmulator).firmware = version

    def do_volts(self, arm: str, volts: str) -> None:
        """SO-101: change its power supply."""
        self._arm(arm, SO101Emulator).decivolts = round(10 * _number(volts, 25))

    def do_mend(self) -> None:
        """End every passing fault, and plug everything back in."""
        self.live.camera_hz.clear()
        for name in (*self.live.arms, *self.live.cameras, "pedals"):
            self._port(name).plug()
        for name in self._rig.arm_ports:
            self._world.arms[name].mend()
        for name in self._tree.interfaces:
            self._tree.show_link(name)


def _one_of(word: str, choices: Iterable[str]) -> str:
    if word not in choices:
        raise EvorlError(f"{word} is none of: {', '.join(choices)}.")
    return word


def _number(word: str, most: float) -> float:
    if not (word.replace(".", "", 1).isdecimal() and float(word) <= most):
        raise EvorlError(f"{word} is not a number from 0 to {most:g}.")
    return float(word)
