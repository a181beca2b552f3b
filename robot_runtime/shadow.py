"""Asking a policy what it would do while a human drives. Its answers are only ever recorded."""

from evorl.robot_runtime.episode_flow import EpisodeFlow
from evorl.robot_runtime.scheduler import ChunkScheduler, flaw_in
from evorl.spec.rig import Rig
from evorl.spec.tick import ChunkRequest, Inputs


class Shadow:
    def __init__(self, rig: Rig) -> None:
        self._scheduler = ChunkScheduler(rig.control.replan_steps)
        self._patience_ticks = rig.control.policy_timeout_s * rig.fps
        self._joint_count = len(rig.joints)

    def rest(self) -> None:
        """Call on each tick on which the policy would not have driven."""
        self._scheduler.clear()

    def step(
        self, inputs: Inputs, state: list[float], epoch: int, flow: EpisodeFlow
    ) -> tuple[ChunkRequest | None, list[float] | None]:
        """The request to send, and this tick's target. A policy that fails just gives none."""
        scheduler = self._scheduler
        for chunk in filter(scheduler.expects, inputs.chunks):
            if not flaw_in(chunk, self._joint_count, flow.checkpoint):
                flow.checkpoint = chunk.checkpoint
                # The human has gone on moving, so the chunk's time has run meanwhile.
                scheduler.splice(chunk, skip=scheduler.ticks_waited)
        if scheduler.ticks_waited > self._patience_ticks:
            scheduler.clear()
        request = scheduler.request(epoch, flow.checkpoint, state, inputs.image_stamps_ns)
        # Its last chunk was never played, so the next need not join on to it.
        fresh = request and request.model_copy(update={"prefix": [], "delay_steps": 0})
        return fresh, scheduler.next_action()
