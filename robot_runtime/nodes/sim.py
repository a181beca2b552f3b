"""The simulator in real time, behind the sockets that the drivers open."""

from contextlib import closing

from evorl.robot_runtime.nodes.base import RigNode
from evorl.robot_runtime.nodes.buttons import Buttons
from evorl.sim.live import LiveRig
from evorl.sim.operator import Helper, ScriptedOperator
from evorl.sim.robots import new_world
from evorl.spec.rig import SIM
from evorl.spec.tick import NS_PER_S

ARMS_GONE_WAIT_NS = 3 * NS_PER_S
NOT_RESET = "the scene is not reset yet, which takes a few seconds while not paused"


def main(node: RigNode) -> None:
    run, rig = node.run, node.rig
    node.show_parameters(rig.sim.model_dump(mode="json"))
    ticks = node.inbox(node.topics.tick, 10)
    steering = node.inbox(node.topics.steering, 1, reliable=False)
    buttons = Buttons(node, lambda _: None)
    world = new_world(rig, run.first_seed)
    operator = Helper(world, run.scene_seed)
    if run.scripted_operator:
        operator = ScriptedOperator(
            world, run.scene_seed, has_policy=run.policy_drives, trials=run.trials
        )
    with closing(LiveRig(world, run.sockets)) as live:
        steps, problem = live.steps(), ""
        while not node.should_stop():
            next(steps)
            for tick in ticks():
                for wish in steering():
                    operator.steer(wish)
                if event := operator.step(tick):
                    buttons.press(event)
                if rig.pedal and rig.pedal.device == SIM:
                    live.set_pedal(rig.pedal.key_code, operator.pedal_down)
                problem = "" if tick.take or operator.scene_is_set else NOT_RESET
            node.report(problem)
        # Real arms outlive their drivers, and take their last hold.
        deadline_ns = next(steps) + ARMS_GONE_WAIT_NS
        while live.has_drivers and next(steps) < deadline_ns:
            pass
