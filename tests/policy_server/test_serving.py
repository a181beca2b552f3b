import gc
import shutil
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import numpy as np
import pytest
import torch
import zmq

from evorl.episodes.reader import FrameReader
from evorl.policy.checkpoint import checkpoint_id, load_checkpoint
from evorl.policy.flow import sample
from evorl.policy.loading import load_policy
from evorl.policy_server import protocol
from evorl.policy_server.client import Link, NoAnswerError, PolicyClient
from evorl.policy_server.keys import Key, make_keys
from evorl.policy_server.protocol import Description
from evorl.policy_server.server import PolicyServer
from evorl.policy_server.shelf import Shelf
from evorl.policy_server.turns import Turns
from evorl.spec.errors import PolicyError
from tests.policy_server.robots import PATIENT_S, RIG, jpeg_at, request, source, spy_on
from tests.rigs import TASK
from tests.robot_runtime.bench import HOME


def test_a_frame_gives_the_same_actions_in_training_code_and_through_the_server(
    link, shipped, demonstrations, tmp_path, monkeypatch
):
    checkpoint = load_checkpoint(shipped)
    reader = FrameReader([demonstrations], RIG, view=checkpoint.card.view)
    list(reader.cache_images(tmp_path, reader.select()))
    images, states = reader.images(np.array([20])), reader.states(np.array([20]))
    frames = {camera: list(demonstrations.images(0, camera))[20] for camera in RIG.cameras}
    monkeypatch.setattr("evorl.policy_server.client.decode_jpeg", lambda frame: frame)
    sent, first = spy_on(link), request(state=states[0]).model_copy(update={"prefix": []})
    served = PolicyClient(link, RIG, TASK, PATIENT_S)(
        first, lambda camera, _: frames[camera]
    ).actions

    states, transforms = states.astype(float), checkpoint.transforms
    noise = torch.randn(1, 50, 16, generator=torch.Generator().manual_seed(sent[-1].seed))
    chunk = sample(checkpoint.model, transforms.observation(images, [TASK], states), noise)
    assert np.abs(transforms.decode_actions(chunk, states)[0] - served).max() < 1e-3


def test_no_clock_crosses_the_wire(link):
    sent, client = spy_on(link), PolicyClient(link, RIG, TASK, PATIENT_S)
    for stamp_ns in (0, 10**18):
        client(
            request().model_copy(update={"image_stamps_ns": dict.fromkeys(RIG.cameras, stamp_ns)}),
            jpeg_at,
        )
    assert sent[:2] == sent[2:]


def test_joints_and_cameras_bind_by_name(link, monkeypatch):
    monkeypatch.setattr("evorl.policy_server.client.zlib.crc32", lambda _: 0)
    order = np.roll(np.arange(14), 3)
    units = dict(list(RIG.joint_units.items())[i] for i in order)
    shuffled = RIG.model_copy(
        update={"joint_units": units, "cameras": ["spare", *RIG.cameras[::-1]]}
    )
    straight = PolicyClient(link, RIG, TASK, PATIENT_S)(request(), jpeg_at)
    turned = PolicyClient(link, shuffled, TASK, PATIENT_S)(request(state=HOME[order]), jpeg_at)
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
    old = client(request(), jpeg_at).checkpoint
    new = link.swap(source(shutil.copytree(shipped, tmp_path / "new")), PATIENT_S).checkpoint
    assert (old, new) == (checkpoint_id(shipped), checkpoint_id(tmp_path / "new"))
    assert client(request(old), jpeg_at).checkpoint == old
    assert client(request(), jpeg_at).checkpoint == new


def test_the_old_checkpoint_serves_during_a_swap_and_after_a_failed_one(serve, shipped, tmp_path):
    loading, may_finish = threading.Event(), threading.Event()

    def load(it):
        if it != source(shipped):
            loading.set()
            may_finish.wait(PATIENT_S)
        return load_policy(it)

    endpoint = serve(shipped, load)
    with (
        closing(Link(endpoint)) as link,
        closing(Link(endpoint)) as other,
        ThreadPoolExecutor() as pool,
    ):
        swap = pool.submit(other.swap, source(tmp_path), PATIENT_S)
        assert loading.wait(PATIENT_S)
        client = PolicyClient(link, RIG, TASK, PATIENT_S)
        before = client(request(), jpeg_at)
        may_finish.set()
        assert "not a whole checkpoint" in str(swap.exception())
        assert client(request(), jpeg_at) == before


def test_a_swapped_out_checkpoint_is_dropped_once_unused(shipped, tmp_path):
    sources = source(shipped), source(shutil.copytree(shipped, tmp_path / "new"))
    old, new = map(load_policy, sources)
    shelf = Shelf(old, sources[0])
    shelf.make_current(new, sources[1])
    shelf.drop_unused(time.monotonic() + 3600)
    assert shelf.describe(None).checkpoint == new.id
    with pytest.raises(PolicyError, match="does not have checkpoint"):
        shelf.describe(old.id)


def test_a_late_reply_answers_nothing_and_the_link_comes_back(tmp_path):
    endpoint, context = f"ipc://{tmp_path}/s", zmq.Context.instance()

    def answer(server, *names):
        addresses = [server.recv_multipart()[:-1] for _ in names]
        for address, name in zip(addresses, names, strict=True):
            reply = Description(checkpoint=name, interface=RIG, views={}, moments=1)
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


