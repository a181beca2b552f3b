from evorl.robot_runtime.narrator import KEYS, Narrator, keys_in
from evorl.spec.control import Event
from tests.robot_runtime.bench import Bench


def test_every_event_has_a_key():
    assert set(KEYS.values()) == set(Event)


def test_keys_work_with_caps_lock_and_escape_sequences_press_nothing():
    left, end, f2, alt_s, f5 = b"\x1b[D", b"\x1b[F", b"\x1bOQ", b"\x1bs", b"\x1b[15~"
    assert keys_in(left + b"P" + end + f2 + alt_s + f5 + b"\x1b[[D" + b"x ") == [
        Event.PAUSE,
        Event.TAKEOVER,
    ]


def test_a_fault_is_told_once_with_its_cause():
    bench, narrator = Bench().reach("policy"), Narrator()
    bench.reports["pedal"] = "unplugged"
    bench.run(60)
    lines = [line for tick in bench.ticks for line in narrator.lines(tick)]
    assert lines[-3:] == [
        "The policy is driving.",
        "Fault: pedal: unplugged.",
        "Paused: the arms hold. Take hold of the leaders, and press r to resume.",
    ]
