"""The base of everything that is validated on its way in from a file or a wire."""

from pydantic import BaseModel, ConfigDict, ValidationError


class Record(BaseModel):
    """Immutable data with a JSON form. NaN survives the trip, so that checks can refuse it."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", ser_json_inf_nan="constants", defer_build=True
    )


def first_problem(error: ValidationError) -> str:
    """One line that names the first field at fault."""
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc'])) or 'content'}: {problem['msg']}"
