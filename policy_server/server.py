"""The ZMQ loop. Robots take turns, and a swap loads while the old checkpoint goes on serving."""

import logging
import re
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from threading import Thread
from typing import NamedTuple, TypeVar

import zmq
from zmq.auth.thread import ThreadAuthenticator

from evorl.policy.inference import Policy
from evorl.policy.loading import load_policy
from evorl.policy_server import protocol
from evorl.policy_server.keys import Key
from evorl.policy_server.protocol import Describe, Infer, Message, Refusal, RollBack, Swap
from evorl.policy_server.shelf import Shelf
from evorl.policy_server.turns import Turns
from evorl.spec.endpoints import full_endpoint
from evorl.spec.errors import EvorlError, PolicyError
from evorl.spec.source import CheckpointSource

POLL_MS = 50
READS_PER_TURN = 64  # so that a flood of messages cannot keep the robots from their turns
# Up to this size an oversized message is answered. Past it, ZMQ drops the connection unread.
MAX_READ_BYTES = 4 * protocol.MAX_MESSAGE_BYTES
HEARTBEAT_MS = 10_000
_LOOPBACK = re.compile(r"ipc://.+|tcp://127\.\d+\.\d+\.\d+:(\d+|\*)")

log = logging.getLogger(__name__)
Result = TypeVar("Result")
Address = tuple[bytes, bytes]  # the connection, and the request's tag


class _Turn(NamedTuple):
    address: Address
    request: Infer
    arrived_s: float


class _Change(Thread):
    """Loads a checkpoint. It is a daemon, so that a long download never keeps the server alive."""

    def __init__(
        self, address: Address, load: Callable[[], Policy], finish: Callable[[Policy], None]
    ) -> None:
        super().__init__(daemon=True)
        self.address, self._load, self.finish = address, load, finish
        self.outcome: Policy | Refusal = Refusal(cause="the swap was cut short")
        self.start()

    def run(self) -> None:
        # Only an error's words are kept, since its frames hold the whole model.
        self.outcome = _or_refusal(self._load)


def _or_refusal(work: Callable[[], Result]) -> Result | Refusal:
    try:
        return work()
    except EvorlError as error:
        return Refusal.of(str(error))
    except Exception as error:  # one robot's request must not take the server from the others
        log.exception("A request failed.")
        return Refusal.of(f"the policy server failed: {error!r}")


class PolicyServer:
    def __init__(
        self,
        endpoint: str,
        source: CheckpointSource,
        load: Callable[[CheckpointSource], Policy] = load_policy,
        key: Key | None = None,
    ) -> None:
        endpoint = full_endpoint(endpoint).replace("//localhost:", "//127.0.0.1:")
        if not (key or _LOOPBACK.fullmatch(endpoint)):
            raise PolicyError(
                f"Cannot serve on {endpoint}: without a key, the server binds only to loopback. "
                "Make keys with `evorl keys`, and add --key."
            )
        self._load, self._turns = load, Turns[_Turn]()
        self._change: _Change | None = None
        with ExitStack() as stack:
            self._socket = _bound_socket(endpoint, key, stack)
            self.endpoint: str = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)
            self.shelf = Shelf(load(source), source)
            self._resources = stack.pop_all()

    def serve(self, should_stop: Callable[[], bool]) -> None:
        with self._resources:
            while not should_stop():
                self._read_requests()
                if self._turns:
                    address, request, arrived_s = self._turns.take()
                    self._reply(address, partial(self.shelf.infer, request, arrived_s))
                if not self._change:  # freeing a GPU's graphs could upset one that is being made
                    self.shelf.drop_unused(time.monotonic())
                elif not self._change.is_alive():
                    self._reply(self._change.address, self._finish_change)

    def _read_requests(self) -> None:
        self._socket.poll(0 if self._turns else POLL_MS)
        for _ in range(READS_PER_TURN):
            if not self._socket.poll(0):
                return
            robot, *parts = self._socket.recv_multipart()
            address = robot, parts[0][: protocol.MAX_TAG_BYTES] if len(parts) > 1 else b""
            self._reply(address, partial(self._answer, address, parts[-1]))

    def _answer(self, address: Address, data: bytes) -> Message | None:
        """None if the answer comes later."""
        request = protocol.decode(data)
        if isinstance(request, Describe):
            return self.shelf.describe(request.checkpoint, request.rig)
        if isinstance(request, Infer):
            self._turns.add(address[0], _Turn(address, request, time.monotonic()))
        elif isinstance(request, Swap | RollBack):
            self._change = self._begin_change(address, request)
        else:
            raise PolicyError(f"{request.kind} is not a request")
        return None

    def _begin_change(self, address: Address, request: Swap | RollBack) -> _Change:
        if self._change:
            raise PolicyError("another swap is still loading")
        if isinstance(request, Swap):
            finish = partial(self.shelf.make_current, source=request.source)
            load = partial(self._load, request.source)
            return _Change(address, load, self.shelf.keep if request.only_load else finish)
        previous = self.shelf.previous
        kept = self.shelf.loaded(previous.id)
        return _Change(address, lambda: kept or self._load(previous.source), self.shelf.roll_back)

    def _finish_change(self) -> Message:
        assert self._change is not None
        change, self._change = self._change, None
        if isinstance(policy := change.outcome, Refusal):
            return policy
        change.finish(policy)
        if self.shelf.describe().checkpoint == policy.id:
            log.info("Serving %s to each robot from its next episode.", policy.id)
        return self.shelf.describe(policy.id)

    def _reply(self, address: Address, work: Callable[[], Message | None]) -> None:
        # A router never waits: what a robot does not collect is dropped.
        if reply := _or_refusal(work):
            self._socket.send_multipart([*address, protocol.encode(reply)])


def _bound_socket(endpoint: str, key: Key | None, stack: ExitStack) -> "zmq.Socket[bytes]":
    context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()  # its own, as an authenticator needs
    stack.callback(context.term)
    if key:
        authenticator = ThreadAuthenticator(context, log=logging.getLogger("zmq.auth"))
        authenticator.start()
        stack.callback(authenticator.stop)
        authenticator.configure_curve_callback("*", key)
    socket = stack.enter_context(context.socket(zmq.ROUTER))
    socket.linger, socket.maxmsgsize, socket.rcvhwm, socket.sndhwm = 0, MAX_READ_BYTES, 4, 16
    socket.heartbeat_ivl, socket.heartbeat_timeout = HEARTBEAT_MS, 3 * HEARTBEAT_MS
    try:
        if key:
            key.secure(socket)
        socket.bind(endpoint)
    except zmq.ZMQError as error:
        raise PolicyError(
            f"Cannot serve on {endpoint}: {zmq.strerror(error.errno or 0)}."
        ) from None
    return socket
