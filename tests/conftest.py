import os
import threading

import pytest

# EGL crashes a process that loads Triton after it, as torch may do at any time.
import torch._dynamo
from hypothesis import settings

from evorl.cli.collect import DEMO_CHECKPOINT
from evorl.cli.serve import find_checkpoint
from evorl.policy.inference import Policy
from evorl.policy_server.server import PolicyServer
from evorl.robot_runtime.collection import Collection
from evorl.robot_runtime.lockstep import run_lockstep
from evorl.robot_runtime.recorder import Recorder
from tests.rigs import TASK, sim_rig

os.environ["HF_HUB_OFFLINE"] = "1"  # a dataset that LeRobot cannot open must fail, not download
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shipped():
    return find_checkpoint(DEMO_CHECKPOINT)


@pytest.fixture(scope="session")
def demonstrations(tmp_path_factory):
    """Three scripted demonstrations."""
    root = tmp_path_factory.mktemp("demonstrations")
    collection = Collection(sim_rig(), root, TASK, episodes=3, lockstep=True)
    run_lockstep(collection.run, Recorder(collection.run), None)
    collection.finish()
    return collection.dataset


@pytest.fixture
def serve():
    """Starts policy servers on threads, and gives their endpoints."""
    stop, threads = threading.Event(), []

    def start(folder, load=Policy):
        server = PolicyServer("tcp://127.0.0.1:*", folder, load)
        threads.append(threading.Thread(target=server.serve, args=[stop.is_set]))
        threads[-1].start()
        return server.endpoint

    yield start
    stop.set()
    for thread in threads:
        thread.join()
