"""What a robot sends."""

import numpy as np

from evorl.spec.images import encode_jpeg
from evorl.spec.source import CheckpointSource
from evorl.spec.tick import ChunkRequest
from tests.rigs import sim_rig
from tests.robot_runtime.bench import HOME

RIG = sim_rig().interface
_JPEGS = {
    name: encode_jpeg(np.full((240, 320, 3), 80 * i, np.uint8))
    for i, name in enumerate(RIG.cameras)
}
PATIENT_S = 60


def jpeg_at(camera, _stamp_ns):
    return _JPEGS[camera]


def source(folder):
    return CheckpointSource(location=str(folder))


def request(checkpoint=None, state=HOME):
    state = state.tolist()
    return ChunkRequest(
        number=1,
        epoch=1,
        checkpoint=checkpoint,
        state=state,
        image_stamps_ns=dict.fromkeys(RIG.cameras, 0),
        prefix=[state] * 5,
        delay_steps=2,
    )


def spy_on(link):
    sent, call = [], link.call
    link.call = lambda message, *rest: sent.append(message) or call(message, *rest)
    return sent
