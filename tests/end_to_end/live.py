"""Running `evorl collect` as a user would, and watching it over ROS."""

import json
import os
import secrets
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import numpy as np
import psutil
import yaml
from std_srvs.srv import Trigger

from evorl.episodes.dataset import Dataset
from evorl.robot_runtime.nodes.base import RigNode
from evorl.robot_runtime.run import Run
from evorl.spec.control import Event
from tests.rigs import TASK, sim_rig

EVORL = [sys.executable, "-m", "evorl"]
PATIENCE_S = 120
# A busy test machine must not look like a failed device.
LENIENT = {
    "arm_timeout_s": 2,
    "image_age_s": 2,
    "device_loss_s": 2,
    "policy_timeout_s": 10,
    "tracking_error_deg": 45,
    "stall_s": 5,
    "guardian_timeout_s": 1,
}


def wait_for(condition, what="", meanwhile=lambda: time.sleep(0.05)):
    deadline_s = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline_s, f"timed out: {what() if callable(what) else what}"
        meanwhile()
    return result


@contextmanager
def serving(checkpoint, endpoint="tcp://127.0.0.1:*"):
    command = [*EVORL, "serve", checkpoint, "--bind", endpoint]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()


def write_rig(folder, **sections):
    name = f"test{secrets.token_hex(4)}"
    rig = sim_rig(**{"name": name, "control": LENIENT, "sim": {"log": "emulator.jsonl"}} | sections)
    (folder / "rig.yaml").write_text(yaml.safe_dump(rig.model_dump(mode="json")))
    return folder / "rig.yaml"


class Live:
    def __init__(self, folder, *options, terminal=None, rig=None, **sections):
        self.folder, self.root = folder, folder / "dataset"
        rig = rig or write_rig(folder, **sections)
        command = [*EVORL, "collect", "--rig", rig, "--task", TASK]
        # setsid makes its standard input the controlling terminal, as a login does.
        session = ["setsid", "--ctty"] if terminal else ["setsid"]
        with (folder / "output.txt").open("w") as output:
            self.process = subprocess.Popen(
                [*session, *command, "--dataset", self.root, *options],
                stdin=terminal or subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.node = self.tick = self._sim = None
        self._clients = {}

    @property
    def output(self):
        return (self.folder / "output.txt").read_text()

    @property
    def run(self):
        return Run.model_validate_json(next(self.root.glob("logs/*/run.json")).read_bytes())

    @property
    def dataset(self):
        return Dataset(self.root)

    def says(self, text):
        wait_for(lambda: text in self.output, lambda: f"{text!r} in {self.output}")

    def watch(self):
        self.says("All devices are ready")
        self.node = RigNode(self.run, "", lambda: False, name="observer")
        self.node.listen(self.node.topics.tick, lambda tick: setattr(self, "tick", tick), 1)
        self.node.listen(self.node.topics.health, self._on_health, 50)
        return self

    def until(self, condition):
        """The first tick from now on that meets the condition."""
        self.tick = None
        self.spin_until(lambda: self.tick and condition(self.tick))
        return self.tick

    def spin_until(self, condition):
        return wait_for(condition, lambda: self.output, lambda: self.node.spin(0.05))

    def call(self, kind, name, request):
        if name not in self._clients:
            self._clients[name] = self.node.create_client(kind, name)
        client = self._clients[name]
        self.spin_until(client.service_is_ready)
        future = client.call_async(request)
        self.spin_until(future.done)
        return future.result()

    def press(self, event):
        return self.call(Trigger, event.value, Trigger.Request())

    def wait_until_ready(self):
        """Until every device is up and the simulator has set the scene."""
        since_ns = self.until(lambda tick: not tick.waiting_for and not tick.take).stamp_ns
        self.spin_until(
            lambda: self._sim and self._sim.stamp_ns > since_ns + 5e8 and not self._sim.problem
        )
        self.until(lambda tick: tick.stamp_ns > self._sim.stamp_ns)

    def _on_health(self, report):
        if report.node == "sim":
            self._sim = report.health

    def start_take(self):
        self.wait_until_ready()
        self.spin_until(lambda: self.press(Event.START).success)
        self.until(lambda tick: tick.take and tick.take.frame > 20 and tick.source != "hold")

    def members(self):
        """The run's live processes."""
        found = []
        for pid in psutil.pids():
            with suppress(ProcessLookupError, psutil.Error):
                if os.getsid(pid) == self.process.pid and psutil.Process(pid).status() != "zombie":
                    found.append(psutil.Process(pid))
        return found

    def member(self, node):
        (process,) = (it for it in self.members() if f"__node:={node}" in it.cmdline())
        return process

    def interrupt(self, number):
        os.killpg(self.process.pid, number)

    def exit_status(self):
        status = self.process.wait(3 * PATIENCE_S)
        assert not self.members()
        assert "Traceback" not in self.output, self.output
        return status

    def emulator_log(self, key):
        lines = (self.folder / "emulator.jsonl").read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if key in entry]

    def assert_arms_hold(self):
        """The emulated arms come to rest, and stay there for a second, still squeezing."""

        def poses():
            return np.array(
                [list(it["positions"].values()) for it in self.emulator_log("positions")]
            )

        start = len(poses())
        wait_for(lambda: len(poses()) > start + 45)
        held = poses()[start + 15 :]
        # A jammed screw may slip, and let a follower settle towards the target that it had.
        first, slack = self.emulator_log("positions")[start + 15], np.zeros_like(held[0])
        arms = list(first["positions"])
        for it in self.emulator_log("target"):
            if "follower" in it["arm"] and it["stamp_ns"] <= first["stamp_ns"]:
                slack[arms.index(it["arm"])] = it["target"] - held[0, arms.index(it["arm"])]
        settling = np.clip(held - held[0], np.minimum(slack, 0), np.maximum(slack, 0))
        assert np.ptp((held - settling)[..., :6], axis=0).max() < 0.3
        told = {it["arm"]: it["target"] for it in self.emulator_log("target")}
        assert max(told["left_follower"][6], told["right_follower"][6]) < 20

    def close(self):
        if self.node:
            self.node.destroy_node()
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
