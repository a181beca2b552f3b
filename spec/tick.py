"""What the arbiter reads and says on each tick. All stamps are this host's monotonic clock."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from evorl.spec.control import ControlSource, Event, Mode, Outcome
from evorl.spec.record import Record

NS_PER_S = 1_000_000_000
MAX_MOMENTS = 4  # that a policy may look at, the present included

Speed = Annotated[float, Field(ge=-1, le=1)]


class ArmReading(Record):
    stamp_ns: int
    position: list[float]


class Shot(NamedTuple):
    stamp_ns: int
    jpeg: bytes


class PedalReading(Record):
    stamp_ns: int
    pressed: bool  # the pedal that takes over
    others: list[bool] = []


class Health(Record):
    """A node's heartbeat. `problem` is empty when all is well."""

    stamp_ns: int
    problem: str = ""
    is_mild: bool = False  # it pauses the rig, but does not spoil the take


class Moment(Record):
    state: list[float]
    image_stamps_ns: dict[str, int]


class ChunkRequest(Record):
    number: int
    epoch: int
    checkpoint: str | None  # None asks for the server's current one
    state: list[float]
    image_stamps_ns: dict[str, int]
    prefix: list[list[float]]  # the unplayed rest of the current chunk, as absolute targets
    delay_steps: int
    earlier: list[Moment] = []  # the ticks just before, oldest first, for a policy with a memory


class Chunk(Record):
    number: int  # of the request that it answers
    epoch: int
    checkpoint: str
    actions: list[list[float]]


class Inputs(Record):
    """The newest reading of each device, and all that happened since the last tick."""

    now_ns: int
    arms: dict[str, ArmReading]
    image_stamps_ns: dict[str, int]
    health: dict[str, Health]
    pedal: list[PedalReading] = []
    console: list[PedalReading] = []  # a browser's takeover key, for as long as it is held
    events: list[Event] = []
    chunks: list[Chunk] = []


class Mark(Record):
    """The end of one attempt at a trial's stage."""

    frames: int  # that had been recorded by then
    succeeded: bool


class Steering(Record):
    """A person's wish for a simulated leader. Speeds are from −1 to 1, as a camera sees them."""

    side: Literal["left", "right"]
    right: Speed = 0
    away: Speed = 0
    up: Speed = 0
    turn: Speed = 0
    opening: Speed = 0


class Take(Record):
    """Where a tick lies in the attempt that is being recorded."""

    number: int  # counted from the start of the run
    frame: int
    checkpoint: str | None
    marks: tuple[Mark, ...] = ()


class Ending(Record):
    take: int
    frames: int
    outcome: Outcome | None
    discarded: bool = False
    reason: str = ""
    marks: tuple[Mark, ...] = ()
    was_steered: bool = False  # by a person, in the simulator


class Tick(Record):
    """The one message that the arms obey and the recorder stores."""

    index: int
    stamp_ns: int
    epoch: int
    mode: Mode
    source: ControlSource
    # These four are None until every arm has reported once.
    state: list[float] | None
    action: list[float] | None
    leader_state: list[float] | None
    leader_action: list[float] | None  # also None while the leaders are free
    policy_target: list[float] | None  # before the ramp and the limits
    image_stamps_ns: dict[str, int]
    take: Take | None
    last_ending: Ending | None  # repeated on every tick, so that no reader misses it
    fault: str  # latched until the operator resumes
    waiting_for: str  # what now keeps a take from starting, or the policy from driving
    notice: str = ""  # on this tick alone, such as a pedal's refusal
    queued_steps: int = 0  # of the policy's
    takes_kept: int = 0
