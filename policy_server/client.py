"""The robot's side of the link. Every call has a deadline, and a late reply answers nothing."""

import time
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
import zmq

from evorl.policy_server import protocol
from evorl.policy_server.keys import Key
from evorl.policy_server.protocol import (
    Actions,
    Describe,
    Description,
    Infer,
    Message,
    Refusal,
    RollBack,
    Seen,
    Swap,
)
from evorl.spec.endpoints import DEFAULT_ENDPOINT, full_endpoint
from evorl.spec.errors import PolicyError
from evorl.spec.images import decode_jpeg
from evorl.spec.interface import Interface
from evorl.spec.source import CheckpointSource
from evorl.spec.tick import Chunk, ChunkRequest, Moment
from evorl.spec.views import View

Reply = TypeVar("Reply", Description, Actions)

POLL_MS = 50
REMIND_S = 5.0
SWAP_TIMEOUT_S = 3600.0  # it may have to be downloaded


class NoAnswerError(PolicyError):
    """The server is not there, or took too long."""


class Link:
    def __init__(self, endpoint: str, key: Path | None = None) -> None:
        secret = Key.read(key, "robot") if key else None
        self._doubt = f"with the key {key}" if key else "without a key"
        self._endpoint = full_endpoint(endpoint)
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        self._socket.setsockopt(zmq.LINGER, 0)
        self._socket.setsockopt(zmq.IMMEDIATE, 1)  # never queue for a server that is not there
        self._socket.setsockopt(zmq.MAXMSGSIZE, protocol.MAX_MESSAGE_BYTES)
        self._calls = 0
        try:
            if secret:
                secret.secure(self._socket)
            self._socket.connect(self._endpoint)
        except zmq.ZMQError as error:
            self.close()
            raise PolicyError(
                f"{endpoint!r} is not an endpoint such as {DEFAULT_ENDPOINT}."
            ) from error

    def describe(
        self, checkpoint: str | None, timeout_s: float, rig: Interface | None = None
    ) -> Description:
        return self.call(Describe(checkpoint=checkpoint, rig=rig), Description, timeout_s)

    def swap(self, source: CheckpointSource, timeout_s: float) -> Description:
        return self.call(Swap(source=source), Description, timeout_s)

    def load(self, source: CheckpointSource, timeout_s: float) -> Description:
        return self.call(Swap(source=source, only_load=True), Description, timeout_s)

    def roll_back(self, timeout_s: float) -> Description:
        return self.call(RollBack(), Description, timeout_s)

    def call(self, request: Message, expected: type[Reply], timeout_s: float) -> Reply:
        deadline_s = time.monotonic() + timeout_s
        self._calls += 1
        tag = str(self._calls).encode()
        try:
            self._socket.setsockopt(zmq.SNDTIMEO, round(timeout_s * 1000))
            self._socket.send_multipart([tag, protocol.encode(request)])
        except zmq.Again:
            raise NoAnswerError(
                f"no policy server answers at {self._endpoint} {self._doubt}"
            ) from None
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

    def __init__(
        self, link: Link, rig: Interface, task: str, timeout_s: float, rivals: Sequence[str] = ()
    ) -> None:
        self._link, self._rig, self._task, self._timeout_s = link, rig, task, timeout_s
        self._rivals, self._reminded_s = rivals, -REMIND_S
        self._bound: Description | None = None
        self._packers = ThreadPoolExecutor(len(rig.cameras))
        self.figures: dict[str, object] = {}  # of the last chunk

    def bind(self, checkpoint: str | None) -> Description:
        """Refuses a checkpoint that does not fit the rig."""
        self._bound = self._link.describe(checkpoint, self._timeout_s, self._rig)
        return self._bound

    def keep_rivals_loaded(self) -> None:
        """The server would drop a checkpoint that waits long for its next trial."""
        if time.monotonic() > self._reminded_s + REMIND_S:
            for checkpoint in self._rivals:
                self._link.describe(checkpoint, self._timeout_s)
            self._reminded_s = time.monotonic()

    def __call__(self, request: ChunkRequest, jpeg_at: Callable[[str, int], bytes]) -> Chunk:
        """`jpeg_at` gives a camera's image by its stamp."""
        bound = self._bound
        if bound is None or bound.checkpoint != request.checkpoint:
            bound = self.bind(request.checkpoint)
        theirs = bound.interface.columns_in(self._rig)
        known: list[Moment | ChunkRequest] = [*request.earlier, request]
        # At a start, the first moment stands for those before it, as it did in training.
        moments = (known[:1] * bound.moments + known)[-bound.moments :]
        infer = Infer(
            checkpoint=bound.checkpoint,
            task=self._task,
            moments=[
                Seen(
                    state=[moment.state[i] for i in theirs],
                    images=self._packed(bound.views, moment.image_stamps_ns, jpeg_at),
                )
                for moment in moments
            ],
            prefix=[[step[i] for i in theirs] for step in request.prefix],
            delay_steps=request.delay_steps,
            # Fresh noise for each chunk, and the same again when a simulated run is repeated.
            seed=zlib.crc32(np.array([request.number, *request.state]).tobytes()),
        )
        reply = self._link.call(infer, Actions, self._timeout_s)
        actions, self.figures = reply.actions, reply.model_dump(exclude={"kind", "actions"})
        if any(len(step) != len(theirs) for step in actions):
            raise PolicyError("the policy sent a chunk of the wrong shape")
        ours = self._rig.columns_in(bound.interface)
        return Chunk(
            number=request.number,
            epoch=request.epoch,
            checkpoint=bound.checkpoint,
            actions=[[step[i] for i in ours] for step in actions],
        )

    def _packed(
        self,
        views: dict[str, View],
        stamps_ns: dict[str, int],
        jpeg_at: Callable[[str, int], bytes],
    ) -> dict[str, bytes]:
        jpegs = [jpeg_at(camera, stamps_ns[camera]) for camera in views]
        packed = self._packers.map(
            lambda it, jpeg: it.pack(decode_jpeg(jpeg)), views.values(), jpegs
        )
        return dict(zip(views, packed, strict=True))
