"""Short tunes that mark each change, for an operator whose eyes are on the arms."""

import os
import shutil
import subprocess
import wave
from contextlib import suppress
from pathlib import Path

import numpy as np

from evorl.spec.control import ControlSource, Mode, Outcome
from evorl.spec.tick import Tick

PLAYER = "aplay"
SAMPLE_HZ, NOTE_S = 22050, 0.09
# In hertz. Rising means go or good, and falling means stop or bad.
TUNES = {
    "fault": (880, 440, 880, 440, 880, 440),
    "refusal": (180, 180),
    "start": (523, 784),
    "success": (523, 659, 784, 1047),
    "failure": (392, 330, 262),
    "discard": (330, 0, 330, 0, 330),
    "ended": (659, 523, 392),
    "paused": (440, 294),
    "human": (988,),
    "policy": (587, 0, 587),
}


class Cues:
    """Which tune, if any, each tick calls for. The weightiest change wins."""

    def __init__(self) -> None:
        self._last: Tick | None = None
        self._policy_drove = False

    def cue(self, tick: Tick) -> str | None:
        last, self._last = self._last or tick, tick
        # A wait for a chunk or an image is no change of control.
        policy_drove = self._policy_drove
        drives = tick.source is ControlSource.POLICY
        self._policy_drove = tick.mode is Mode.POLICY and (drives or policy_drove)
        if tick.fault and tick.fault != last.fault:
            return "fault"
        if (ending := tick.last_ending) and ending != last.last_ending:
            verdicts = {Outcome.SUCCESS: "success", Outcome.FAILURE: "failure", None: "discard"}
            return verdicts.get(ending.outcome, "ended")
        if tick.take and tick.take.frame == 0:
            return "start"
        if tick.notice:
            return "refusal"
        if tick.mode is not last.mode and tick.mode in (Mode.PAUSED, Mode.HUMAN):
            return str(tick.mode)
        return "policy" if drives and not policy_drove else None


class Speaker:
    """It never waits. Without ALSA's player, it rings the terminal's bell."""

    def __init__(self, folder: Path) -> None:
        self._player = shutil.which(PLAYER)
        self._files = {name: folder / f"{name}.wav" for name in TUNES}
        for name, path in self._files.items():
            write_tune(path, TUNES[name])

    def play(self, name: str) -> None:
        with suppress(OSError):
            if self._player:
                quiet = subprocess.DEVNULL
                command = [self._player, "-q", str(self._files[name])]
                subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet)
            elif os.isatty(1):
                os.write(1, b"\a")


def write_tune(path: Path, notes_hz: tuple[int, ...]) -> None:
    times_s = np.arange(round(NOTE_S * SAMPLE_HZ)) / SAMPLE_HZ
    fade = np.minimum(1, np.minimum(times_s, NOTE_S - times_s) / 0.01)  # or each note would click
    samples = np.sin(2 * np.pi * np.outer(notes_hz, times_s)) * fade * 12000
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_HZ, 0, "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())
