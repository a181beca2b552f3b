"""What all our nodes share: typed topics, the operator's services, parameters and health."""

import time
from collections.abc import Callable
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from std_srvs.srv import Trigger

from evorl.robot_runtime.nodes.topics import Report, Topic, Topics, Value
from evorl.robot_runtime.run import Run
from evorl.spec.control import Event
from evorl.spec.tick import NS_PER_S, Health

HEARTBEAT_NS = NS_PER_S // 5
DIAGNOSTICS_NS = NS_PER_S


class _Polled(ReentrantCallbackGroup):
    """Keeps a subscription off the executor, whose every wake-up costs half a millisecond."""

    def can_execute(self, entity: Any) -> bool:
        return False


class RigNode(Node):
    def __init__(
        self, run: Run, device: str, should_stop: Callable[[], bool], name: str = "evorl"
    ) -> None:
        super().__init__(name, namespace=run.rig.namespace, enable_rosout=False)
        self.run, self.rig, self.device, self.should_stop = run, run.rig, device, should_stop
        self.topics = Topics(run)
        self._spinner = SingleThreadedExecutor()
        self._spinner.add_node(self)
        self._send_health = self.sender(self.topics.health)
        self._send_diagnostics = self.sender(self.topics.diagnostics)
        self._problem: str | None = None
        self._heartbeat_ns = self._diagnostics_ns = 0
        self.show_parameters({"run": run.id, "rig": run.rig.name})

    def show_parameters(self, values: dict[str, Any]) -> None:
        """Read-only: the rig file is the one place that sets them."""
        for name, value in values.items():
            if value is not None:
                self.declare_parameter(name, value, ParameterDescriptor(read_only=True), True)

    def sender(self, topic: Topic[Value], depth: int = 10) -> Callable[[Value], None]:
        publisher = self.create_publisher(topic.message_type, topic.name, depth)
        return lambda value: publisher.publish(topic.write(value))

    def listen(self, topic: Topic[Value], callback: Callable[[Value], None], depth: int) -> None:
        def deliver(message: Any) -> None:
            if (value := topic.read(message)) is not None:
                callback(value)

        self.create_subscription(topic.message_type, topic.name, deliver, depth)

    def inbox(self, topic: Topic[Value], depth: int) -> Callable[[], list[Value]]:
        """A function that returns what has come since its last call, and never waits."""
        subscription = self.create_subscription(
            topic.message_type, topic.name, lambda _: None, depth, callback_group=_Polled()
        )

        def take() -> list[Value]:
            values = []
            with subscription.handle:
                while taken := subscription.handle.take_message(topic.message_type, False):
                    values.append(topic.read(taken[0]))
            return [value for value in values if value is not None]

        return take

    def keyboard(self, on_refusal: Callable[[str], None]) -> Callable[[Event], None]:
        """A function that asks the arbiter for an event, and does not wait for the answer."""
        clients = {event: self.create_client(Trigger, event.value) for event in Event}

        def press(event: Event) -> None:
            def answered(future: Any) -> None:
                if not future.result().success:
                    on_refusal(f"Cannot {event}: {future.result().message}.")

            if clients[event].service_is_ready():
                clients[event].call_async(Trigger.Request()).add_done_callback(answered)
            else:
                on_refusal(f"Cannot {event}: the arbiter is not running.")

        return press

    def spin(self, timeout_s: float) -> None:
        self._spinner.spin_once(timeout_s)

    def report(self, problem: str, figures: Callable[[], dict[str, Any]] = dict) -> None:
        """Call on every cycle. A change goes out at once, and otherwise a heartbeat."""
        now_ns = time.monotonic_ns()
        changed, self._problem = problem != self._problem, problem
        if changed or now_ns - self._heartbeat_ns > HEARTBEAT_NS:
            self._heartbeat_ns = now_ns
            health = Health(stamp_ns=now_ns, problem=problem)
            self._send_health(Report(self.get_name(), health, {}))
            if changed or now_ns - self._diagnostics_ns > DIAGNOSTICS_NS:
                self._diagnostics_ns = now_ns
                shown = {name: str(value) for name, value in figures().items()}
                self._send_diagnostics(Report(self.get_name(), health, shown))
            self.spin(0)  # the parameter services of a node that never waits on the executor
