"""The wire: one size-capped msgpack message per request and per reply. It carries only data."""

from typing import Annotated, Literal

import msgpack
from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from evorl.spec.errors import PolicyError
from evorl.spec.interface import Interface
from evorl.spec.record import Record, first_problem

MAX_MESSAGE_BYTES = 8 << 20
MAX_LIST_ITEMS = 1024
MAX_TASK_CHARACTERS = 1000


class Describe(Record):
    kind: Literal["describe"] = "describe"
    checkpoint: str | None = None  # None means the current one


class Infer(Record):
    """Vectors are in the checkpoint's joint order, and images are raw RGB at its size."""

    kind: Literal["infer"] = "infer"
    checkpoint: str
    task: str = Field(max_length=MAX_TASK_CHARACTERS)
    state: list[FiniteFloat]
    images: dict[str, bytes]
    prefix: list[list[FiniteFloat]]
    delay_steps: int = Field(ge=0)
    seed: int = Field(ge=0, lt=2**63)


class Swap(Record):
    kind: Literal["swap"] = "swap"
    folder: str


class Description(Record):
    kind: Literal["description"] = "description"
    checkpoint: str
    interface: Interface
    image_px: int = Field(gt=0, le=2048)


class Actions(Record):
    kind: Literal["actions"] = "actions"
    actions: list[list[float]]
    inference_ms: float


class Refusal(Record):
    kind: Literal["refusal"] = "refusal"
    cause: str


Message = Describe | Infer | Swap | Description | Actions | Refusal
_MESSAGE: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="kind")])


def encode(message: Message) -> bytes:
    data: bytes = msgpack.packb(message.model_dump())
    return data


def decode(data: bytes) -> Message:
    try:
        fields = msgpack.unpackb(data, max_array_len=MAX_LIST_ITEMS, max_map_len=MAX_LIST_ITEMS)
        return _MESSAGE.validate_python(fields)
    except ValidationError as error:
        raise PolicyError(f"malformed message: {first_problem(error)}") from error
    except ValueError as error:
        raise PolicyError(f"malformed message: {error}") from error
