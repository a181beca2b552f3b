"""Bad messages of every kind get an error, and the server stays up."""

import pickle
import random
import struct
import zlib
from contextlib import suppress

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evorl.policy_server import protocol
from evorl.policy_server.client import PolicyClient
from evorl.policy_server.protocol import Actions, Infer, Refusal
from evorl.spec.errors import PolicyError
from evorl.spec.views import View
from tests.policy_server.robots import PATIENT_S, RIG, jpeg_at, request, spy_on
from tests.rigs import TASK


@pytest.fixture
def good(link):
    sent = spy_on(link)
    PolicyClient(link, RIG, TASK, PATIENT_S)(request(), jpeg_at)
    return sent[-1].model_dump()


def test_each_bad_request_is_refused_with_its_cause(link, good):
    def changed(**changes):
        return msgpack.packb(good | changes)

    def seen(**changes):
        return changed(moments=[good["moments"][0] | changes])

    image = good["moments"][0]["images"]["camera_top"]
    huge = zlib.compress(bytes(10**7))
    for message, cause in [
        (seen(state=[0.0]), "need 14 joints"),
        (seen(state=[float("nan")] * 14), "malformed message: infer.moments.0.state.0"),
        (seen(images={}), "no image from camera_top"),
        (seen(images=dict.fromkeys(RIG.cameras, huge)), "damaged, or not 64×64"),
        (seen(images=dict.fromkeys(RIG.cameras, image[:40])), "damaged, or not 64×64"),
        (changed(moments=[]), "looks at 1 moments, not 0"),
        (changed(prefix=[[0.0] * 14] * 51), "longer than a chunk"),
        (changed(prefix=[[[]] * 1000] * 1000), "over 20,000 items"),
        (changed(task="a " * 300), "shorten the task"),
        (changed(checkpoint="other"), "does not have checkpoint other"),
        (bytes(protocol.MAX_MESSAGE_BYTES + 1), "oversized message"),
        (b"\x91" * 5000, "malformed message"),
        (pickle.dumps(good), "malformed message"),
        (protocol.encode(Refusal(cause="no")), "refusal is not a request"),
        (
            msgpack.packb({"kind": "swap", "source": {"location": "/no/where"}}),
            "no checkpoint folder",
        ),
    ]:
        link._socket.send(message)
        assert cause in protocol.decode(link._socket.recv_multipart()[-1]).cause
    assert len(link.call(Infer(**good), Actions, PATIENT_S).actions) == 50


def mutations(data, count, within):
    dice = random.Random(0)
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(dice.randint(1, 4)):
            at = dice.randrange(min(within, len(changed)))
            changed[at : at + dice.randint(0, 2)] = dice.randbytes(dice.randint(0, 2))
        yield bytes(changed[: dice.choice([None, dice.randrange(len(changed))])])


def test_a_mutated_message_is_read_or_refused(good):
    good["moments"][0]["images"] = {"camera_top": b"jpeg"}
    messages = [good, {"kind": "swap", "source": {"location": "a", "rig": RIG.model_dump()}}]
    outcomes = []
    for data in map(msgpack.packb, messages):
        for mutated in mutations(data, 10_000, len(data)):
            try:
                outcomes.append(protocol.decode(mutated).kind)
            except PolicyError as error:
                outcomes.append(protocol.decode(protocol.encode(Refusal.of(str(error)))).kind)
    assert set(outcomes) == {"infer", "swap", "refusal"}


@pytest.mark.parametrize("side_px", [64, 224])
def test_a_mutated_image_has_the_models_size_or_is_refused(side_px):
    view, shapes = View.square(side_px), set()
    for data in mutations(view.pack(np.full((48, 64, 3), 99, np.uint8)), 1500, 700):
        with suppress(PolicyError):
            shapes.add(view.unpack(data).shape)
    assert shapes == {(side_px, side_px, 3)}


VALUES = st.recursive(st.none() | st.floats() | st.text() | st.binary(), st.lists, max_leaves=5)
FIELDS = st.dictionaries(st.sampled_from(list(Infer.model_fields)), VALUES)


@given(st.binary() | FIELDS.map(lambda fields: msgpack.packb({"kind": "infer"} | fields)))
def test_nonsense_is_a_clear_error(data):
    with pytest.raises(PolicyError, match="malformed message"):
        protocol.decode(data)


def test_a_jpeg_that_claims_to_be_huge_is_never_decoded(monkeypatch):
    view = View.square(224)
    data = view.pack(np.zeros((224, 224, 3), np.uint8))
    monkeypatch.delattr("cv2.imdecode")
    with pytest.raises(PolicyError, match="not 224×224"):
        view.unpack(data.replace(struct.pack(">HH", 224, 224), struct.pack(">HH", 30_000, 30_000)))
