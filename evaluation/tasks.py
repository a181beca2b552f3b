"""Finding and reading task files."""

from pathlib import Path

import evorl
from evorl.spec.errors import EvorlError
from evorl.spec.settings_file import read_settings
from evorl.spec.trials import Task

BUILT_IN_FOLDER = Path(evorl.__file__).parent / "tasks"


def load_task(file_or_name: str) -> Task:
    built_in = {path.stem: path for path in sorted(BUILT_IN_FOLDER.glob("*.yaml"))}
    path = built_in.get(file_or_name.lower(), Path(file_or_name).expanduser())
    if not path.is_file():
        raise EvorlError(f"There is no task file {path}. Built-in tasks: {', '.join(built_in)}.")
    return read_settings(path, Task, "task", [Task], EvorlError)
