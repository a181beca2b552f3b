"""What the operator's feet and toggling keys ask for: control, and the pedals' other events."""

from evorl.robot_runtime.gestures import Gestures
from evorl.spec.control import Event
from evorl.spec.rig import Rig
from evorl.spec.tick import NS_PER_S, PedalReading

# A key that is held down repeats after about half a second, and must not hand back.
KEY_REPEAT_NS = int(0.7 * NS_PER_S)
SHARED_TAP_NS = int(0.3 * NS_PER_S)


class TakeoverSwitch:
    """A takeover pedal that has gestures too stops the policy at once, but gives control only
    when the press has outlasted a tap. Otherwise each tap would be recorded as a correction.
    """

    def __init__(self, rig: Rig, *, has_policy: bool) -> None:
        pedal = rig.pedal
        self._pedal_toggles = pedal is not None and pedal.mode == "toggle"
        self._is_shared = has_policy and pedal is not None and bool(pedal.gestures)
        self._taps_take_over = not (self._pedal_toggles or self._is_shared)
        self._gestures = [
            Gestures(it, SHARED_TAP_NS if it is pedal and self._is_shared else None)
            for it in rig.pedals
        ]
        self._pedal_down = False
        self.was_pressed = False  # since the last tick
        self._toggled_on = False
        self._key_ns = 0
        self._console_held_ns: int | None = None  # when it last said so
        self._console_patience_ns = rig.control.device_loss_s * NS_PER_S
        self.pedal_seen_ns: int | None = None

    @property
    def is_on(self) -> bool:
        return self._toggled_on or (self.was_pressed and self._taps_take_over) or self.is_held

    @property
    def is_held(self) -> bool:
        by_foot = self._pedal_down and not self._pedal_toggles and not self.is_undecided
        return by_foot or self._console_held_ns is not None

    @property
    def is_undecided(self) -> bool:
        return self._is_shared and self._gestures[0].is_open

    def read_pedals(self, readings: list[PedalReading], *, may_toggle: bool) -> list[Event]:
        """Call once per tick. Even a press that has already ended takes over for that tick."""
        self.was_pressed = False
        events = []
        for reading in readings:
            if reading.pressed and not self._pedal_down:
                self.was_pressed = True
                if not self._pedal_toggles:
                    self._toggled_on = False
                elif may_toggle:
                    self._toggled_on = not self._toggled_on
            self._pedal_down, self.pedal_seen_ns = reading.pressed, reading.stamp_ns
            for gestures, is_down in zip(
                self._gestures, [reading.pressed, *reading.others], strict=False
            ):
                events.append(gestures.read(is_down, reading.stamp_ns))
        return [event for event in events if event]

    def loses_console(self, readings: list[PedalReading], now_ns: int) -> bool:
        """Call once per tick. Only a release hands back: silence may be a closed tab."""
        for reading in readings:
            self._console_held_ns = reading.stamp_ns if reading.pressed else None
            self._toggled_on &= not reading.pressed
        held_ns = self._console_held_ns
        if is_lost := held_ns is not None and now_ns - held_ns > self._console_patience_ns:
            self._console_held_ns = None
        return is_lost

    def press_key(self, now_ns: int) -> None:
        self._toggled_on = not self._toggled_on or self.key_may_repeat(now_ns)
        self._key_ns = now_ns

    def key_may_repeat(self, now_ns: int) -> bool:
        return now_ns - self._key_ns < KEY_REPEAT_NS

    def clear_toggle(self) -> None:
        self._toggled_on = False
