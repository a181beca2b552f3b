"""The alternation of recorded takes and the reset phases between them."""

from evorl.spec.control import Outcome
from evorl.spec.tick import Ending, Mark, Take
from evorl.spec.trials import Trials


class EpisodeFlow:
    """With `trials`, each take has its checkpoint set beforehand, and its stages marked."""

    def __init__(self, limit_frames: int, takes_wanted: int | None, trials: Trials | None) -> None:
        self.trials, self.marks = trials, tuple[Mark, ...]()
        self._limit_frames = limit_frames
        self._takes_wanted = takes_wanted
        self._takes_kept = 0
        self.frames = 0
        self.unconfirmed = 0  # takes that count as kept, unless the recorder turns out to be dead
        self.recording = False
        self.checkpoint: str | None = None
        self.last_ending: Ending | None = None

    @property
    def has_enough(self) -> bool:
        wanted = self._takes_wanted
        return wanted is not None and self.takes_kept >= wanted

    @property
    def takes_kept(self) -> int:
        return self._takes_kept + self.unconfirmed

    @property
    def finished(self) -> bool:
        return self.has_enough and not self.unconfirmed

    @property
    def out_of_time(self) -> bool:
        return self.recording and self.frames >= self._limit_frames

    def start(self) -> None:
        self.recording, self.frames, self.marks = True, 0, ()
        self.checkpoint = self.trials.after(self.takes_kept).checkpoint if self.trials else None

    def mark(self, *, succeeded: bool) -> bool:
        """Returns whether that was the last stage."""
        assert self.trials is not None
        self.marks += (Mark(frames=self.frames, succeeded=succeeded),)
        return sum(it.succeeded for it in self.marks) == len(self.trials.terms.task.stages)

    def end(self, outcome: Outcome | None, *, discarded: bool = False, reason: str = "") -> None:
        if not self.recording:
            return
        self.recording = False
        if self.frames:
            self.unconfirmed += not discarded and outcome is not Outcome.ABORTED
            self.last_ending = Ending(
                take=self._number,
                frames=self.frames,
                outcome=outcome,
                discarded=discarded,
                reason=reason,
                marks=self.marks,
            )

    def confirm(self, *, saved: bool) -> None:
        self._takes_kept += self.unconfirmed * saved
        self.unconfirmed = 0

    def next_frame(self) -> Take | None:
        if not self.recording:
            return None
        self.frames += 1
        return Take(
            number=self._number, frame=self.frames - 1, checkpoint=self.checkpoint, marks=self.marks
        )

    @property
    def _number(self) -> int:
        return self.last_ending.take + 1 if self.last_ending else 0
