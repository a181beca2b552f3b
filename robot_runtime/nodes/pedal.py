"""The pedals: each edge at once, and their state at 30 Hz for as long as all are plugged in."""

import time
from contextlib import closing

from evorl.drivers.pedal import RELEASE_SETTLE_S
from evorl.robot_runtime.nodes.base import RigNode
from evorl.spec.rig import PEDALS
from evorl.spec.tick import PedalReading


def main(node: RigNode) -> None:
    for name, pedal in zip(PEDALS, node.rig.pedals, strict=False):
        prefix = "" if pedal is node.rig.pedal else f"{name}."
        node.show_parameters({prefix + key: it for key, it in pedal.model_dump().items()})
    send = node.sender(node.topics.pedal)

    def watch() -> None:
        with closing(node.run.devices.pedals()) as switches:
            while not node.should_stop():
                first, *others = switches.wait(RELEASE_SETTLE_S)
                send(PedalReading(stamp_ns=time.monotonic_ns(), pressed=first, others=others))
                node.report("")

    node.keep_connected(watch)
