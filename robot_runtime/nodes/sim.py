"""The simulator in real time, behind the sockets that the drivers open."""

import time
from contextlib import closing

from evorl.robot_runtime.metronome import Metronome
from evorl.robot_runtime.nodes.base import RigNode
from evorl.robot_runtime.nodes.buttons import Buttons
from evorl.sim.live import LiveRig
from evorl.sim.operator import Helper, ScriptedOperator

FEEDBACK_HZ = 200
ARMS_GONE_WAIT_S = 3.0
NOT_RESET = "the scene is not reset yet, which takes a few seconds while not paused"


def main(node: RigNode) -> None:
    run, rig = node.run, node.rig
    node.show_parameters(rig.sim.model_dump(mode="json"))
    ticks = node.inbox(node.topics.tick, 10)
    buttons = Buttons(node, lambda _: None)
    with closing(LiveRig(rig, run.sockets, run.first_seed)) as live:
        operator = Helper(rig, live.world, run.first_seed)
        if run.scripted_operator:
            operator = ScriptedOperator(
                rig, live.world, run.first_seed, has_policy=bool(run.policy)
            )
        physics, cameras = (Metronome(hz, time.monotonic_ns()) for hz in (FEEDBACK_HZ, rig.fps))
        problem = ""
        while not node.should_stop():
            now_ns = physics.wait()
            live.step(now_ns)
            if now_ns >= cameras.due_ns:
                cameras.advance(now_ns)
                live.capture(now_ns)
            for tick in ticks():
                if event := operator.step(tick):
                    buttons.press(event)
                live.set_pedal(operator.pedal_down)
                problem = "" if tick.take or operator.scene_is_set else NOT_RESET
            node.report(problem)
        # Real arms outlive their drivers, and take their last hold.
        deadline_s = time.monotonic() + ARMS_GONE_WAIT_S
        while live.has_drivers and time.monotonic() < deadline_s:
            live.step(physics.wait())
