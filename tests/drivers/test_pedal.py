import os
import struct
from contextlib import closing

import pytest

from evorl.drivers.pedal import Debouncer, FootSwitches
from evorl.sim.wiring import PedalPort
from evorl.spec.errors import DeviceError


def test_a_bouncing_press_is_one_press_from_its_first_edge():
    edges = {0: True, 1: False, 2: True, 4: False, 6: True, 100: False, 102: True, 105: False}
    debouncer, pressed_ms = Debouncer(), []
    for ms in range(200):
        if ms in edges:
            debouncer.feed(edges[ms], ms / 1000)
        if debouncer.is_pressed(ms / 1000 + 1e-6):
            pressed_ms.append(ms)
    assert pressed_ms == list(range(135))


def test_it_reads_its_own_key_through_auto_repeat_until_unplugged(tmp_path):
    os.mkfifo(tmp_path / "pedal")
    device = os.open(tmp_path / "pedal", os.O_RDWR)
    switch = FootSwitches([(tmp_path / "pedal", 48), (tmp_path / "pedal", 256)])

    def after(kind, code, value):
        os.write(device, struct.pack("llHHi", 0, 0, kind, code, value))
        return switch.wait(1)[0]

    assert [after(1, 30, 1), after(4, 48, 1), after(1, 48, 1), after(1, 48, 2)] == [
        False,
        False,
        True,
        True,
    ]
    after(1, 48, 0)
    after(1, 256, 1)
    assert switch.wait(0.05) == [False, True]
    os.close(device)
    with pytest.raises(DeviceError, match="unplugged"):
        switch.wait(1)
    switch.close()


def test_a_missing_pedal_is_named(tmp_path):
    with pytest.raises(DeviceError, match="nowhere is not plugged in"):
        FootSwitches([(tmp_path / "nowhere", 48)])


def test_an_emulated_pedal_comes_back_as_the_foot_has_left_it(tmp_path):
    port = PedalPort(tmp_path / "pedal")
    port.set(48, True)
    port.unplug()
    port.set(48, False), port.set(30, True)
    port.plug()
    with closing(FootSwitches([(tmp_path / "pedal", 48), (tmp_path / "pedal", 30)])) as pedals:
        assert pedals.wait(0) == [False, True]
        port.set(48, True)
        assert pedals.wait(0) == [True, True]
    port.unplug()
