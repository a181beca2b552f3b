"""One arm, follower or leader. Its loop stays off the executor."""

import time
from contextlib import closing

from evorl.drivers.arm import Arm
from evorl.robot_runtime.arm_controller import ArmController
from evorl.robot_runtime.nodes.base import RigNode
from evorl.spec.errors import DeviceError
from evorl.spec.metronome import Metronome
from evorl.spec.tick import ArmReading

READING_HZ = 100
LAST_CYCLES = 10  # so that the last hold gets through a gap in the feedback


def main(node: RigNode) -> None:
    name, rig, run = node.device, node.rig, node.run
    node.show_parameters({"port": rig.arm_ports[name]})
    controller = ArmController(rig, name, run.calibration)
    ticks = node.inbox(node.topics.tick, 10, reliable=False)
    send = node.sender(node.topics.joint_states(name), 1)
    cycles_per_reading = rig.embodiment.cycle_hz // READING_HZ

    def drive(arm: Arm) -> None:
        cycles, metronome = 0, Metronome(rig.embodiment.cycle_hz, time.monotonic_ns())
        try:
            while not node.should_stop():
                now_ns = metronome.wait()
                controller.cycle(arm, ticks(), now_ns)
                cycles += 1
                if controller.position is not None and cycles % cycles_per_reading == 0:
                    send(ArmReading(stamp_ns=now_ns, position=controller.position.tolist()))
                node.report(controller.problem, is_mild=controller.is_blocked)
        finally:
            for _ in range(LAST_CYCLES):
                if controller.hold(arm, metronome.wait()):
                    break

    def connect() -> None:
        try:
            with closing(run.devices.arm(name, run.calibration, may_float=True)) as arm:
                drive(arm)
        except DeviceError as error:
            controller.lose_device(str(error))
            raise

    node.keep_connected(connect)
