"""Real-time chunking on the robot's side: when to ask for a chunk, and where to splice it in."""

from collections import deque
from dataclasses import dataclass
from math import isfinite

from evorl.spec.tick import MAX_MOMENTS, Chunk, ChunkRequest, Moment

DELAYS_REMEMBERED = 10


def flaw_in(chunk: Chunk, joint_count: int, checkpoint: str | None) -> str:
    """Why it must not be played in an episode that has had this checkpoint so far, or nothing."""
    if not chunk.actions or any(len(action) != joint_count for action in chunk.actions):
        return "the policy sent a chunk of the wrong shape"
    if not all(isfinite(value) for action in chunk.actions for value in action):
        return "the policy sent an action that is not a number"
    if checkpoint not in (None, chunk.checkpoint):
        return "the policy's checkpoint changed in mid-episode"
    return ""


@dataclass
class _Pending:
    number: int
    epoch: int
    ticks_waited: int = 0
    steps_played: int = 0


class ChunkScheduler:
    def __init__(self, replan_steps: int) -> None:
        self._replan_steps = replan_steps
        self._delays = deque([0], maxlen=DELAYS_REMEMBERED)
        self._requests_made = 0
        self._pending: _Pending | None = None
        self._actions: list[list[float]] = []
        self._cursor = 0
        self._moments: deque[tuple[list[float], dict[str, int]]] = deque(maxlen=MAX_MOMENTS)

    @property
    def ticks_waited(self) -> int:
        """For how long the open request has gone unanswered."""
        return self._pending.ticks_waited if self._pending else 0

    @property
    def queued_steps(self) -> int:
        return max(0, len(self._actions) - self._cursor)

    def clear(self) -> None:
        """Forget the queue and the open request, whose reply will then be dropped."""
        self._pending, self._actions, self._cursor = None, [], 0
        self._moments.clear()

    def expects(self, chunk: Chunk) -> bool:
        pending = self._pending
        return bool(pending and (chunk.number, chunk.epoch) == (pending.number, pending.epoch))

    def splice(self, chunk: Chunk, skip: int = 0) -> None:
        """Skip as many actions as were really played since the request, or `skip` if more."""
        assert self._pending is not None
        self._delays.append(self._pending.ticks_waited)
        self._actions, self._cursor = chunk.actions, max(skip, self._pending.steps_played)
        self._pending = None

    def request(
        self, epoch: int, checkpoint: str | None, state: list[float], stamps_ns: dict[str, int]
    ) -> ChunkRequest | None:
        """Ask before this tick's `next_action`: the chunk's first step is this tick's."""
        self._moments.append((state, dict(stamps_ns)))
        delay = max(self._delays)
        due_at = min(max(self._replan_steps, delay), len(self._actions) - delay - 1)
        if self._pending or self._cursor < due_at:
            return None
        self._requests_made += 1
        self._pending = _Pending(self._requests_made, epoch)
        prefix = self._actions[self._cursor :]
        return ChunkRequest(
            number=self._requests_made,
            epoch=epoch,
            checkpoint=checkpoint,
            state=state,
            image_stamps_ns=stamps_ns,
            prefix=prefix,
            delay_steps=min(delay, len(prefix)),
            earlier=[Moment(state=it, image_stamps_ns=at) for it, at in self._moments][:-1],
        )

    def next_action(self) -> list[float] | None:
        """Call once per tick. None means that the queue is empty."""
        playing = self._cursor < len(self._actions)
        self._cursor += playing
        if self._pending:
            self._pending.ticks_waited += 1
            self._pending.steps_played += playing
        return self._actions[self._cursor - 1] if playing else None
