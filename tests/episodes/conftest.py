import shlex

import pytest
from typer.testing import CliRunner

from evorl.cli.app import app


@pytest.fixture
def cli():
    """`evorl dataset ...` in this process. It gives what was printed, and raises a user's error."""

    def run(command, *paths, status=0):
        words = shlex.split(command.format(*paths))
        result = CliRunner().invoke(app, ["dataset", *words], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stdout

    return run
