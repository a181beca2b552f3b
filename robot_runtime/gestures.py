"""Taps, double taps and long presses on one pedal."""

from evorl.spec.control import Event
from evorl.spec.rig import GESTURES, Switch
from evorl.spec.tick import NS_PER_S

NEXT_TAP_NS = int(0.45 * NS_PER_S)
LONG_PRESS_NS = NS_PER_S
ABSENCE_NS = NS_PER_S // 2
_BY_COUNT = dict(enumerate(GESTURES[:3], 1))


class Gestures:
    """It goes by the readings' own stamps, so a pedal that is unplugged finishes no gesture.

    A gesture counts as soon as it cannot become another that the pedal has.
    """

    def __init__(self, pedal: Switch, tap_limit_ns: int | None = None) -> None:
        """With a tap limit, a longer press is somebody else's."""
        self._events = pedal.gestures
        self._tap_limit_ns = tap_limit_ns
        self._most_taps = max(
            (n for n, name in _BY_COUNT.items() if name in self._events), default=0
        )
        self._heard_ns: int | None = None
        self._edge_ns = self._taps = 0
        self._is_down = self._is_spent = False

    @property
    def is_open(self) -> bool:
        """A gesture has begun, and it is not yet known which."""
        return bool(self._events) and (self._taps > 0 or (self._is_down and not self._is_spent))

    def read(self, is_down: bool, stamp_ns: int) -> Event | None:
        if self._heard_ns is None or stamp_ns - self._heard_ns > ABSENCE_NS:
            # A pedal found down was pressed for who knows what.
            self._is_down, self._is_spent, self._taps = is_down, is_down, 0
        self._heard_ns, lasted_ns = stamp_ns, stamp_ns - self._edge_ns
        was_down, self._is_down = self._is_down, is_down
        if is_down != was_down:
            self._edge_ns = stamp_ns
        if self._is_spent:
            self._is_spent = is_down
        elif is_down and not was_down:
            if list(self._events) == ["tap"] and self._tap_limit_ns is None:
                return self._finish("tap")
        elif is_down:
            if self._tap_limit_ns is not None and lasted_ns >= self._tap_limit_ns:
                return self._finish(None)
            if lasted_ns >= LONG_PRESS_NS:
                return self._finish(None if self._taps else "long_press")
        elif was_down:
            self._taps += 1
            if self._taps >= self._most_taps:
                return self._finish(_BY_COUNT[self._taps])
        elif self._taps and lasted_ns >= NEXT_TAP_NS:
            return self._finish(_BY_COUNT[self._taps])
        return None

    def _finish(self, gesture: str | None) -> Event | None:
        self._taps, self._is_spent = 0, self._is_down
        return self._events.get(gesture or "")
