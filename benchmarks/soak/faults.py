"""The faults, and when each is brought on."""

import os
import random
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import psutil

from benchmarks.soak.commands import Collect, Server
from benchmarks.soak.diary import Diary
from benchmarks.soak.operator import Operator, Script, wait
from benchmarks.soak.place import Place
from evorl.robot_runtime.monitor import camera_node
from evorl.spec.rig import Rig

# Either side of each timeout: the guardian's, the arms', a device's and the policy's.
DURATIONS_S = (0.03, 0.1, 0.2, 0.4, 0.8, 1.5, 3, 7)
RECOVERY_S = 90
LOOPBACK = ["dev", "lo", "root"]


class Harm(IntEnum):
    PASSES = 0
    ENDS_A_PROCESS = 1
    ENDS_THE_RUN = 2


class Fault(NamedTuple):
    name: str
    target: str
    harm: Harm
    script: Callable[[], Script]


class Saboteur:
    def __init__(
        self,
        rig: Rig,
        place: Place,
        diary: Diary,
        commands: tuple[Collect, Server | None],
        do: Callable[[str], None],
        chance: random.Random,
    ) -> None:
        self._rig, self._place, self._diary, self._do, self._chance = rig, place, diary, do, chance
        self._collect, self._server = commands
        self.worst: Harm | None = Harm.ENDS_THE_RUN  # that may be dealt now
        self.striking = 0

    def work(self, operator: Operator) -> Script:
        """One fault after another, each once the rig is going again. All come before any twice."""
        while self.worst is not None:
            deck = self._faults()
            for fault in filter(self._allows, self._chance.sample(deck, len(deck))):
                deadline_s = time.monotonic() + RECOVERY_S
                while not operator.is_going:
                    assert time.monotonic() < deadline_s, "the rig has not recovered"
                    yield
                yield from wait(self._chance.uniform(0.5, 7))
                yield from self._strike(fault)

    def meddle(self) -> Script:
        """At any moment, so that faults also overlap, and meet a run that starts or stops."""
        while True:
            yield from wait(self._chance.uniform(10, 50))
            yield from self._strike(self._chance.choice(self._mishaps()))

    def swap(self) -> Script:
        while self._server:
            yield from wait(self._chance.uniform(20, 100))
            if self._server.is_up:
                yield from self._strike(Fault("swap", "server", Harm.PASSES, self._swap))

    def _allows(self, fault: Fault) -> bool:
        return self.worst is not None and fault.harm <= self.worst

    def _strike(self, fault: Fault) -> Script:
        if self._allows(fault):
            self.striking += 1
            self._diary.note("fault", name=fault.name, target=fault.target, harm=fault.harm)
            yield from fault.script()
            self._diary.note("mended", name=fault.name, target=fault.target)
            self.striking -= 1

    def _faults(self) -> list[Fault]:
        rig, collect = self._rig, self._collect
        essential = ["collect", "arbiter", "terminal", *rig.arm_ports]
        others = [*map(camera_node, rig.cameras), "pedal", "recorder", "console", "publisher"]
        others += ["policy_client", "server"] * bool(self._server)
        others += [f"{side}_leader_guardian" for side in rig.sides if rig.robot == "piperx"]
        faults = self._mishaps()
        for name in essential + others:
            harm = Harm.ENDS_THE_RUN if name in essential else Harm.ENDS_A_PROCESS
            faults.append(Fault("kill", name, harm, partial(self._kill, name)))
            faults.append(Fault("freeze", name, Harm.PASSES, partial(self._freeze, name)))
        for name in (*rig.arm_ports, *rig.cameras, "pedals"):
            faults.append(Fault("unplug", name, Harm.PASSES, partial(self._upset, "unplug", name)))
        for name in rig.arm_ports:
            faults.append(Fault("cut", name, Harm.PASSES, partial(self._upset, "cut", name)))
        for name, act in {
            "Ctrl-C": partial(collect.type, "\x03"),
            "close terminal": collect.close_terminal,
        }.items():
            faults.append(Fault(name, "collect", Harm.ENDS_THE_RUN, partial(self._end_run, act)))
        return faults

    def _mishaps(self) -> list[Fault]:
        faults = [Fault("drop packets", "loopback", Harm.PASSES, self._choke)] * 3
        for arm in self._rig.arm_ports:
            faults.append(Fault("drop packets", arm, Harm.PASSES, partial(self._lose, "lose", arm)))
            faults.append(Fault("corrupt", arm, Harm.PASSES, partial(self._lose, "corrupt", arm)))
        for camera in self._rig.cameras:
            faults.append(Fault("stall", camera, Harm.PASSES, partial(self._stall, camera)))
        for spare_mb in (0, 0, 100):
            target = f"{spare_mb} MB left"
            faults.append(Fault("fill disk", target, Harm.PASSES, partial(self._fill, spare_mb)))
        return faults

    def _awhile(self) -> Script:
        return wait(self._chance.choice(DURATIONS_S))

    def _signal(self, name: str, number: int) -> psutil.Process | None:
        with suppress(KeyError, psutil.NoSuchProcess):
            is_server = name == "server"
            process = self._server.command.process if is_server else self._collect.processes()[name]
            process.send_signal(number)
            return process
        self._diary.note("missed", target=name)
        return None

    def _kill(self, name: str) -> Script:
        self._signal(name, signal.SIGKILL)
        yield from wait(3)

    def _freeze(self, name: str) -> Script:
        if process := self._signal(name, signal.SIGSTOP):
            yield from self._awhile()
            with suppress(psutil.NoSuchProcess):  # a frozen guardian is replaced
                process.resume()

    def _end_run(self, act: Callable[[], None]) -> Script:
        act()
        yield from wait(3)

    def _upset(self, command: str, device: str) -> Script:
        self._do(f"{command} {device}")
        yield from self._awhile()
        self._do("mend")

    def _lose(self, command: str, arm: str) -> Script:
        self._do(f"{command} {arm} {self._chance.choice((2, 10, 30))}")
        yield from wait(self._chance.uniform(1, 6))
        self._do(f"{command} {arm} 0")

    def _stall(self, camera: str) -> Script:
        self._do(f"slow {camera} {self._chance.choice((0, 0, 4))}")
        yield from self._awhile()
        self._do(f"slow {camera} {self._rig.fps}")

    def _choke(self) -> Script:
        """ROS and the server share a loopback that is too slow for them, and drops the rest."""
        rate = f"{self._chance.choice((3, 6, 10))}mbit"
        narrow = ["tbf", "rate", rate, "burst", "64k", "limit", "16k"]
        subprocess.run(["tc", "qdisc", "replace", *LOOPBACK, *narrow], check=True)
        yield from wait(self._chance.uniform(0.2, 4))
        subprocess.run(["tc", "qdisc", "replace", *LOOPBACK, "pfifo"], check=True)

    def _fill(self, spare_mb: int) -> Script:
        filler = self._place.disk / f"filler{time.monotonic_ns()}"
        assert os.path.ismount(self._place.disk)
        filler.touch()
        size = shutil.disk_usage(self._place.disk).free - (spare_mb + 2) * 1_000_000
        script = f'fallocate -l {max(size, 1)} "$0"' + '; cat /dev/zero >> "$0"' * (not spare_mb)
        with subprocess.Popen(["sh", "-c", script, filler], stderr=subprocess.DEVNULL) as filling:
            yield from wait(30, lambda: filling.poll() is not None)
        yield from wait(self._chance.uniform(2, 8))
        filler.unlink()

    def _swap(self) -> Script:
        command = self._server.swap()
        while not command.is_over:
            command.read()
            yield
