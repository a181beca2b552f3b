import os
import subprocess

import pytest
import rclpy
from rclpy.signals import SignalHandlerOptions

from tests.end_to_end.live import EVORL, Live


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
    """Starts `evorl serve`, and gives its process and its endpoint."""
    processes = []

    def start(endpoint="tcp://127.0.0.1:*"):
        command = [*EVORL, "serve", shipped, "--bind", endpoint]
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return processes[-1], processes[-1].stdout.readline().split()[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()
