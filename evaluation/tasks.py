"""Finding and reading task files."""

from pathlib import Path

import evorl
from evorl.spec.errors import EvorlError
from evorl.spec.settings_file import find_settings, read_settings
from evorl.spec.trials import Task

BUILT_IN_FOLDER = Path(evorl.__file__).parent / "tasks"


def load_task(file_or_name: str) -> Task:
    path = find_settings(file_or_name, BUILT_IN_FOLDER, "task", EvorlError)
    return read_settings(path, Task, "task", [Task], EvorlError)
