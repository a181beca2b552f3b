"""What all our nodes share: typed topics, parameters and health."""

import time
from collections.abc import Callable
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy

from evorl.robot_runtime.nodes.topics import Report, Topic, Topics, Value
from evorl.robot_runtime.run import Run
from evorl.spec.errors import DeviceError
from evorl.spec.tick import NS_PER_S, Health

HEARTBEAT_NS = NS_PER_S // 5
DIAGNOSTICS_NS = NS_PER_S
RETRY_S = 0.1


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
        """The newest messages, as they come, while the node spins."""

        def deliver(message: Any) -> None:
            if (value := topic.read(message)) is not None:
                callback(value)

        qos = QoSProfile(depth=depth, reliability=ReliabilityPolicy.BEST_EFFORT)
        self.create_subscription(topic.message_type, topic.name, deliver, qos)

    def inbox(
        self, topic: Topic[Value], depth: int, *, reliable: bool = True
    ) -> Callable[[], list[Value]]:
        """A function that returns what has come since its last call, and never waits.

        Control must not be reliable: one lost message would hold up all the newer ones.
        """
        reliability = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
        qos = QoSProfile(depth=depth, reliability=reliability)
        subscription = self.create_subscription(
            topic.message_type, topic.name, lambda _: None, qos, callback_group=_Polled()
        )

        def take() -> list[Value]:
            values = []
            with subscription.handle:
                while taken := subscription.handle.take_message(topic.message_type, False):
                    values.append(topic.read(taken[0]))
            return [value for value in values if value is not None]

        return take

    def spin(self, timeout_s: float) -> None:
        self._spinner.spin_once(timeout_s)

    def keep_connected(self, use_device: Callable[[], None]) -> None:
        """Open and use a device again and again until told to stop, and report each failure."""
        while not self.should_stop():
            try:
                use_device()
            except DeviceError as error:
                self.report(str(error))
                time.sleep(RETRY_S)

    def report(
        self, problem: str, figures: Callable[[], dict[str, Any]] = dict, *, is_mild: bool = False
    ) -> None:
        """Call on every cycle. A change goes out at once, and otherwise a heartbeat."""
        now_ns = time.monotonic_ns()
        changed, self._problem = problem != self._problem, problem
        if changed or now_ns - self._heartbeat_ns > HEARTBEAT_NS:
            self._heartbeat_ns = now_ns
            health = Health(stamp_ns=now_ns, problem=problem, is_mild=is_mild)
            self._send_health(Report(self.get_name(), health, {}))
            if changed or now_ns - self._diagnostics_ns > DIAGNOSTICS_NS:
                self._diagnostics_ns = now_ns
                shown = {name: str(value) for name, value in figures().items()}
                self._send_diagnostics(Report(self.get_name(), health, shown))
            self.spin(0)  # the parameter services of a node that never waits on the executor
