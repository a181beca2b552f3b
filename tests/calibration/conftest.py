import pytest

from tests.calibration.person import Person


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("HF_LEROBOT_CALIBRATION", str(tmp_path / "lerobot"))


@pytest.fixture
def person():
    people = []

    def hire(*arguments, **options):
        people.append(Person(*arguments, **options))
        return people[-1]

    yield hire
    for it in people:
        it.close()
