"""Gathers the arbiter's inputs, steps it on time, and publishes what it says."""

import os
import time
from contextlib import closing
from functools import partial
from typing import Any

from std_srvs.srv import Trigger

from evorl.robot_runtime.flight_log import Entry, FlightLog
from evorl.robot_runtime.nodes.base import RigNode
from evorl.spec.control import Event, Mode
from evorl.spec.metronome import Metronome, sleep_until
from evorl.spec.tick import NS_PER_S, ArmReading, Health, Inputs, PedalReading, Tick

EXECUTOR_MARGIN_NS = 1_000_000  # the executor returns late, so the last stretch is slept
LAST_TICKS = 5  # so that the final pause and ending reach everyone


class ArbiterShell:
    def __init__(self, node: RigNode) -> None:
        self._node, rig, topics = node, node.rig, node.topics
        self._arbiter = node.run.new_arbiter()
        self._arm_inboxes = {
            arm: node.inbox(topics.joint_states(arm), 1, reliable=False) for arm in rig.arm_ports
        }
        self._stamp_inboxes = {
            name: node.inbox(topics.image_stamp(name), 2, reliable=False) for name in rig.cameras
        }
        self._health_inbox = node.inbox(topics.health, 100, reliable=False)
        self._chunk_inbox = node.inbox(topics.chunk, 10)
        self._send_tick = node.sender(topics.tick, 10 * rig.fps)
        self._send_action = node.sender(topics.action)
        self._send_request = node.sender(topics.request)
        node.listen(topics.pedal, self._on_pedal, 100)
        node.listen(topics.console, self._on_console, 20)
        for event in Event:
            node.create_service(Trigger, event.value, partial(self._on_service, event))
        node.show_parameters({"fps": rig.fps, **rig.control.model_dump()})

        self._arms: dict[str, ArmReading] = {}
        self._image_stamps_ns: dict[str, int] = {}
        self._health: dict[str, Health] = {}
        self._pedal: list[PedalReading] = []
        self._console: list[PedalReading] = []
        self._events: list[Event] = []
        self._mode = Mode.PAUSED
        self._urgent = False
        self._metronome = Metronome(rig.fps, time.monotonic_ns())

    def run(self, log: FlightLog) -> None:
        ticks_left = LAST_TICKS
        while ticks_left:
            self._wait()
            if self._node.should_stop():
                self._events.append(Event.QUIT)
            due_ns, inputs = self._metronome.due_ns, self._gather()
            tick = self._step(inputs)
            self._metronome.advance(inputs.now_ns)
            log.add(Entry(due_ns=due_ns, inputs=inputs, tick=tick))
            self._node.report(tick.fault, partial(self._figures, tick))
            ticks_left -= self._arbiter.finished

    def _wait(self) -> None:
        """Until the next tick is due. A takeover or a pause brings that tick forward."""
        metronome = self._metronome
        while True:
            due_ns = metronome.due_ns - metronome.period_ns * self._urgent
            spare_ns = due_ns - time.monotonic_ns() - EXECUTOR_MARGIN_NS
            if spare_ns <= 0:
                sleep_until(due_ns)
                return
            self._node.spin(spare_ns / NS_PER_S)

    def _gather(self) -> Inputs:
        for arm, inbox in self._arm_inboxes.items():
            self._arms.update((arm, reading) for reading in inbox())
        for camera, stamps in self._stamp_inboxes.items():
            self._image_stamps_ns.update((camera, stamp_ns) for stamp_ns in stamps())
        self._health.update((report.node, report.health) for report in self._health_inbox())
        inputs = Inputs(
            arms=self._arms,
            image_stamps_ns=self._image_stamps_ns,
            health=self._health,
            pedal=self._pedal,
            console=self._console,
            events=self._events,
            chunks=self._chunk_inbox(),
            now_ns=time.monotonic_ns(),
        )
        self._pedal, self._console, self._events, self._urgent = [], [], [], False
        return inputs

    def _step(self, inputs: Inputs) -> Tick:
        tick, request = self._arbiter.step(inputs)
        self._send_tick(tick)
        self._mode = tick.mode
        if request:
            self._send_request(request)
        if tick.action:
            self._send_action(ArmReading(stamp_ns=tick.stamp_ns, position=tick.action))
        return tick

    def _on_pedal(self, reading: PedalReading) -> None:
        self._pedal.append(reading)
        self._urgent |= reading.pressed and self._mode is Mode.POLICY

    def _on_console(self, reading: PedalReading) -> None:
        self._console.append(reading)
        self._urgent |= reading.pressed and self._mode is Mode.POLICY

    def _on_service(self, event: Event, _request: Any, response: Any) -> Any:
        response.message = self._arbiter.refusal(event)
        response.success = not response.message
        if response.success:
            self._events.append(event)
            self._urgent |= event is Event.PAUSE and self._mode is not Mode.PAUSED
            self._urgent |= event is Event.TAKEOVER and self._mode is Mode.POLICY
        return response

    def _figures(self, tick: Tick) -> dict[str, Any]:
        return {
            "mode": tick.mode,
            "source": tick.source,
            "recording": tick.take is not None,
            "waiting_for": tick.waiting_for,
            "ticks_lost": self._metronome.beats_lost,
            "real_time_priority": os.sched_getscheduler(0) == os.SCHED_FIFO,
        }


def main(node: RigNode) -> None:
    with closing(FlightLog(node.run.logs)) as log:
        ArbiterShell(node).run(log)
