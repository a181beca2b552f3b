"""The wire: one size-capped msgpack message per request and per reply. It carries only data."""

from collections.abc import Sized
from typing import Annotated, Literal

import msgpack
from pydantic import Field, TypeAdapter, ValidationError

from evorl.spec.errors import PolicyError
from evorl.spec.interface import Interface
from evorl.spec.record import Record, first_problem
from evorl.spec.source import CheckpointSource
from evorl.spec.tick import MAX_MOMENTS
from evorl.spec.views import View

MAX_MESSAGE_BYTES = 8 << 20
MAX_LIST_ITEMS, MAX_ITEMS = 1024, 20_000
MAX_TASK_CHARACTERS = 1000
MAX_CAUSE_CHARACTERS = 2000
MAX_TAG_BYTES = 32
_Numbers = list[Annotated[float, Field(ge=-1e9, le=1e9)]]


class Describe(Record):
    """The handshake."""

    kind: Literal["describe"] = "describe"
    checkpoint: str | None = None  # None means the current one
    rig: Interface | None = None  # refused if it does not fit


class Seen(Record):
    state: _Numbers
    images: dict[str, bytes]  # each packed by its camera's view


class Infer(Record):
    """Vectors are in the checkpoint's joint order."""

    kind: Literal["infer"] = "infer"
    checkpoint: str
    task: str = Field(max_length=MAX_TASK_CHARACTERS)
    moments: list[Seen] = Field(max_length=MAX_MOMENTS)  # a tick apart, with the present last
    prefix: list[_Numbers]
    delay_steps: int = Field(ge=0, le=MAX_LIST_ITEMS)
    seed: int = Field(ge=0, lt=2**63)


class Swap(Record):
    kind: Literal["swap"] = "swap"
    source: CheckpointSource
    only_load: bool = False  # for a robot that will ask for it by id


class RollBack(Record):
    kind: Literal["roll_back"] = "roll_back"


class Description(Record):
    kind: Literal["description"] = "description"
    checkpoint: str
    interface: Interface
    views: dict[str, View]
    moments: int = Field(ge=1, le=MAX_MOMENTS)


class Actions(Record):
    kind: Literal["actions"] = "actions"
    actions: list[list[float]]
    joining: str
    waiting_ms: float  # behind other robots, once it had been read
    unpacking_ms: float
    inference_ms: float


class Refusal(Record):
    kind: Literal["refusal"] = "refusal"
    cause: str

    @classmethod
    def of(cls, cause: str) -> "Refusal":
        """A cause may quote a request, or a path that is not text."""
        return cls(cause=cause[:MAX_CAUSE_CHARACTERS].encode(errors="replace").decode())


Message = Describe | Infer | Swap | RollBack | Description | Actions | Refusal
_MESSAGE: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="kind")])


def encode(message: Message) -> bytes:
    data: bytes = msgpack.packb(message.model_dump())
    return data


def decode(data: bytes) -> Message:
    if len(data) > MAX_MESSAGE_BYTES:
        raise PolicyError(f"oversized message: it has over {MAX_MESSAGE_BYTES >> 20} MiB")
    items = 0

    def count(container: Sized) -> Sized:
        """A few MB of tiny lists would take seconds, in which no robot is served."""
        nonlocal items
        if (items := items + len(container) + 1) > MAX_ITEMS:
            raise ValueError(f"it has over {MAX_ITEMS:,} items")
        return container

    limits = dict.fromkeys(("max_array_len", "max_map_len"), MAX_LIST_ITEMS)
    try:
        fields = msgpack.unpackb(data, list_hook=count, object_hook=count, **limits)
        return _MESSAGE.validate_python(fields)
    except ValidationError as error:
        raise PolicyError(f"malformed message: {first_problem(error)}") from error
    except ValueError as error:
        raise PolicyError(f"malformed message: {error}") from error
