import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgpack
import numpy as np
import pytest
import torch
import zmq
from hypothesis import given
from hypothesis import strategies as st

from evorl.policy.checkpoint import checkpoint_id, load_checkpoint
from evorl.policy.flow import sample
from evorl.policy.inference import Policy
from evorl.policy_server import protocol
from evorl.policy_server.client import Link, NoAnswerError, PolicyClient
from evorl.policy_server.protocol import Actions, Description, Infer
from evorl.policy_server.server import PolicyServer
from evorl.policy_server.shelf import Shelf
from evorl.spec.errors import PolicyError
from evorl.spec.images import encode_jpeg
from evorl.spec.tick import ChunkRequest
from evorl.training.demonstrations import Demonstrations
from tests.rigs import TASK, sim_rig
from tests.robot_runtime.bench import HOME

RIG = sim_rig().interface
JPEGS = {
    name: encode_jpeg(np.full((240, 320, 3), 80 * i, np.uint8))
    for i, name in enumerate(RIG.cameras)
}
PATIENT_S = 60


@pytest.fixture
def link(serve, shipped):
    with closing(Link(serve(shipped))) as link:
        yield link


def request(checkpoint=None, state=HOME):
    state = state.tolist()
    return ChunkRequest(
        number=1,
        epoch=1,
        checkpoint=checkpoint,
        state=state,
        image_stamps_ns={},
        prefix=[state] * 5,
        delay_steps=2,
    )


def spy_on(link):
    sent, call = [], link.call
    link.call = lambda message, *rest: sent.append(message) or call(message, *rest)
    return sent


def test_a_frame_gives_the_same_actions_in_training_code_and_through_the_server(
    link, shipped, demonstrations, tmp_path, monkeypatch
):
    checkpoint = load_checkpoint(shipped)
    data = Demonstrations([demonstrations], RIG, checkpoint.card.model.vision.image_px)
    list(data.reader.cache_images(tmp_path, data.starts))
    images, states = data.reader.images(np.array([20])), data.reader.states(np.array([20]))
    frames = {camera: list(demonstrations.images(0, camera))[20] for camera in RIG.cameras}
    monkeypatch.setattr("evorl.policy_server.client.decode_jpeg", lambda frame: frame)
    sent, first = spy_on(link), request(state=states[0]).model_copy(update={"prefix": []})
    served = PolicyClient(link, RIG, TASK, PATIENT_S)(first, frames).actions

    states, transforms = states.astype(float), checkpoint.transforms
    noise = torch.randn(1, 50, 16, generator=torch.Generator().manual_seed(sent[-1].seed))
    chunk = sample(checkpoint.model, transforms.observation(images, [TASK], states), noise)
    assert np.abs(transforms.decode_actions(chunk, states)[0] - served).max() < 1e-3


def test_no_clock_crosses_the_wire(link):
    sent, client = spy_on(link), PolicyClient(link, RIG, TASK, PATIENT_S)
    for stamp_ns in (0, 10**18):
        client(request().model_copy(update={"image_stamps_ns": {"camera_top": stamp_ns}}), JPEGS)
    assert sent[:2] == sent[2:]


def test_joints_and_cameras_bind_by_name(link, monkeypatch):
    monkeypatch.setattr("evorl.policy_server.client.zlib.crc32", lambda _: 0)
    order = np.roll(np.arange(14), 3)
    units = dict(list(RIG.joint_units.items())[i] for i in order)
    shuffled = RIG.model_copy(
        update={"joint_units": units, "cameras": ["spare", *RIG.cameras[::-1]]}
    )
    straight = PolicyClient(link, RIG, TASK, PATIENT_S)(request(), JPEGS)
    turned = PolicyClient(link, shuffled, TASK, PATIENT_S)(request(state=HOME[order]), JPEGS)
    assert turned.actions == np.array(straight.actions)[:, order].tolist()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"fps": 15}, "runs at 15 fps, not 30"),
        ({"cameras": ["camera_top"]}, "no camera camera_wrist_left"),
        ({"joint_units": RIG.joint_units | {"left_joint_1.pos": "rad"}}, "in rad, not deg"),
        ({"joint_units": {"elbow": "deg"}}, "no joint left_joint_1.pos"),
    ],
)
def test_a_rig_that_does_not_fit_is_refused(link, change, cause):
    with pytest.raises(PolicyError, match=cause):
        PolicyClient(link, RIG.model_copy(update=change), TASK, PATIENT_S).bind(None)


