"""Feeds ticks and images to the recorder."""

import time

from evorl.robot_runtime.nodes.base import RigNode
from evorl.robot_runtime.recorder import Recorder
from evorl.robot_runtime.say import say_saved
from evorl.spec.metronome import Metronome

BACKLOG_S = 10
LAST_TICK_WAIT_S = 2.0


def main(node: RigNode) -> None:
    rig = node.rig
    node.show_parameters({"dataset": str(node.run.dataset), "task": node.run.task})
    recorder = Recorder(node.run, say_saved)
    ticks = node.inbox(node.topics.tick, BACKLOG_S * rig.fps)
    images = {
        name: node.inbox(node.topics.image(name), BACKLOG_S * rig.fps) for name in rig.cameras
    }
    steering = node.inbox(node.topics.steering, 1, reliable=False)
    metronome = Metronome(rig.fps, time.monotonic_ns())

    def figures() -> dict[str, object]:
        left_s = recorder.disk.seconds_left
        return {"recording": recorder.is_recording, "disk_left_s": left_s and round(left_s)}

    def record() -> None:
        now_ns = metronome.wait()
        for tick in ticks():
            recorder.add_tick(tick)
        for camera, inbox in images.items():
            for shot in inbox():
                recorder.add_image(camera, *shot)
        if steering():
            recorder.note_steering()
        recorder.write(now_ns)
        node.report(recorder.problem, figures)

    while not node.should_stop():
        record()
    deadline_s = time.monotonic() + LAST_TICK_WAIT_S
    while recorder.is_recording and time.monotonic() < deadline_s:
        record()
    recorder.abort("the arbiter stopped")
