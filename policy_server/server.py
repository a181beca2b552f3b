"""The ZMQ loop. A swap loads in the background while the old checkpoint goes on serving."""

import logging
import re
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import zmq

from evorl.policy.inference import Policy
from evorl.policy_server import protocol
from evorl.policy_server.protocol import Describe, Infer, Message, Refusal, Swap
from evorl.policy_server.shelf import Shelf
from evorl.spec.endpoints import DEFAULT_ENDPOINT, full_endpoint
from evorl.spec.errors import PolicyError

POLL_MS = 50
_LOOPBACK = re.compile(r"ipc://.+|tcp://127\.\d+\.\d+\.\d+:(\d+|\*)")

log = logging.getLogger(__name__)


class PolicyServer:
    def __init__(
        self, endpoint: str, folder: Path, load: Callable[[Path], Policy] = Policy
    ) -> None:
        endpoint = full_endpoint(endpoint).replace("//localhost:", "//127.0.0.1:")
        if not _LOOPBACK.fullmatch(endpoint):
            raise PolicyError(
                f"Cannot serve on {endpoint}: the link is not authenticated, so the server binds "
                f"only to loopback, as in {DEFAULT_ENDPOINT}. From another machine, "
                "reach it through an SSH tunnel."
            )
        self._load = load
        self.shelf = Shelf(load(folder))
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.ROUTER)
        self._socket.setsockopt(zmq.LINGER, 0)
        self._socket.setsockopt(zmq.MAXMSGSIZE, protocol.MAX_MESSAGE_BYTES)
        self._socket.setsockopt(zmq.RCVHWM, 8)
        try:
            self._socket.bind(endpoint)
        except zmq.ZMQError as error:
            self._socket.close()
            raise PolicyError(
                f"Cannot serve on {endpoint}: {zmq.strerror(error.errno or 0)}."
            ) from error
        self.endpoint: str = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)
        self._loader = ThreadPoolExecutor(1)
        self._swap: tuple[list[bytes], Future[Policy]] | None = None

    def serve(self, should_stop: Callable[[], bool]) -> None:
        with self._socket, self._loader:
            while not should_stop():
                if self._socket.poll(POLL_MS):
                    *address, data = self._socket.recv_multipart()
                    self._reply(address, partial(self._answer, address, data))
                if self._swap and self._swap[1].done():
                    (address, loading), self._swap = self._swap, None
                    self._reply(address, partial(self._finish_swap, loading))
                self.shelf.drop_unused(time.monotonic())

    def _answer(self, address: list[bytes], data: bytes) -> Message | None:
        request = protocol.decode(data)
        if isinstance(request, Infer):
            return self.shelf.infer(request)
        if isinstance(request, Describe):
            return self.shelf.describe(request.checkpoint)
        if not isinstance(request, Swap):
            raise PolicyError(f"{request.kind} is not a request")
        if self._swap:
            raise PolicyError("another swap is still loading")
        self._swap = address, self._loader.submit(self._load, Path(request.folder))
        return None

    def _finish_swap(self, loading: Future[Policy]) -> Message:
        policy = loading.result()
        self.shelf.make_current(policy)
        log.info("Serving %s to each robot from its next episode.", policy.id)
        return self.shelf.describe(None)

    def _reply(self, address: list[bytes], work: Callable[[], Message | None]) -> None:
        try:
            reply = work()
        except PolicyError as error:
            reply = Refusal(cause=str(error))
        except Exception as error:  # one robot's request must not take the server from the others
            log.exception("A request failed.")
            reply = Refusal(cause=f"the policy server failed: {error!r}")
        if reply:
            self._socket.send_multipart([*address, protocol.encode(reply)])
