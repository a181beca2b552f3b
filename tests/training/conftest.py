import shutil

import pytest

from tests.policy.conftest import shrunk, tokenizer  # noqa: F401
from tests.training.made_up import a_day, evorl


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """A day's dataset, and the policy, value model and scores made of it."""
    folder = tmp_path_factory.mktemp("made")
    a_day(folder / "day")
    evorl("train --dataset {0}/day --output {0}/first --steps 2", folder)
    value = "--encoder tiny --steps 150 --batch-size 8 --held-out 0.15"
    evorl(f"value --dataset {{0}}/day --output {{0}}/value {value}", folder)
    evorl("select --dataset {0}/day --value {0}/value --output {0}/scores --keep 3", folder)
    return folder


@pytest.fixture
def here(made, tmp_path, monkeypatch):
    """A copy to work in."""
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "here"))
    return tmp_path / "here"
