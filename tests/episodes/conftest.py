import shlex

import pytest
from typer.testing import CliRunner

from evorl.cli.app import app
from tests.episodes import dialects
from tests.episodes.dialects import SO101_NAMES, SO101_POSE


@pytest.fixture
def cli():
    """`evorl dataset ...` in this process. It gives what was printed, and raises a user's error."""

    def run(command, *paths, status=0):
        words = shlex.split(command.format(*paths))
        result = CliRunner().invoke(app, ["dataset", *words], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stdout

    return run


@pytest.fixture(scope="session")
def by_lerobot(tmp_path_factory):
    """As `lerobot-record` leaves a single SO-101's."""
    return dialects.by_lerobot(
        tmp_path_factory.mktemp("record") / "it",
        "so101_follower",
        SO101_NAMES,
        SO101_POSE,
        ["front", "wrist"],
    )


@pytest.fixture
def eva(tmp_path):
    return dialects.eva(tmp_path / "source")