def test_a_rollback_undoes_each_swap_in_turn_even_after_its_checkpoint_was_dropped(
    link, shipped, tmp_path, monkeypatch
):
    monkeypatch.setattr("evorl.policy_server.shelf.KEEP_UNUSED_S", -1)
    folders = [shipped, *(shutil.copytree(shipped, tmp_path / name) for name in "ab")]
    ids = list(map(checkpoint_id, folders))
    for folder in folders[1:]:
        link.swap(source(folder), PATIENT_S)
    with suppress(PolicyError):  # until it has been dropped
        while link.describe(ids[1], PATIENT_S):
            time.sleep(0.06)
    card = folders[1] / "checkpoint.json"
    card.write_text(f"{card.read_text()} ")
    with pytest.raises(PolicyError, match="a has changed since it was served"):
        link.roll_back(PATIENT_S)
    assert link.describe(None, PATIENT_S).checkpoint == ids[2]
    card.write_text(card.read_text()[:-1])
    assert [link.roll_back(PATIENT_S).checkpoint for _ in range(2)] == ids[1::-1]
    with pytest.raises(PolicyError, match="no swap to roll back"):
        link.roll_back(PATIENT_S)


def test_a_robot_that_floods_gets_one_turn_like_any_other():
    turns, served = Turns(), []
    for robot in (b"b", b"c"):
        turns.add(robot, robot)
    for _ in range(3):
        for number in range(100):
            turns.add(b"flood", number)
        served.append(turns.take())
        turns.add(b"d", b"d")
    assert [*served, turns.take(), len(turns)] == [b"b", b"c", 99, b"d", 0]
    for robot in range(64):
        turns.add(robot, robot)
    with pytest.raises(PolicyError, match="64 robots are waiting"):
        turns.add(b"late", 0)


def test_a_robot_that_reads_nothing_and_one_that_dies_hold_nobody_up(link):
    sent, client = spy_on(link), PolicyClient(link, RIG, TASK, PATIENT_S)
    before = client(request(), jpeg_at)
    describe, infer = map(protocol.encode, sent)
    with zmq.Context.instance().socket(zmq.DEALER) as deaf, closing(Link(link._endpoint)) as dead:
        deaf.rcvhwm, deaf.rcvbuf, deaf.linger = 1, 1024, 0
        deaf.connect(link._endpoint)
        for _ in range(10_000):  # more replies than every buffer on their way can hold
            deaf.send(describe)
        dead._socket.send(infer)
        dead.close()
        assert client(request(), jpeg_at) == before


def test_replies_say_where_the_time_went(link):
    client, started_s = PolicyClient(link, RIG, TASK, PATIENT_S), time.monotonic()
    client(request(), jpeg_at)
    times_ms = [client.figures[f"{it}_ms"] for it in ("waiting", "unpacking", "inference")]
    assert 0 < min(times_ms) < sum(times_ms) < (time.monotonic() - started_s) * 1000
    assert client.figures["joining"] == "identity"


def test_with_keys_only_the_robots_own_key_gets_an_answer(serve, shipped, tmp_path):
    ours, others = make_keys(tmp_path / "ours"), make_keys(tmp_path / "others")
    assert {path.stat().st_mode & 0o777 for path in ours.values()} == {0o600}
    with pytest.raises(PolicyError, match="already exists"):
        make_keys(tmp_path / "ours")
    endpoint = serve(shipped, key=Key.read(ours["server"], "server"))
    with pytest.raises(PolicyError, match=r"the server's key\. This needs robot\.key"):
        Link(endpoint, ours["server"])
    # One who knows the server's public key, which is no secret, and has a key of their own.
    public = Key.read(ours["robot"], "robot").peer
    stranger = Key.read(others["robot"], "robot").model_copy(update={"peer": public})
    (tmp_path / "stranger.key").write_text(stranger.model_dump_json())
    for key in (None, others["robot"], tmp_path / "stranger.key"):
        with closing(Link(endpoint, key)) as link, pytest.raises(NoAnswerError):
            link.describe(None, 0.4)
    with closing(Link(endpoint, ours["robot"])) as link:
        assert len(PolicyClient(link, RIG, TASK, PATIENT_S)(request(), jpeg_at).actions) == 50


@pytest.mark.parametrize("endpoint", ["tcp://*:5757", "0.0.0.0:5757", "tcp://127.0.0.1.example:1"])
def test_the_server_binds_only_to_loopback_without_a_key(endpoint, tmp_path):
    with pytest.raises(PolicyError, match="only to loopback"):
        PolicyServer(endpoint, source(tmp_path))


def test_a_failed_swap_frees_its_model_at_once(serve, shipped):
    made = []

    def load(it):
        made.append(weakref.ref(policy := load_policy(source(shipped))))
        if it != source(shipped):
            raise PolicyError("it failed its probe")
        return policy

    with closing(Link(serve(shipped, load))) as link:
        gc.disable()
        try:
            with pytest.raises(PolicyError, match="failed its probe"):
                link.swap(source("other"), PATIENT_S)
            assert [it() is None for it in made] == [False, True]
        finally:
            gc.enable()


def test_a_loader_that_changes_torchs_default_type_changes_no_action(link):
    client = PolicyClient(link, RIG, TASK, PATIENT_S)
    before = client(request(), jpeg_at)
    torch.set_default_dtype(torch.bfloat16)
    try:
        assert client(request(), jpeg_at) == before
    finally:
        torch.set_default_dtype(torch.float32)
