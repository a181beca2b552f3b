"""Running a day from one, two or three pedals, with the layouts that `evorl setup` writes."""

import os
import wave

import numpy as np
import pytest

from evorl.calibration.wizard import MARKS
from evorl.robot_runtime.narrator import Narrator, pedal_help
from evorl.robot_runtime.sounds import TUNES, Cues, Speaker
from evorl.spec.control import ControlSource, Event, Mode
from tests.robot_runtime.bench import Bench

LAYOUTS = {
    1: {"pedal": MARKS},
    2: {"pedal_2": {"device": "sim", "key_code": 30} | MARKS},
    3: {
        "pedal_2": {"device": "sim", "key_code": 30} | MARKS,
        "pedal_3": {"device": "sim", "key_code": 46, "tap": "pause"},
    },
}
TAP, LONG = [4], [35]


class Feet(Bench):
    def __init__(self, pedals, **options):
        super().__init__(**LAYOUTS[pedals], **options)
        self._marking = min(pedals, 2)
        self.run(2)

    def set(self, pedal, is_down):
        if pedal == 1:
            self.pedal_down = is_down
        else:
            self.others_down[pedal - 2] = is_down

    def stamp(self, presses_ticks, pedal=None, then_ticks=60):
        for ticks in presses_ticks:
            self.set(pedal or self._marking, True)
            self.run(ticks)
            self.set(pedal or self._marking, False)
            self.run(4)
        self.run(then_ticks)
        return self.tick


@pytest.mark.parametrize("pedals", LAYOUTS)
def test_demonstrations_need_no_keyboard(pedals):
    feet = Feet(pedals, has_policy=False)
    assert (feet.stamp(TAP).mode, feet.tick.take) == (Mode.HUMAN, None)
    endings = []
    for mark in (TAP * 2, TAP * 3, LONG):
        assert feet.stamp(TAP).take
        ending = feet.stamp(mark).last_ending
        endings.append((ending.take, ending.outcome, ending.discarded, feet.tick.take))
    assert endings == [
        (0, "success", False, None),
        (1, "failure", False, None),
        (2, None, True, None),
    ]


@pytest.mark.parametrize("pedals", LAYOUTS)
@pytest.mark.parametrize(("mark", "outcome"), [(TAP * 2, "success"), (TAP * 3, "failure")])
def test_marking_a_policys_episode_records_no_human_frame(pedals, mark, outcome):
    feet = Feet(pedals)
    feet.stamp(TAP)
    assert feet.stamp(TAP).source is ControlSource.POLICY
    assert feet.stamp(mark).last_ending.outcome == outcome
    assert {tick.source for tick in feet.ticks if tick.take} == {"policy", "hold"}


def test_a_lone_pedal_stops_the_policy_at_once_and_a_long_takeover_discards_nothing():
    feet = Feet(1).reach("policy")
    feet.pedal_down = True
    sources = [tick.source for tick in feet.run(90)]
    assert sources == ["hold"] * 10 + ["human"] * 80
    feet.pedal_down = False
    assert feet.until(lambda tick: tick.source is ControlSource.POLICY)[-1].last_ending is None


def test_the_pause_pedal_acts_on_its_first_edge_and_never_resumes():
    feet = Feet(3).reach("policy")
    feet.set(3, True)
    assert feet.step().mode is Mode.PAUSED
    feet.set(3, False)
    assert feet.stamp(TAP * 2 + LONG, pedal=3).mode is Mode.PAUSED
    assert feet.stamp(TAP).source is ControlSource.POLICY


def test_a_tap_lifts_a_fault_without_starting_a_take():
    feet = Feet(2).reach("policy")
    feet.silent.add("left_leader")
    feet.run(20)
    feet.stamp(TAP)
    assert [tick.notice for tick in feet.ticks if tick.notice] == [
        "Refused (resume): left_leader: has gone silent."
    ]
    feet.silent.clear()
    assert (feet.stamp(TAP).mode, feet.tick.take, feet.tick.fault) == (Mode.HUMAN, None, "")


@pytest.mark.parametrize("is_down_on_return", [False, True])
def test_a_pedal_that_is_unplugged_in_mid_gesture_finishes_none(is_down_on_return):
    feet = Feet(2)
    feet.stamp(TAP, then_ticks=0)
    feet.silent.add("pedal")
    feet.run(30)
    feet.silent.clear()
    feet.set(2, is_down_on_return)
    feet.run(60)
    feet.set(2, False)
    assert {(tick.mode, tick.notice) for tick in feet.run(30) + feet.ticks} == {(Mode.PAUSED, "")}


def test_home_is_slow_keeps_the_grips_and_ends_paused():
    bench = Bench().reach("reset")
    start = bench.action
    bench.step(Event.HOME)
    ticks = bench.until(lambda tick: tick.mode is Mode.PAUSED)
    assert bench.action == pytest.approx([0, 60, -55, 30, 0, 0, start[6]] * 2)
    assert bench.leader == pytest.approx(bench.action)
    assert np.abs(np.diff([tick.action for tick in ticks], axis=0)).max() <= 1 + 1e-9
    assert "being recorded" in Bench().reach("policy").arbiter.refusal(Event.HOME)


def test_the_pedal_stops_the_way_home():
    bench = Bench().reach("reset")
    bench.step(Event.HOME)
    bench.pedal_down = True
    assert bench.step().mode is Mode.PAUSED


def test_each_change_has_its_sound_and_a_refusal_its_line():
    feet, cues, narrator = Feet(3), Cues(), Narrator()
    feet.stamp(TAP), feet.stamp(TAP), feet.stamp(LONG, pedal=1), feet.stamp(TAP, pedal=3)
    feet.stamp(TAP), feet.stamp(TAP * 2), feet.stamp(TAP * 3), feet.stamp(TAP)
    feet.silent.add("camera_top")
    feet.run(60)
    assert [cue for tick in feet.ticks if (cue := cues.cue(tick))] == [
        *("human", "start", "policy", "human", "policy", "paused", "policy", "success"),
        *("refusal", "start", "policy", "fault"),
    ]
    lines = [line for tick in feet.ticks for line in narrator.lines(tick)]
    assert lines.count("Refused (failure): no episode is being recorded.") == 1
    assert pedal_help(feet.rig, has_policy=True)[::2] == [
        "Pedal 1: hold: take over.",
        "Pedal 3: tap: pause.",
    ]


def test_the_player_is_given_the_right_tune_and_not_waited_for(tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "played")
    (tmp_path / "aplay").write_text(f'#!/bin/sh\necho "$2" > {tmp_path}/played\n')
    (tmp_path / "aplay").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    Speaker(tmp_path).play("success")  # which cannot end until the next line reads
    with wave.open((tmp_path / "played").read_text().strip()) as file:
        notes = np.frombuffer(file.readframes(-1), "<i2").reshape(len(TUNES["success"]), -1)
        peaks_hz = np.abs(np.fft.rfft(notes)).argmax(axis=1) * file.getframerate() / notes.shape[1]
    assert peaks_hz == pytest.approx(TUNES["success"], abs=12)


def test_a_tap_that_comes_too_late_for_its_gesture_starts_nothing():
    feet = Feet(2).reach("policy")
    feet.stamp(TAP * 2, then_ticks=12)
    assert (feet.stamp(TAP).take, feet.tick.last_ending.outcome) == (None, "success")
    assert any("check the last outcome" in tick.notice for tick in feet.ticks)


def test_the_tap_that_stops_the_way_home_does_not_also_resume():
    feet = Feet(1).reach("reset")
    feet.step(Event.HOME)
    assert feet.stamp(TAP).mode is Mode.PAUSED
