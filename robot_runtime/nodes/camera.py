"""One camera. Its JPEGs go out as they came."""

import signal
from contextlib import closing

from evorl.robot_runtime.nodes.base import RigNode

# A call into a camera's library may never return. SIGALRM then ends this process, as no handler
# of ours could, and it is started again.
HANG_S = 6


def main(node: RigNode) -> None:
    name = node.device
    node.show_parameters(node.rig.cameras[name].model_dump(mode="json"))
    send_image = node.sender(node.topics.image(name), node.rig.fps)
    send_stamp = node.sender(node.topics.image_stamp(name))
    patience_s = max(HANG_S, round(HANG_S / 2 * node.rig.control.device_loss_s))

    def stream() -> None:
        signal.alarm(2 * patience_s)
        with closing(node.run.devices.camera(name)) as source:
            while not node.should_stop():
                signal.alarm(patience_s)
                shot = source.read()
                send_image(shot)  # first, so that no tick names an image that was never sent
                send_stamp(shot.stamp_ns)
                node.report("")

    node.keep_connected(stream)
