"""Carries the arbiter's requests to the policy server. Only this process ever waits for it."""

import time
from collections import deque
from contextlib import closing
from functools import partial

from evorl.policy_server.client import Link, PolicyClient
from evorl.robot_runtime.nodes.base import RigNode
from evorl.spec.errors import DeviceError, EvorlError
from evorl.spec.tick import MAX_MOMENTS, NS_PER_S, ChunkRequest, Shot

IMAGES_KEPT = 3 + MAX_MOMENTS
IMAGE_POLL_S = 0.001
CHECK_PERIOD_S = 0.2


class PolicyShell:
    def __init__(self, node: RigNode, link: Link) -> None:
        self._node, self._link, rig = node, link, node.rig
        self._client = PolicyClient(
            link, rig.interface, node.run.task, rig.control.policy_timeout_s, node.run.rivals
        )
        self._image_inboxes = {
            camera: node.inbox(node.topics.image(camera), IMAGES_KEPT, reliable=False)
            for camera in rig.cameras
        }
        self._shots: dict[str, deque[Shot]] = {
            name: deque(maxlen=IMAGES_KEPT) for name in rig.cameras
        }
        self._tick_inbox = node.inbox(node.topics.tick, 1)
        self._send_chunk = node.sender(node.topics.chunk)
        self._requests: list[ChunkRequest] = []
        node.listen(node.topics.request, self._requests.append, 1)
        self._pinned: str | None = None
        self._figures: dict[str, object] = {}

    def run(self) -> None:
        while not self._node.should_stop():
            if not self._requests:
                self._node.spin(CHECK_PERIOD_S)
            try:
                self._answer(self._requests.pop(0)) if self._requests else self._check_server()
                problem = ""
            except EvorlError as error:
                problem = str(error)
            self._node.report(problem, self._figures.copy)

    def _answer(self, request: ChunkRequest) -> None:
        self._link.require_connection()  # or the request would wait out its timeout for one
        started_s = time.monotonic()
        self._send_chunk(self._client(request, partial(self._image, request)))
        self._figures |= self._client.figures
        self._figures["round_trip_ms"] = round((time.monotonic() - started_s) * 1000, 1)
        self._client.keep_rivals_loaded()

    def _image(self, request: ChunkRequest, camera: str, stamp_ns: int) -> bytes:
        """The image that the request names, or the next. An over-age one is never used."""
        shots, max_age_ns = self._shots[camera], self._node.rig.control.image_age_s * NS_PER_S
        deadline_ns = time.monotonic_ns() + max_age_ns
        max_age_ns += request.image_stamps_ns[camera] - stamp_ns  # for an earlier moment's
        while (now_ns := time.monotonic_ns()) < deadline_ns:
            shots.extend(self._image_inboxes[camera]())
            for shot in shots:
                if shot.stamp_ns >= max(stamp_ns, now_ns - max_age_ns):
                    return shot.jpeg
            time.sleep(IMAGE_POLL_S)
        raise DeviceError(f"no fresh image from {camera}")

    def _check_server(self) -> None:
        """Asking after the open episode's checkpoint also keeps it loaded through a swap."""
        for tick in self._tick_inbox():
            self._pinned = tick.take.checkpoint if tick.take else None
        for camera, shots in self._shots.items():
            if not shots:
                shots.extend(self._image_inboxes[camera]())
            if not shots:
                raise DeviceError(f"no image from {camera} yet")
        self._link.require_connection()
        self._client.keep_rivals_loaded()
        self._figures["checkpoint"] = self._client.bind(self._pinned).checkpoint


def main(node: RigNode) -> None:
    assert node.run.policy is not None
    node.show_parameters({"endpoint": node.run.policy, "task": node.run.task})
    with closing(Link(node.run.policy, node.run.key)) as link:
        PolicyShell(node, link).run()
