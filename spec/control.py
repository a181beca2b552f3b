"""Who drives, what the operator can ask for, and how an attempt ends."""

from enum import Enum


class Word(str, Enum):
    """An enum that prints and stores as its value."""

    def __str__(self) -> str:
        return str(self.value)


class ControlSource(Word):
    POLICY = "policy"
    HUMAN = "human"
    HOLD = "hold"


class Mode(Word):
    PAUSED = "paused"  # all the arms hold until the operator resumes
    STOPPED = "stopped"  # the policy failed: the arms hold, and a takeover still works
    ALIGNING = "aligning"  # the followers hold while the leaders come to them
    HOMING = "homing"  # between takes, the arms go slowly to the taught pose
    HUMAN = "human"
    HANDBACK = "handback"  # a short hold before the policy drives
    POLICY = "policy"


class Event(Word):
    TAKEOVER = "takeover"  # toggles
    PAUSE = "pause"
    RESUME = "resume"
    START = "start"
    SUCCESS = "success"
    FAILURE = "failure"
    UNDO = "undo"  # the last mark of a trial
    DISCARD = "discard"
    HOME = "home"
    QUIT = "quit"


class Outcome(Word):
    SUCCESS = "success"
    FAILURE = "failure"
    TIMEOUT = "timeout"
    ABORTED = "aborted"


class EpisodeKind(Word):
    DEMONSTRATION = "demonstration"
    AUTONOMOUS = "autonomous"
    INTERVENTION = "intervention"
