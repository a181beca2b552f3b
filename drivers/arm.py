"""What every arm driver offers. No call waits for the device."""

from typing import Protocol

from evorl.spec.arrays import Vector


class Arm(Protocol):
    """Positions are in the embodiment's units. Each method but `close` may raise DeviceError."""

    def read(self, now_s: float) -> Vector:
        """The measured pose. Raises until the arm is up, and whenever it is unfit to move."""

    def move(self, target: Vector) -> None:
        """Go straight to a nearby target, and stay there."""

    def creep_to(self, target: Vector) -> None:
        """Go slowly to a target that may be far away, and stay there. It needs no feedback."""

    def float_freely(self) -> None:
        """Be weightless in the operator's hand. Call it on every cycle."""

    def close(self) -> None:
        """Let go of the connection. The arm keeps its last target."""
