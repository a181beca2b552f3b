"""The robot's side of the link. Every call has a deadline, and a late reply answers nothing."""

import time
import zlib
from typing import TypeVar

import numpy as np
import zmq

from evorl.policy_server import protocol
from evorl.policy_server.protocol import (
    Actions,
    Describe,
    Description,
    Infer,
    Message,
    Refusal,
    Swap,
)
from evorl.spec.endpoints import DEFAULT_ENDPOINT, full_endpoint
from evorl.spec.errors import PolicyError
from evorl.spec.images import decode_jpeg, fit_square
from evorl.spec.interface import Interface
from evorl.spec.tick import Chunk, ChunkRequest

Reply = TypeVar("Reply", Description, Actions)

POLL_MS = 50


class NoAnswerError(PolicyError):
    """The server is not there, or took too long."""


class Link:
    def __init__(self, endpoint: str) -> None:
        self._endpoint = full_endpoint(endpoint)
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        self._socket.setsockopt(zmq.LINGER, 0)
        self._socket.setsockopt(zmq.IMMEDIATE, 1)  # never queue for a server that is not there
        self._socket.setsockopt(zmq.MAXMSGSIZE, protocol.MAX_MESSAGE_BYTES)
        self._calls = 0
        try:
            self._socket.connect(self._endpoint)
        except zmq.ZMQError as error:
            self.close()
            raise PolicyError(
                f"{endpoint!r} is not an endpoint such as {DEFAULT_ENDPOINT}."
            ) from error

    def describe(self, checkpoint: str | None, timeout_s: float) -> Description:
        return self.call(Describe(checkpoint=checkpoint), Description, timeout_s)

    def swap(self, folder: str, timeout_s: float) -> Description:
        return self.call(Swap(folder=folder), Description, timeout_s)

    def call(self, request: Message, expected: type[Reply], timeout_s: float) -> Reply:
        deadline_s = time.monotonic() + timeout_s
        self._calls += 1
        tag = str(self._calls).encode()
        try:
            self._socket.setsockopt(zmq.SNDTIMEO, round(timeout_s * 1000))
            self._socket.send_multipart([tag, protocol.encode(request)])
        except zmq.Again:
            raise NoAnswerError(f"no policy server answers at {self._endpoint}") from None
        while time.monotonic() < deadline_s:
            if self._socket.poll(POLL_MS):
                parts = self._socket.recv_multipart()
                if parts[0] == tag:
                    return _expect(protocol.decode(parts[-1]), expected)
            else:
                self.require_connection()
        raise NoAnswerError(f"the policy server gave no answer in {timeout_s:g} s")

    def require_connection(self) -> None:
        if not self._socket.poll(0, zmq.POLLOUT):
            raise NoAnswerError(f"the policy server at {self._endpoint} has gone")

    def close(self) -> None:
        self._socket.close()


def _expect(reply: Message, expected: type[Reply]) -> Reply:
    if not isinstance(reply, expected):
        raise PolicyError(reply.cause if isinstance(reply, Refusal) else f"unexpected {reply.kind}")
    return reply


class PolicyClient:
    """Binds a rig to whichever checkpoint is asked for, by joint and camera name."""

    def __init__(self, link: Link, rig: Interface, task: str, timeout_s: float) -> None:
        self._link, self._rig, self._task, self._timeout_s = link, rig, task, timeout_s
        self._bound: Description | None = None

    def bind(self, checkpoint: str | None) -> Description:
        """Refuses a checkpoint that does not fit the rig."""
        description = self._link.describe(checkpoint, self._timeout_s)
        if problems := description.interface.unmet_by(self._rig, "the rig"):
            raise PolicyError(
                f"checkpoint {description.checkpoint} does not fit: {'; '.join(problems)}"
            )
        self._bound = description
        return description

    def __call__(self, request: ChunkRequest, jpegs: dict[str, bytes]) -> Chunk:
        bound = self._bound
        if bound is None or bound.checkpoint != request.checkpoint:
            bound = self.bind(request.checkpoint)
        theirs = bound.interface.columns_in(self._rig)
        infer = Infer(
            checkpoint=bound.checkpoint,
            task=self._task,
            state=[request.state[i] for i in theirs],
            images={
                camera: fit_square(decode_jpeg(jpegs[camera]), bound.image_px).tobytes()
                for camera in bound.interface.cameras
            },
            prefix=[[step[i] for i in theirs] for step in request.prefix],
            delay_steps=request.delay_steps,
            # Fresh noise for each chunk, and the same again when a simulated run is repeated.
            seed=zlib.crc32(np.array([request.number, *request.state]).tobytes()),
        )
        actions = self._link.call(infer, Actions, self._timeout_s).actions
        if any(len(step) != len(theirs) for step in actions):
            raise PolicyError("the policy sent a chunk of the wrong shape")
        ours = self._rig.columns_in(bound.interface)
        return Chunk(
            number=request.number,
            epoch=request.epoch,
            checkpoint=bound.checkpoint,
            actions=[[step[i] for i in ours] for step in actions],
        )
