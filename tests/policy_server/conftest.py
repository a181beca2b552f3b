from contextlib import closing

import pytest

from evorl.policy_server.client import Link


@pytest.fixture
def link(serve, shipped):
    with closing(Link(serve(shipped))) as link:
        yield link
