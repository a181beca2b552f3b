"""One arm, follower or leader. Its loop stays off the executor."""

import time
from contextlib import closing

from evorl.drivers.can_bus import open_bus
from evorl.drivers.piperx.driver import PiperX
from evorl.robot_runtime.arm_controller import ArmController
from evorl.robot_runtime.metronome import Metronome
from evorl.robot_runtime.nodes.base import RigNode
from evorl.spec.errors import DeviceError
from evorl.spec.tick import NS_PER_S, ArmReading

CYCLE_HZ = 200
CYCLES_PER_READING = 2
REOPEN_AFTER_S = 1.0


def main(node: RigNode) -> None:
    name, rig = node.device, node.rig
    node.show_parameters({"port": rig.arm_ports[name]})
    controller = ArmController(rig, name)
    ticks = node.inbox(node.topics.tick, 10, reliable=False)
    send = node.sender(node.topics.joint_states(name), 1)

    def drive(arm: PiperX) -> None:
        """Until it is time to stop, or to try a fresh connection."""
        cycles, fit_ns = 0, time.monotonic_ns()
        metronome = Metronome(CYCLE_HZ, fit_ns)
        while not node.should_stop():
            now_ns = metronome.wait()
            controller.cycle(arm, ticks(), now_ns)
            cycles += 1
            if controller.position is not None:
                fit_ns = now_ns
                if cycles % CYCLES_PER_READING == 0:
                    send(ArmReading(stamp_ns=now_ns, position=controller.position.tolist()))
            elif now_ns - fit_ns > REOPEN_AFTER_S * NS_PER_S:
                return
            node.report(controller.problem)

    def connect() -> None:
        try:
            bus = open_bus(node.run.address(name, rig.arm_ports[name]))
        except DeviceError as error:
            controller.lose_device(str(error))
            raise
        timeout_s = rig.control.arm_timeout_s
        with closing(PiperX(bus, is_leader=name.endswith("leader"), timeout_s=timeout_s)) as arm:
            try:
                drive(arm)
            finally:
                controller.hold(arm, time.monotonic_ns())

    node.keep_connected(connect)
