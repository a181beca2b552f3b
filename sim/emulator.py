"""What every emulated arm shares: a body, a wire that can fail, and a record of its commands."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

from evorl.sim.body import ArmBody
from evorl.spec.arrays import Vector


@dataclass
class Wire:
    loss: float = 0.0  # the share of packets, either way, that never arrive
    corruption: float = 0.0  # the share of the arm's packets that arrive damaged
    is_cut: bool = False
    chance: random.Random = field(default_factory=lambda: random.Random(0))

    def loses(self) -> bool:
        return self.is_cut or (self.loss > 0 and self.chance.random() < self.loss)

    def corrupts(self) -> bool:
        return self.corruption > 0 and self.chance.random() < self.corruption


class ArmEmulator(ABC):
    """Like the real arms, it keeps its last setpoint for ever, and falls when switched off."""

    def __init__(self, body: ArmBody) -> None:
        self.body = body
        self.wire = Wire()
        self.silent_joints: set[int] = set()
        self.on_change: Callable[[str, object], None] = lambda _name, _value: None
        self._known: dict[str, object] = {}

    @property
    @abstractmethod
    def target(self) -> Vector:
        """The last position that it was told."""

    @property
    @abstractmethod
    def is_free(self) -> bool:
        """A hand can move it."""

    @property
    @abstractmethod
    def is_limp(self) -> bool:
        """No motor is on."""

    @abstractmethod
    def hold(self, position: Vector) -> None:
        """Switch on and take this target, as if an earlier program had sent it."""

    @abstractmethod
    def power_cycle(self) -> None: ...

    @abstractmethod
    def advance(self, duration_s: float) -> None:
        """Call before the physics does the same."""

    def mend(self) -> None:
        """End every fault that was brought on."""
        self.wire, self.silent_joints = Wire(), set()
        self.body.block(None)

    def _note(self, name: str, value: object) -> None:
        previous, self._known[name] = self._known.get(name), value
        if value != previous:
            self.on_change(name, value)
