import pytest

from tests.drivers.arms import Station


@pytest.fixture
def station():
    stations = []

    def build(*arguments, **sections):
        stations.append(Station(*arguments, **sections))
        return stations[-1]

    yield build
    for it in stations:
        it.close()
