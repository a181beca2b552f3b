"""The soak itself: the commands, the operator and the faults, in one loop."""

import random
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.soak.commands import Collect, Server
from benchmarks.soak.diary import Diary
from benchmarks.soak.faults import Harm, Saboteur
from benchmarks.soak.hardware import hardware
from benchmarks.soak.operator import Operator, Script, wait
from benchmarks.soak.place import Place
from evorl.spec.rig_file import load_rig

# Each one's share of the time. The later ones let processes live long enough to show a leak.
PHASES = {Harm.ENDS_THE_RUN: 0.5, Harm.ENDS_A_PROCESS: 0.2, Harm.PASSES: 0.3}
TURN_S, SAMPLE_S, PATIENCE_S = 0.015, 5.0, 120.0


def soak(place: Place, robot: str, minutes: float, seed: int) -> None:
    place.furnish()
    with hardware(robot, place) as line:
        session = _Session(place, robot, line.send, seed)
        try:
            session.run(minutes)
        finally:
            session.end()
            place.keep_dataset()
        # The check for falls must find this one.
        line.send("power-cycle right_follower")
        time.sleep(1.5)


class _Session:
    def __init__(self, place: Place, robot: str, send, seed: int) -> None:
        self._send, self._diary = send, Diary(place.diary)
        self._server = Server(place, self._diary) if robot == "piperx" else None
        self._collect = Collect(place, self._diary, has_policy=bool(self._server))
        self._operator = Operator(self._collect, send, random.Random(f"operator {seed}"))
        self._saboteur = Saboteur(
            load_rig(str(place.rig)),
            place,
            self._diary,
            (self._collect, self._server),
            send,
            random.Random(f"faults {seed}"),
        )
        self._met: set[psutil.Process] = set()

    def run(self, minutes: float) -> None:
        saboteur = self._saboteur
        scripts = [self._tend(), self._sample(), self._operator.work()]
        scripts += [saboteur.work(self._operator), saboteur.meddle(), saboteur.swap()]
        for _ in self._schedule(minutes):
            for script in scripts:
                next(script, None)
            time.sleep(TURN_S)

    def end(self) -> None:
        ours = set(self._processes().values())
        left = [" ".join(it.cmdline()) for it in self._met - ours if _is_alive(it)]
        self._diary.note("over", left_running=left)
        for process in self._met | ours:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def _schedule(self, minutes: float) -> Script:
        saboteur, collect = self._saboteur, self._collect
        for saboteur.worst, share in PHASES.items():
            self._diary.note("phase", worst=saboteur.worst.name)
            yield from wait(60 * minutes * share)
        saboteur.worst = None
        yield from wait(PATIENCE_S, lambda: not saboteur.striking and self._operator.is_going)
        collect.is_wanted = self._operator.is_wanted = False
        yield from wait(PATIENCE_S, lambda: not collect.command)
        assert not collect.command, "the run did not end"
        yield from wait(3)

    def _tend(self) -> Script:
        while True:
            if self._server:
                self._server.step()
            for tick in self._collect.step():
                self._send(tick)
            yield

    def _processes(self) -> dict[str, psutil.Process]:
        server = {"server": self._server.command.process} if self._server else {}
        return self._collect.processes() | server

    def _sample(self) -> Script:
        while True:
            usage = {}
            for name, process in self._processes().items():
                self._met.add(process)
                with suppress(psutil.Error):
                    figures = process.memory_info().rss / 1e6, process.num_fds()
                    usage[f"{name} {process.pid}"] = [*figures, process.num_threads()]
                yield
            shared = {it.name: it.stat().st_size for it in Path("/dev/shm").iterdir()}
            self._diary.note("usage", processes=usage, shared=shared)
            yield from wait(SAMPLE_S)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
