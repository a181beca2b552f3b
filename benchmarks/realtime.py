"""Tick timing, pedal latency, chunk seams, CPU and memory of the real nodes on the simulated rig.

python -m benchmarks.realtime [--seconds 600] [--tabs 5] [--videos TOP LEFT RIGHT]

Three 640×480 cameras are recorded and encoded throughout, and the policy server shares the
machine. This script presses the pedal at random moments while the policy drives.
"""

import argparse
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil
import rclpy
import yaml

from evorl.cli.checkpoint import checkpoint_source
from evorl.cli.collect import DEMO_CHECKPOINT, DEMO_RIG, DEMO_TASK
from evorl.drivers.pedal import EV_KEY, INPUT_EVENT
from evorl.episodes.dataset import Dataset
from evorl.robot_runtime.flight_log import read_flight_log
from evorl.robot_runtime.nodes.base import RigNode
from evorl.robot_runtime.processes import environment
from evorl.robot_runtime.run import Run
from evorl.spec.control import ControlSource, Mode
from evorl.spec.lifetime import StopFlag, claim_real_time
from evorl.spec.record import read_record
from evorl.spec.rig_file import load_rig
from evorl.web.address import Address


def serve_slowly(endpoint: str, delay_s: float) -> None:
    import torch

    from evorl.policy.loading import load_policy
    from evorl.policy_server.server import PolicyServer

    def load_slow(source):
        policy = load_policy(source)
        infer = policy.infer
        policy.infer = lambda query: time.sleep(delay_s) or infer(query)
        return policy

    torch.set_num_threads(1)
    PolicyServer(endpoint, checkpoint_source(DEMO_CHECKPOINT), load_slow).serve(lambda: False)


def write_rig(folder: Path, videos: list[Path] | None) -> Path:
    rig = load_rig(DEMO_RIG).model_dump(mode="json")
    sources = [{"source": "video", "path": str(path.resolve())} for path in videos or []]
    rig["cameras"] = dict(zip(rig["cameras"], sources or [{"source": "sim"}] * 3, strict=True))
    rig |= {"name": f"benchmark{os.getpid()}", "pedal": {"device": str(folder / "pedal")}}
    (folder / "rig.yaml").write_text(yaml.safe_dump(rig))
    return folder / "rig.yaml"


class Foot:
    """Times each press until another process has the tick that ends the policy's control."""

    def __init__(self, run: Run, pedal: int) -> None:
        self._node, self._pedal = RigNode(run, "", bool, name="benchmark"), pedal
        self._node.listen(self._node.topics.tick, self._on_tick, 10)
        self._tick, self._arrived_s = None, 0.0
        self.latencies_ms = []

    def wait_for_policy(self) -> None:
        self._spin(60, until=self._policy_drives)

    def tap(self) -> None:
        self.wait_for_policy()
        self._spin(random.uniform(0.5, 1.5))
        if self._policy_drives():
            pressed_s = time.monotonic()
            self._set(1)
            self._spin(5, until=lambda: not self._policy_drives())
            self.latencies_ms.append((self._arrived_s - pressed_s) * 1000)
            self._spin(0.2)
            self._set(0)

    def _policy_drives(self) -> bool:
        return self._tick is not None and self._tick.source is ControlSource.POLICY

    def _on_tick(self, tick) -> None:
        self._tick, self._arrived_s = tick, time.monotonic()

    def _set(self, value: int) -> None:
        os.write(self._pedal, INPUT_EVENT.pack(0, 0, EV_KEY, 48, value))

    def _spin(self, duration_s: float, until=lambda: False) -> None:
        end_s = time.monotonic() + duration_s
        while (left_s := end_s - time.monotonic()) > 0 and not until():
            self._node.spin(left_s)


def name_of(process: psutil.Process) -> str:
    words = " ".join(process.cmdline())
    if "__node:=" in words:
        return words.split("__node:=")[1].split()[0]
    return "publisher" if "publisher" in words else "evorl collect"


