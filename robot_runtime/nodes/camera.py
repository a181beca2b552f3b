"""One camera. Its JPEGs go out as they came."""

from contextlib import closing

from evorl.drivers.cameras import FrameSource, SimCamera, VideoCamera
from evorl.robot_runtime.nodes.base import RigNode
from evorl.spec.rig import SIM


def main(node: RigNode) -> None:
    name = node.device
    camera = node.rig.cameras[name]
    node.show_parameters(camera.model_dump(mode="json"))
    send_image = node.sender(node.topics.image(name), node.rig.fps)
    send_stamp = node.sender(node.topics.image_stamp(name))

    def open_source() -> FrameSource:
        if camera.source == SIM:
            return SimCamera(node.run.sockets / name)
        return VideoCamera(camera, node.rig.fps)

    def stream() -> None:
        with closing(open_source()) as source:
            while not node.should_stop():
                shot = source.read()
                send_image(shot)  # first, so that no tick names an image that was never sent
                send_stamp(shot.stamp_ns)
                node.report("")

    node.keep_connected(stream)
