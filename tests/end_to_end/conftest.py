import os
from contextlib import ExitStack

import pytest
import rclpy
from rclpy.signals import SignalHandlerOptions

from tests.end_to_end.live import Live, serving


@pytest.fixture(scope="package", autouse=True)
def ros():
    os.environ |= {
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        "ROS_DOMAIN_ID": str(1 + os.getpid() % 100),
    }
    rclpy.init(
        args=["--ros-args", "--disable-external-lib-logs"],
        signal_handler_options=SignalHandlerOptions.NO,
    )
    yield
    rclpy.shutdown()


@pytest.fixture
def live(tmp_path):
    runs = []

    def start(*options, **sections):
        runs.append(Live(tmp_path, *options, **sections))
        return runs[-1]

    yield start
    for run in runs:
        run.close()


@pytest.fixture
def server(shipped):
    """Starts an `evorl serve` that a test may kill or swap. Gives its process and its endpoint."""
    with ExitStack() as stack:
        yield lambda *endpoint: stack.enter_context(serving(shipped, *endpoint))


@pytest.fixture(scope="package")
def policy(shipped):
    """The endpoint of a server that tests share, and leave as it is."""
    with serving(shipped) as (_, endpoint):
        yield endpoint
