import signal

from evorl.robot_runtime.processes import STOP_GRACE_S, with_deadline


def test_a_node_has_one_deadline_from_when_it_learns_that_it_must_stop(monkeypatch):
    timers = []
    monkeypatch.setattr(signal, "setitimer", lambda *timer: timers.append(timer))
    should_stop = with_deadline(iter([False, True]).__next__)
    assert (should_stop(), timers) == (False, [])
    assert (should_stop(), should_stop()) == (True, True)
    assert timers == [(signal.ITIMER_REAL, STOP_GRACE_S)]
