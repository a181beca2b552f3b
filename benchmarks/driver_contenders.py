"""One driver at its arm's rate, in a process of its own. `drivers.py` starts this.

Each contender imports only its own library, so that the memory figure is its own.
"""

import json
import socket
import sys
import time
from math import sin
from pathlib import Path

WARM_UP_S = 1.5
POSE = [0.0, 60, -55, 30, 0, 0, 20]


class CanLikeSocket(socket.socket):
    """Stands under python-can's own SocketCAN code. The feeder filters, as the kernel would."""

    def setsockopt(self, level, *option):
        if level == socket.SOL_SOCKET:
            super().setsockopt(level, *option)


def fake_socketcan(descriptor: str) -> None:
    from can.interfaces.socketcan import socketcan

    socketcan.create_socket = lambda: CanLikeSocket(fileno=int(descriptor))
    socketcan.bind_socket = lambda *_: None


def our_piperx(descriptor: str, *, is_leader: bool):
    import numpy as np

    from evorl.drivers.can_bus import open_link
    from evorl.drivers.piperx.driver import WANTED, PiperX
    from evorl.drivers.piperx.leader import PiperXLeader
    from evorl.spec.calibration import Commissioning
    from evorl.spec.errors import DeviceError

    class MeasuredApart:
        def check(self):
            pass

    fake_socketcan(descriptor)
    passed = Commissioning(firmware="1.8-9", torque_scales=[1] * 6)
    link = open_link("can0", WANTED)
    arm = PiperXLeader(link, 5, MeasuredApart(), passed) if is_leader else PiperX(link, 5)
    pose, started_s = np.array(POSE), time.monotonic()

    def cycle(now_s):
        try:
            if arm.read(now_s) is not None:
                arm.float_freely() if is_leader else arm.move(pose + sin(now_s) * 2)
        except DeviceError:
            if now_s - started_s > WARM_UP_S:
                raise

    return cycle


def our_guardian(descriptor: str):
    from evorl.drivers.can_bus import open_link
    from evorl.drivers.piperx.guardian import WATCHED, Guardian

    fake_socketcan(descriptor)
    return Guardian(open_link("can0", WATCHED), 5).watch


def piper_sdk(descriptor: str, *, is_leader: bool):
    """As a leader it is spared the gravity model, which it lacks."""
    from piper_sdk import C_PiperInterface_V2

    fake_socketcan(descriptor)
    arm = C_PiperInterface_V2("can0", judge_flag=False, can_auto_init=False)
    arm.CreateCanBus("can0", "socketcan")
    arm.ConnectPort()
    arm.MotionCtrl_2(1, 4 if is_leader else 1, 100, 0xAD)

    def cycle(now_s):
        arm.GetArmJointMsgs(), arm.GetArmGripperMsgs(), arm.GetArmStatus()
        *angles, opening = (round(1000 * (it + sin(now_s) * 2)) for it in POSE)
        if is_leader:
            for joint in range(1, 7):
                arm.JointMitCtrl(joint, 0.1, 0, 10, 0.2, 1.5)
        else:
            arm.JointCtrl(*angles)
        arm.GripperCtrl(opening, 1000, 1, 0)

    return cycle


def our_so101(port: str, *, is_leader: bool):
    import numpy as np

    from evorl.drivers.so101.bus import ServoBus
    from evorl.drivers.so101.driver import SO101Arm
    from evorl.spec.rig import Control

    bus = ServoBus(Path(port), 1.0)
    arm, pose = SO101Arm(bus, bus.calibration(), Control(), is_leader=is_leader), np.full(6, 20.0)

    def cycle(now_s):
        arm.read(now_s)
        arm.float_freely() if is_leader else arm.move(pose + sin(now_s) * 15)

    return cycle


def lerobot(port: str, *, is_leader: bool):
    from lerobot.robots.so_follower import SO101Follower, SO101FollowerConfig
    from lerobot.teleoperators.so_leader import SO101Leader, SO101LeaderConfig

    kind, config = (
        (SO101Leader, SO101LeaderConfig) if is_leader else (SO101Follower, SO101FollowerConfig)
    )
    arm = kind(config(port=port, id="benchmark", calibration_dir=Path(port).parent))
    arm.connect(calibrate=False)
    arm.bus.calibration = arm.bus.read_calibration()

    def cycle(now_s):
        if is_leader:
            arm.get_action()
        else:
            arm.send_action(dict.fromkeys(arm.get_observation(), 20 + sin(now_s) * 15))

    return cycle


def main() -> None:
    name, role, address, rate_hz, seconds = sys.argv[1:]
    options = {} if name == "our_guardian" else {"is_leader": role == "leader"}
    cycle, period_s = globals()[name](address, **options), 1 / float(rate_hz)
    for duration_s in (WARM_UP_S, float(seconds)):
        times_s, cpu_s, start_s = [], time.process_time(), time.monotonic()
        for beat in range(round(duration_s / period_s)):
            time.sleep(max(0, start_s + beat * period_s - time.monotonic()))
            began_s = time.monotonic()
            cycle(began_s)
            times_s.append(time.monotonic() - began_s)
    share = (time.process_time() - cpu_s) / (time.monotonic() - start_s)
    peak_kib = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    print(
        json.dumps({"cpu": share, "cycles_s": times_s, "peak_mb": peak_kib * 1024 / 1e6}),
        flush=True,
    )


if __name__ == "__main__":
    main()