def peak_mb(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def spread(values_ms: list[float]) -> str:
    p50, p99 = np.percentile(values_ms, [50, 99])
    return (
        f"p50 {p50:.2f} ms, p99 {p99:.2f} ms, worst {max(values_ms):.2f} ms (n = {len(values_ms)})"
    )


def report_ticks(run: Run, start_ns: int, end_ns: int) -> None:
    entries = [it for it in read_flight_log(run.logs) if start_ns <= it.due_ns <= end_ns]
    ticks = [entry.tick for entry in entries]
    slots = round((entries[-1].due_ns - entries[0].due_ns) * run.rig.fps / 1e9) + 1
    faults = sorted({tick.fault for tick in ticks} - {""})
    print(f"Ticks: {len(ticks)}, lost {slots - len(ticks)}; faults: {faults or 'none'}")
    # A tick that a takeover brought forward is early by design.
    lateness_ms = [(it.tick.stamp_ns - it.due_ns) / 1e6 for it in entries]
    print(f"Tick lateness: {spread([late for late in lateness_ms if late >= 0])}")
    driving = [(a, b) for a, b in pairwise(ticks) if a.source is ControlSource.POLICY]
    pauses = sum(b.mode is Mode.POLICY and b.source is ControlSource.HOLD for _, b in driving)
    seams = sum(
        bool(b.inputs.chunks) and a.tick.source is b.tick.source is ControlSource.POLICY
        for a, b in pairwise(entries)
    )
    print(f"Pauses between chunks: {pauses}, over {seams} seams")


def report_recording(run: Run) -> None:
    dataset = Dataset(run.dataset)
    ticked = sum(bool(entry.tick.take) for entry in read_flight_log(run.logs))
    repeated = np.concatenate(
        [
            dataset.columns(card.episode_index)[f"image_repeated.{camera}"]
            for card in dataset.episodes()
            for camera in run.rig.cameras
        ]
    )
    rows = dataset.totals().total_frames
    print(f"Rows: {rows} of {ticked} recorded ticks; repeated images: {repeated.mean():.2%}")


def watch(url: str, tabs: int) -> None:
    """Tabs in real Chromium. The first is stopped in the debugger, and so reads nothing."""
    from tests.browser import LAPTOP, chromium

    is_stopped = StopFlag()
    with chromium() as browser:
        pages = [browser.new_page(viewport=LAPTOP) for _ in range(tabs)]
        for page in pages:
            page.goto(url)
            page.wait_for_selector("#cameras figure:not(.stale)")
        debugger = pages[0].context.new_cdp_session(pages[0])
        debugger.send("Debugger.enable")
        debugger.send("Debugger.pause")
        looks = []
        while not is_stopped():
            time.sleep(1)
            looks += [it.locator(".stale, [data-control=unknown]").count() == 0 for it in pages[1:]]
        print(
            f"The {tabs - 1} other tabs were live in {sum(looks)} of {len(looks)} looks.",
            flush=True,
        )


def measure(
    folder: Path, collect: subprocess.Popen, server: int, pedal: int, seconds: float, tabs: int
) -> None:
    while not (files := list(folder.glob("dataset/logs/*/arbiter.jsonl.gz"))):
        if collect.poll() is not None:
            sys.exit((folder / "output.txt").read_text())
        time.sleep(0.2)
    run = Run.model_validate_json(files[0].with_name("run.json").read_bytes())
    claim_real_time(10)  # as the arms do, for which this process stands in
    os.environ |= environment(run)
    rclpy.init(args=["--ros-args", "--disable-external-lib-logs"])
    foot = Foot(run, pedal)
    foot.wait_for_policy()
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    url = read_record(Address, run.console_file).url
    watching = multiprocessing.get_context("spawn").Process(
        target=watch, args=[url, tabs], daemon=True
    )
    if tabs:
        watching.start()
    claim_real_time(10)
    parent = psutil.Process(collect.pid)
    processes = {name_of(it): it for it in [*parent.children(), parent]}
    processes["policy server"] = psutil.Process(server)
    cpu_s = {name: sum(it.cpu_times()[:2]) for name, it in processes.items()}
    start_ns = time.monotonic_ns()
    while (end_ns := time.monotonic_ns()) - start_ns < seconds * 1e9:
        foot.tap()

    print(f"{'Process':24} {'CPU':>6} {'Peak RSS':>9}  torch")
    for name, process in processes.items():
        share = (sum(process.cpu_times()[:2]) - cpu_s[name]) * 1e9 / (end_ns - start_ns)
        has_torch = any("torch" in region.path for region in process.memory_maps())
        print(f"{name:24} {share:6.1%} {peak_mb(process):6.0f} MB  {'yes' if has_torch else 'no'}")
    watching.terminate() if tabs else None
    real_time = os.sched_getscheduler(processes["arbiter"].pid) == os.SCHED_FIFO
    print(f"Cores: {len(os.sched_getaffinity(0))}; real-time priority: {real_time}")
    collect.send_signal(signal.SIGINT)
    collect.wait()
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    report_ticks(run, start_ns, end_ns)
    print(f"Pedal edge to the policy losing control: {spread(foot.latencies_ms)}")
    report_recording(run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--server-delay-ms", type=float, default=200)
    parser.add_argument(
        "--tabs", type=int, default=0, help="of the console, the first of them stalled"
    )
    parser.add_argument("--videos", nargs=3, type=Path, help="play these in place of rendering")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, endpoint = Path(name), f"ipc://{name}/policy"
        os.mkfifo(folder / "pedal")
        pedal = os.open(folder / "pedal", os.O_RDWR)
        server = multiprocessing.get_context("spawn").Process(
            target=serve_slowly, args=[endpoint, arguments.server_delay_ms / 1000], daemon=True
        )
        server.start()
        command = [sys.executable, "-m", "evorl", "collect", "--operator", "scripted"]
        command += ["--rig", write_rig(folder, arguments.videos), "--dataset", folder / "dataset"]
        command += ["--task", DEMO_TASK, "--policy", endpoint]
        with (
            (folder / "output.txt").open("w") as output,
            subprocess.Popen(command, stdout=output) as collect,
        ):
            try:
                measure(folder, collect, server.pid, pedal, arguments.seconds, arguments.tabs)
            finally:
                collect.terminate()


if __name__ == "__main__":
    main()
