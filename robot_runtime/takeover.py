"""Whether the operator wants control, from the pedal and from toggling keys."""

from evorl.spec.rig import Pedal
from evorl.spec.tick import NS_PER_S, PedalReading

# A key that is held down repeats after about half a second, and must not hand back.
KEY_REPEAT_NS = int(0.7 * NS_PER_S)


class TakeoverSwitch:
    def __init__(self, pedal: Pedal | None) -> None:
        self._pedal_toggles = pedal is not None and pedal.mode == "toggle"
        self._pedal_down = False
        self._tapped = False
        self._toggled_on = False
        self._key_ns = 0
        self.pedal_seen_ns: int | None = None

    @property
    def is_on(self) -> bool:
        return self._toggled_on or self._tapped or self.is_held

    @property
    def is_held(self) -> bool:
        return self._pedal_down and not self._pedal_toggles

    def read_pedal(self, readings: list[PedalReading], *, may_toggle: bool) -> None:
        """Call once per tick. Even a press that has already ended takes over for that tick."""
        self._tapped = False
        for reading in readings:
            if reading.pressed and not self._pedal_down:
                if not self._pedal_toggles:
                    self._tapped, self._toggled_on = True, False
                elif may_toggle:
                    self._toggled_on = not self._toggled_on
            self._pedal_down, self.pedal_seen_ns = reading.pressed, reading.stamp_ns

    def press_key(self, now_ns: int) -> None:
        self._toggled_on = not self._toggled_on or self.key_may_repeat(now_ns)
        self._key_ns = now_ns

    def key_may_repeat(self, now_ns: int) -> bool:
        return now_ns - self._key_ns < KEY_REPEAT_NS

    def clear_toggle(self) -> None:
        self._toggled_on = False