def test_a_swap_reaches_the_next_episode_and_not_the_open_one(link, shipped, tmp_path):
    client = PolicyClient(link, RIG, TASK, PATIENT_S)
    old = client(request(), JPEGS).checkpoint
    new = link.swap(str(shutil.copytree(shipped, tmp_path / "new")), PATIENT_S).checkpoint
    assert (old, new) == (checkpoint_id(shipped), checkpoint_id(tmp_path / "new"))
    assert client(request(old), JPEGS).checkpoint == old
    assert client(request(), JPEGS).checkpoint == new


def test_the_old_checkpoint_serves_during_a_swap_and_after_a_failed_one(serve, shipped, tmp_path):
    loading, may_finish = threading.Event(), threading.Event()

    def load(folder):
        if folder != shipped:
            loading.set()
            may_finish.wait(PATIENT_S)
        return Policy(folder)

    endpoint = serve(shipped, load)
    with (
        closing(Link(endpoint)) as link,
        closing(Link(endpoint)) as other,
        ThreadPoolExecutor() as pool,
    ):
        swap = pool.submit(other.swap, str(tmp_path), PATIENT_S)
        assert loading.wait(PATIENT_S)
        client = PolicyClient(link, RIG, TASK, PATIENT_S)
        before = client(request(), JPEGS)
        may_finish.set()
        assert "not a whole checkpoint" in str(swap.exception())
        assert client(request(), JPEGS) == before


def test_a_swapped_out_checkpoint_is_dropped_once_unused(shipped, tmp_path):
    old, new = Policy(shipped), Policy(shutil.copytree(shipped, tmp_path / "new"))
    shelf = Shelf(old)
    shelf.make_current(new)
    shelf.drop_unused(time.monotonic() + 3600)
    assert shelf.describe(None).checkpoint == new.id
    with pytest.raises(PolicyError, match="does not have checkpoint"):
        shelf.describe(old.id)


def test_a_late_reply_answers_nothing_and_the_link_comes_back(tmp_path):
    endpoint, context = f"ipc://{tmp_path}/s", zmq.Context.instance()

    def answer(server, *names):
        addresses = [server.recv_multipart()[:-1] for _ in names]
        for address, name in zip(addresses, names, strict=True):
            reply = Description(checkpoint=name, interface=RIG, image_px=64)
            server.send_multipart([*address, protocol.encode(reply)])

    with closing(Link(endpoint)) as link, ThreadPoolExecutor() as pool:
        with pytest.raises(NoAnswerError, match="no policy server answers"):
            link.describe(None, 0.05)
        with context.socket(zmq.ROUTER) as server:
            server.bind(endpoint)
            pool.submit(answer, server, "first")
            assert link.describe(None, PATIENT_S).checkpoint == "first"
            pool.submit(answer, server, "late", "on time")
            with pytest.raises(NoAnswerError, match="no answer"):
                link.describe(None, 0.05)
            assert link.describe(None, PATIENT_S).checkpoint == "on time"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"state": [0.0]}, "need 14 joints"),
        ({"state": [float("nan")] * 14}, "finite"),
        ({"prefix": [[0.0] * 14] * 51}, "longer than a chunk"),
        ({"images": {}}, "camera_top needs a raw RGB image"),
        ({"task": "a " * 300}, "shorten the task"),
        ({"checkpoint": "other"}, "does not have checkpoint other"),
    ],
)
def test_a_bad_request_is_refused_and_the_server_stays_up(link, change, cause):
    sent = spy_on(link)
    PolicyClient(link, RIG, TASK, PATIENT_S)(request(), JPEGS)
    good = sent[-1]
    with pytest.raises(PolicyError, match=cause):
        link.call(Infer.model_construct(**dict(good) | change), Actions, PATIENT_S)
    assert len(link.call(good, Actions, PATIENT_S).actions) == 50


VALUES = st.recursive(st.none() | st.floats() | st.text() | st.binary(), st.lists, max_leaves=5)
FIELDS = st.dictionaries(st.sampled_from(list(Infer.model_fields)), VALUES)


@given(st.binary() | FIELDS.map(lambda fields: msgpack.packb({"kind": "infer"} | fields)))
def test_nonsense_is_a_clear_error(data):
    with pytest.raises(PolicyError, match="malformed message"):
        protocol.decode(data)


@pytest.mark.parametrize("endpoint", ["tcp://*:5757", "0.0.0.0:5757", "tcp://127.0.0.1.example:1"])
def test_the_server_binds_only_to_loopback(endpoint, tmp_path):
    with pytest.raises(PolicyError, match="only to loopback"):
        PolicyServer(endpoint, tmp_path)
