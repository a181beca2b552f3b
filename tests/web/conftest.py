import os

import pytest

from evorl.web.address import Address
from tests.browser import browser, visit  # noqa: F401
from tests.training.conftest import here, made  # noqa: F401


@pytest.fixture
def address():
    """Apart from the ports of tests that run at the same time."""
    return Address.free(None, 10_000 + os.getpid() % 400 * 50)
