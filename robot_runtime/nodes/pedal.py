"""The pedal: each edge at once, and its state at 30 Hz for as long as it is plugged in."""

import time
from contextlib import closing
from pathlib import Path

from evorl.drivers.pedal import RELEASE_SETTLE_S, FootSwitch
from evorl.robot_runtime.monitor import PEDAL
from evorl.robot_runtime.nodes.base import RigNode
from evorl.spec.tick import PedalReading


def main(node: RigNode) -> None:
    pedal = node.rig.pedal
    assert pedal is not None
    node.show_parameters(pedal.model_dump())
    send = node.sender(node.topics.pedal)
    device = Path(node.run.address(PEDAL, pedal.device))

    def watch() -> None:
        with closing(FootSwitch(device, pedal.key_code)) as switch:
            while not node.should_stop():
                pressed = switch.wait(RELEASE_SETTLE_S)
                send(PedalReading(stamp_ns=time.monotonic_ns(), pressed=pressed))
                node.report("")

    node.keep_connected(watch)
