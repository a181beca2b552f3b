"""Talking with the person at the rig."""

import os
import select
import sys
import termios
import time
from collections.abc import Sequence

from evorl.spec.errors import EvorlError

REDRAW_S = 0.1


class Dialog:
    """On the terminal. Answers may also come down a pipe, one on each line."""

    def __init__(self) -> None:
        self._typed = b""
        self._lines_shown, self._shown_s = 0, 0.0

    def say(self, text: str) -> None:
        self._lines_shown = 0
        print(text, flush=True)

    def prompt(self, text: str) -> None:
        """Say something that `answer` will wait on. Keys typed before it answer nothing."""
        if sys.stdin.isatty():
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
            self._typed = b""
        self.say(text)

    def answer(self, timeout_s: float | None = 0) -> str | None:
        """A line that has been typed, or None."""
        while b"\n" not in self._typed:
            if not select.select([sys.stdin], [], [], timeout_s)[0]:
                return None
            if not (more := os.read(sys.stdin.fileno(), 1024)):
                raise EvorlError("This command needs answers, and its input has ended.")
            self._typed += more
        line, _, self._typed = self._typed.partition(b"\n")
        self._lines_shown = 0
        return line.decode(errors="replace").strip()

    def show(self, lines: Sequence[str]) -> None:
        """Figures that keep changing, drawn over the last ones."""
        if sys.stdout.isatty() and time.monotonic() - self._shown_s >= REDRAW_S:
            back = f"\x1b[{self._lines_shown}F" if self._lines_shown else ""
            print(back + "".join(f"{line}\x1b[K\n" for line in lines), end="", flush=True)
            self._lines_shown, self._shown_s = len(lines), time.monotonic()

    def wait(self, text: str) -> None:
        self.prompt(f"{text}, then press Enter.")
        self.answer(None)

    def choose(self, question: str, choices: Sequence[str], default: str | None = None) -> str:
        """Any beginning that fits only one choice will do."""
        listed = "/".join(it.upper() if it == default else it for it in choices)
        while True:
            self.prompt(f"{question} [{listed}]")
            typed = (self.answer(None) or default or "?").lower()
            if len(fitting := [it for it in choices if it.startswith(typed)]) == 1:
                return fitting[0]

    def confirm(self, question: str, default: bool | None = None) -> bool:
        word = None if default is None else "yes" if default else "no"
        return self.choose(question, ("yes", "no"), word) == "yes"
