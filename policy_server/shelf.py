"""The checkpoints that a server has loaded, and its answers from them."""

import time

import numpy as np

from evorl.policy.inference import Policy
from evorl.policy_server.protocol import Actions, Description, Infer
from evorl.spec.errors import PolicyError

KEEP_UNUSED_S = 60.0


class Shelf:
    """A swapped-out checkpoint stays for as long as a robot's open episode asks for it."""

    def __init__(self, policy: Policy) -> None:
        self._policies: dict[str, Policy] = {}
        self._used_s: dict[str, float] = {}
        self.make_current(policy)

    def make_current(self, policy: Policy) -> None:
        self._current = policy.id
        self._policies[policy.id], self._used_s[policy.id] = policy, time.monotonic()

    def drop_unused(self, now_s: float) -> None:
        for name, used_s in list(self._used_s.items()):
            if name != self._current and now_s - used_s > KEEP_UNUSED_S:
                del self._policies[name], self._used_s[name]

    def describe(self, checkpoint: str | None) -> Description:
        policy = self._use(checkpoint or self._current)
        card = policy.card
        return Description(
            checkpoint=policy.id, interface=card.interface, image_px=card.model.vision.image_px
        )

    def infer(self, request: Infer) -> Actions:
        started_s = time.monotonic()
        policy = self._use(request.checkpoint)
        interface, config = policy.card.interface, policy.card.model
        joints, size_px = len(interface.joint_units), config.vision.image_px
        if any(len(vector) != joints for vector in (request.state, *request.prefix)):
            raise PolicyError(f"the state and each prefix step need {joints} joints")
        if len(request.prefix) > config.chunk_steps:
            raise PolicyError(f"the prefix is longer than a chunk of {config.chunk_steps} steps")
        for camera in interface.cameras:
            if len(request.images.get(camera, b"")) != size_px * size_px * 3:
                raise PolicyError(f"{camera} needs a raw RGB image of {size_px}×{size_px}")
        images = np.stack(
            [np.frombuffer(request.images[name], np.uint8) for name in interface.cameras]
        )
        actions = policy.infer(
            images.reshape(-1, size_px, size_px, 3),
            request.task,
            np.array(request.state),
            np.array(request.prefix),
            request.delay_steps,
            request.seed,
        )
        return Actions(actions=actions.tolist(), inference_ms=(time.monotonic() - started_s) * 1000)

    def _use(self, checkpoint: str) -> Policy:
        if checkpoint not in self._policies:
            raise PolicyError(f"the server does not have checkpoint {checkpoint}")
        self._used_s[checkpoint] = time.monotonic()
        return self._policies[checkpoint]
