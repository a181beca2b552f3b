"""The base of everything that is validated on its way in from a file or a wire."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from evorl.spec.errors import EvorlError
from evorl.spec.files import write_whole

Model = TypeVar("Model", bound=BaseModel)


class Record(BaseModel):
    """Immutable data with a JSON form. NaN survives the trip, so that checks can refuse it."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", ser_json_inf_nan="constants", defer_build=True
    )


def first_problem(error: ValidationError) -> str:
    """One line that names the first field at fault."""
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc'])) or 'content'}: {problem['msg']}"


def read_record(model: type[Model], path: Path, failure: type[EvorlError] = EvorlError) -> Model:
    try:
        return model.model_validate_json(path.read_bytes())
    except OSError as error:
        raise failure(f"{path} cannot be read: {error.strerror}.") from error
    except ValidationError as error:
        raise failure(f"{path} is damaged or not valid: {first_problem(error)}") from error


def write_record(path: Path, record: BaseModel) -> None:
    write_whole(path, record.model_dump_json(indent=2).encode() + b"\n")
