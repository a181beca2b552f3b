"""Each arm driver's cycle time, CPU and memory beside `piper-sdk` and LeRobot's classes, and how
soon the guardian takes hold.

python -m benchmarks.drivers [--seconds 10] [--kills 20]
"""

import argparse
import json
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from evorl.drivers.can_bus import pack_frames, unpack_frames
from evorl.drivers.piperx.driver import WANTED
from evorl.drivers.piperx.guardian import POLL_S, WATCHED
from evorl.sim.robots import new_world
from evorl.sim.wiring import SerialPort
from evorl.spec.metronome import Metronome
from evorl.spec.rig_file import load_rig
from tests.drivers.test_guardian import FreeLeader

CONTENDERS = str(Path(__file__).with_name("driver_contenders.py"))
END_POSE = [(can_id, bytes(8)) for can_id in (0x2A2, 0x2A3, 0x2A4)]  # 3,040 frames a second in all
FILTERS = {"our_piperx": WANTED, "our_guardian": WATCHED}


@contextmanager
def contender(name: str, role: str, address: object, rate_hz: float, seconds: float, **options):
    command = [sys.executable, CONTENDERS, name, role, str(address), str(rate_hz), str(seconds)]
    result = {}
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL, **options)
        yield process, result
        if process.wait():
            sys.exit(f"{' '.join(command)} failed")
        output.seek(0)
        result |= json.loads(output.readlines()[-1])


def on_can(name: str, role: str, seconds: float) -> dict:
    arm = new_world(load_rig("sim-piperx"), 0).arms["left_follower"]
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    ours.setblocking(False)
    rate_hz = 1 / POLL_S if name == "our_guardian" else 200
    running = contender(name, role, theirs.fileno(), rate_hz, seconds, pass_fds=[theirs.fileno()])
    metronome = Metronome(200, time.monotonic_ns())
    with ours, theirs, running as (process, result):
        while process.poll() is None:
            frames = arm.feedback(metronome.wait() / 1e9) + END_POSE
            with suppress(BlockingIOError):
                for can_id, data in frames:
                    if can_id in FILTERS.get(name, [can_id]):
                        ours.send(pack_frames([(can_id, data)]))
            with suppress(BlockingIOError):
                while True:
                    arm.receive(*unpack_frames(ours.recv(99))[0])
    return result


def on_serial(name: str, role: str, seconds: float) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        port = SerialPort(
            Path(folder, "arm"), new_world(load_rig("sim-so101"), 0).arms["left_follower"]
        )
        with contender(name, role, Path(folder, "arm"), 100, seconds) as (process, result):
            process.wait()
        port.unplug()
    return result


def guardian_delay_ms(number: signal.Signals) -> float:
    """From the signal until the emulated arm has a position target."""
    with tempfile.TemporaryDirectory() as folder, closing(FreeLeader(Path(folder))) as leader:
        for _ in range(20):
            leader.step()
        sent_s = time.monotonic()
        leader.driver.send_signal(number)
        leader.until(lambda: not leader.arm.is_free)
        return (time.monotonic() - sent_s) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--kills", type=int, default=20)
    arguments = parser.parse_args()
    runs = [
        (on_can, name, role)
        for role in ("follower", "leader")
        for name in ("our_piperx", "piper_sdk")
    ]
    runs.append((on_can, "our_guardian", "leader"))
    runs += [
        (on_serial, name, role)
        for role in ("follower", "leader")
        for name in ("our_so101", "lerobot")
    ]
    print(f"{'Driver':24} {'cycle p50':>10} {'p99':>9} {'CPU':>6} {'Peak RSS':>9}")
    for measure, name, role in runs:
        result = measure(name, role, arguments.seconds)
        p50, p99 = np.percentile(result["cycles_s"], [50, 99]) * 1000
        cycle = f"{p50:7.3f} ms {p99:6.3f} ms"
        print(f"{name:14} {role:9} {cycle} {result['cpu']:6.2%} {result['peak_mb']:6.1f} MB")
    for number in (signal.SIGKILL, signal.SIGSTOP) * bool(arguments.kills):
        delays_ms = [guardian_delay_ms(number) for _ in range(arguments.kills)]
        median_ms, worst_ms = np.median(delays_ms), max(delays_ms)
        print(f"Guardian after {number.name}: median {median_ms:.0f} ms, worst {worst_ms:.0f} ms")


if __name__ == "__main__":
    main()
