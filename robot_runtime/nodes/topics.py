"""Each topic's name and standard message type, and its translation to our own records.

Every message carries its run's id. `read` gives None for any other run's.
"""

from array import array
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from sensor_msgs.msg import CompressedImage, JointState, Joy
from std_msgs.msg import Header, String

from evorl.robot_runtime.run import Run
from evorl.spec.embodiment import Joints
from evorl.spec.record import Record
from evorl.spec.tick import (
    NS_PER_S,
    ArmReading,
    Chunk,
    ChunkRequest,
    Health,
    PedalReading,
    Shot,
    Steering,
    Tick,
)

Value = TypeVar("Value")
Body = TypeVar("Body", bound=Record)


@dataclass(frozen=True)
class Topic(Generic[Value]):
    name: str
    message_type: Any
    write: Callable[[Value], Any]
    read: Callable[[Any], Value | None]


class Report(NamedTuple):
    node: str
    health: Health
    figures: dict[str, str]


class Topics:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.tick = self._json("tick", Tick)
        self.request = self._json("policy/request", ChunkRequest)
        self.chunk = self._json("policy/chunk", Chunk)
        self.console = self._json("console/takeover", PedalReading)
        self.steering = self._json("console/steering", Steering)
        self.action = self._joints("action", run.rig.joints)
        self.health = self._reports("health")
        self.diagnostics = self._reports("/diagnostics")
        self.pedal = self._stamped(
            "pedal",
            Joy,
            lambda it: (it.stamp_ns, {"buttons": [int(it.pressed), *map(int, it.others)]}),
            lambda stamp_ns, message: PedalReading(
                stamp_ns=stamp_ns, pressed=message.buttons[0], others=list(message.buttons[1:])
            ),
        )

    def joint_states(self, arm: str) -> Topic[ArmReading]:
        return self._joints(f"{arm}/joint_states", self._run.rig.arm_joints)

    def image(self, camera: str) -> Topic[Shot]:
        return self._stamped(
            f"cameras/{camera}/image/compressed",
            CompressedImage,
            lambda it: (it.stamp_ns, {"format": "jpeg", "data": array("B", it.jpeg)}),
            lambda stamp_ns, message: Shot(stamp_ns, bytes(message.data)),
        )

    def image_stamp(self, camera: str) -> Topic[int]:
        """So that the arbiter knows of each image without receiving it."""
        return Topic(f"cameras/{camera}/stamp", Header, self._header, self._stamp_ns)

    def _joints(self, name: str, joints: Joints) -> Topic[ArmReading]:
        """ROS wants radians and metres. Rounding undoes the conversion's last-digit error."""
        si_per_unit = joints.si_per_unit
        return self._stamped(
            name,
            JointState,
            lambda it: (
                it.stamp_ns,
                {"name": joints.names, "position": array("d", it.position * si_per_unit)},
            ),
            lambda stamp_ns, message: ArmReading(
                stamp_ns=stamp_ns, position=np.round(message.position / si_per_unit, 6).tolist()
            ),
        )

    def _reports(self, name: str) -> Topic[Report]:
        prefix = f"{self._run.rig.name}: "

        def fields(report: Report) -> tuple[int, dict[str, Any]]:
            trouble = DiagnosticStatus.WARN if report.health.is_mild else DiagnosticStatus.ERROR
            status = DiagnosticStatus(
                level=trouble if report.health.problem else DiagnosticStatus.OK,
                name=prefix + report.node,
                message=report.health.problem,
                hardware_id=self._run.rig.name,
                values=[KeyValue(key=key, value=value) for key, value in report.figures.items()],
            )
            return report.health.stamp_ns, {"status": [status]}

        def report(stamp_ns: int, message: Any) -> Report:
            (status,) = message.status
            is_mild = status.level == DiagnosticStatus.WARN
            health = Health(stamp_ns=stamp_ns, problem=status.message, is_mild=is_mild)
            figures = {pair.key: pair.value for pair in status.values}
            return Report(status.name.removeprefix(prefix), health, figures)

        return self._stamped(name, DiagnosticArray, fields, report)

    def _json(self, name: str, body: type[Body]) -> Topic[Body]:
        opening = f'{{"run":"{self._run.id}","body":'

        def read(message: Any) -> Body | None:
            ours = message.data.startswith(opening)
            return body.model_validate_json(message.data[len(opening) : -1]) if ours else None

        return Topic(
            name, String, lambda it: String(data=f"{opening}{it.model_dump_json()}}}"), read
        )

    def _stamped(
        self,
        name: str,
        message_type: Any,
        fields: Callable[[Value], tuple[int, dict[str, Any]]],
        value: Callable[[int, Any], Value],
    ) -> Topic[Value]:
        def write(it: Value) -> Any:
            stamp_ns, content = fields(it)
            return message_type(header=self._header(stamp_ns), **content)

        def read(message: Any) -> Value | None:
            stamp_ns = self._stamp_ns(message.header)
            return None if stamp_ns is None else value(stamp_ns, message)

        return Topic(name, message_type, write, read)

    def _header(self, stamp_ns: int) -> Any:
        header = Header(frame_id=self._run.id)
        wall_ns = stamp_ns + self._run.wall_minus_monotonic_ns
        header.stamp.sec, header.stamp.nanosec = divmod(wall_ns, NS_PER_S)
        return header

    def _stamp_ns(self, header: Any) -> int | None:
        if header.frame_id != self._run.id:
            return None
        wall_ns: int = header.stamp.sec * NS_PER_S + header.stamp.nanosec
        return wall_ns - self._run.wall_minus_monotonic_ns
