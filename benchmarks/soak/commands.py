"""The product's commands, run as a user runs them, and started again when they end."""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import rclpy
from rclpy.signals import SignalHandlerOptions

from benchmarks.soak.diary import Diary
from benchmarks.soak.place import Place
from evorl.cli.checkpoint import find_checkpoint
from evorl.cli.collect import DEMO_CHECKPOINT, DEMO_TASK
from evorl.robot_runtime.nodes.base import RigNode
from evorl.robot_runtime.processes import environment
from evorl.robot_runtime.run import Run
from evorl.spec.tick import Tick

EVORL = [sys.executable, "-m", "evorl"]
CONSOLE, ENDPOINT = "127.0.0.1:6100", "127.0.0.1:6101"
RESTART_S = 1.5
# With a terminal of its own. Linux schedules each session as a group, which starts at nice 0.
LOGIN = ["setsid", "--ctty", "sh", "-c", 'nice > /proc/self/autogroup; exec "$@"', "sh"]


class Command:
    """Each line that it prints goes into the diary."""

    def __init__(self, name: str, diary: Diary, command: list, stdin=subprocess.DEVNULL) -> None:
        self._name, self._diary, self._unfinished = name, diary, b""
        self.process = psutil.Popen(
            command, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        os.set_blocking(self.process.stdout.fileno(), False)
        self.is_over = False  # it has ended, and so has every process that shares its output

    def read(self) -> list[str]:
        if self.is_over or (more := self.process.stdout.read()) is None:
            return []
        *lines, self._unfinished = (self._unfinished + more).split(b"\n")
        for line in lines:
            self._diary.note("said", by=self._name, line=line.decode())
        if not more:
            self.is_over = True
            self.process.stdout.close()
            self._diary.note("ended", by=self._name, status=self.process.wait())
        return [line.decode() for line in lines]


class Server:
    """`evorl serve` and `evorl swap`. Its two checkpoints differ only in name."""

    def __init__(self, place: Place, diary: Diary) -> None:
        self._diary, shipped = diary, find_checkpoint(DEMO_CHECKPOINT)
        self._checkpoints = [shutil.copytree(shipped, place.folder / it) for it in ("red", "blue")]
        self._start()

    def step(self) -> None:
        self.is_up |= any(line.startswith("Serving") for line in self.command.read())
        if self.command.is_over:
            self._start()

    def swap(self) -> Command:
        """To the other checkpoint, and back again by a rollback."""
        self._is_swapped = not self._is_swapped
        which = self._checkpoints[1] if self._is_swapped else "--rollback"
        return Command("swap", self._diary, [*EVORL, "swap", which, "--policy", ENDPOINT])

    def _start(self) -> None:
        command = [*EVORL, "serve", self._checkpoints[0], "--bind", ENDPOINT]
        self.command = Command("serve", self._diary, command)
        self.is_up = self._is_swapped = False


class Collect:
    """`evorl collect` at a terminal, and its ticks as any ROS node can see them."""

    def __init__(self, place: Place, diary: Diary, *, has_policy: bool) -> None:
        self._diary, self._dataset = diary, place.disk / "dataset"
        self._command = [*LOGIN, *EVORL, "collect", "--rig", place.rig, "--task", DEMO_TASK]
        self._command += ["--dataset", self._dataset, "--console", CONSOLE]
        self._command += ["--policy", ENDPOINT] * has_policy
        self._node = self._keyboard = self.command = self.tick = None
        self._start_at_s = 0.0
        self.is_wanted = True

    def step(self) -> list[Tick]:
        if not self.command:
            if self.is_wanted and time.monotonic() > self._start_at_s:
                self._start()
            return []
        if any(line.startswith("Console:") for line in self.command.read()) and not self._node:
            self._listen()
        ticks = self._ticks() if self._node else []
        for tick in ticks:
            self._note_change(tick)
            self.tick = tick
        if self.command.is_over:
            self._clear_away()
        return ticks

    def type(self, keys: str) -> None:
        if self._keyboard:
            self._diary.note("typed", keys=keys)
            with suppress(OSError):
                os.write(self._keyboard, keys.encode())

    def close_terminal(self) -> None:
        if self._keyboard:
            os.close(self._keyboard)
        self._keyboard = None

    def processes(self) -> dict[str, psutil.Process]:
        found = {}
        with suppress(psutil.Error):
            for process in self.command.process.children(recursive=True) if self.command else []:
                found["collect"] = self.command.process
                with suppress(psutil.Error):
                    found[_name_of(process)] = process
        return {name: process for name, process in found.items() if name}

    def _start(self) -> None:
        self._keyboard, terminal = os.openpty()
        self.command = Command("collect", self._diary, self._command, terminal)
        os.close(terminal)

    def _listen(self) -> None:
        file = max(self._dataset.glob("logs/*/run.json"), key=lambda it: it.parent.name)
        self._run = Run.model_validate_json(file.read_bytes())
        self._diary.note("run", id=self._run.id)
        if not rclpy.ok():
            os.environ |= environment(self._run)
            arguments = ["--ros-args", "--disable-external-lib-logs"]
            rclpy.init(args=arguments, signal_handler_options=SignalHandlerOptions.NO)
        self._node = RigNode(self._run, "", bool, name="soak")
        self._ticks = self._node.inbox(self._node.topics.tick, 100, reliable=False)

    def _note_change(self, tick: Tick) -> None:
        def gist(it: Tick | None) -> tuple | None:
            return it and (it.mode, it.fault, it.take and self._run.take_id(it.take.number))

        if gist(tick) != gist(self.tick):
            mode, fault, take = gist(tick)
            facts = {"mode": mode, "fault": fault, "take": take, "stamp_s": tick.stamp_ns / 1e9}
            self._diary.note("tick", **facts, frame=tick.take and tick.take.frame)

    def _clear_away(self) -> None:
        self.close_terminal()
        if self._node:
            self._node.destroy_node()
        self._node = self.command = self.tick = None
        self._start_at_s = time.monotonic() + RESTART_S


def _name_of(process: psutil.Process) -> str:
    """Nothing for one that has ended."""
    words = " ".join(process.cmdline())
    if "piperx.guardian" in words:
        return f"{_name_of(process.parent())}_guardian"
    match = re.search(r"__node:=(\w+)|robot_runtime\.(publisher)", words)
    return match[match.lastindex] if match else ""
