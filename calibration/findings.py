"""What a check has found."""

from evorl.spec.control import Word
from evorl.spec.record import Record


class Level(Word):
    OK = "ok"
    WARNING = "warning"
    FAILURE = "failure"


class Finding(Record):
    subject: str
    level: Level
    text: str  # of a warning or a failure: the cause, then the remedy
    details: list[str] = []

    def __str__(self) -> str:
        mark = {Level.OK: "ok", Level.WARNING: "warn", Level.FAILURE: "FAIL"}[self.level]
        lines = [f"{mark:4} {self.subject}: {self.text}", *(f"       {it}" for it in self.details)]
        return "\n".join(lines)


def ok(subject: str, text: str) -> Finding:
    return Finding(subject=subject, level=Level.OK, text=text)


def warning(subject: str, text: str) -> Finding:
    return Finding(subject=subject, level=Level.WARNING, text=text)


def failure(subject: str, text: str) -> Finding:
    return Finding(subject=subject, level=Level.FAILURE, text=text)
