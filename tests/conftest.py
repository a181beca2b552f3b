import os
import threading
from importlib import import_module
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from evorl.cli.checkpoint import find_checkpoint
from evorl.cli.collect import DEMO_CHECKPOINT
from evorl.policy.loading import load_policy
from evorl.policy_server.server import PolicyServer
from evorl.robot_runtime.collection import Collection
from evorl.robot_runtime.lockstep import run_lockstep
from evorl.robot_runtime.recorder import Recorder
from evorl.spec.source import CheckpointSource
from tests.rigs import TASK, sim_rig

os.environ["HF_HUB_OFFLINE"] = "1"  # a dataset that LeRobot cannot open must fail, not download
os.environ["TRITON_INTERPRET"] = "0" if torch.cuda.is_available() else "1"
# EGL crashes a process that loads Triton after it, as torch may do at any time.
import_module("torch._dynamo")
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shipped():
    return Path(find_checkpoint(DEMO_CHECKPOINT))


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

    def start(source, load=load_policy, key=None):
        source = CheckpointSource(location=str(source)) if isinstance(source, Path) else source
        server = PolicyServer("tcp://127.0.0.1:*", source, load, key)
        threads.append(threading.Thread(target=server.serve, args=[stop.is_set]))
        threads[-1].start()
        return server.endpoint

    yield start
    stop.set()
    for thread in threads:
        thread.join()


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
