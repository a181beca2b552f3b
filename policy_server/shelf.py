"""The checkpoints that a server has loaded, and its answers from them."""

import time
from typing import NamedTuple

import numpy as np

from evorl.policy.inference import Policy, Query
from evorl.policy_server.protocol import Actions, Description, Infer
from evorl.spec.errors import PolicyError
from evorl.spec.interface import Interface
from evorl.spec.source import CheckpointSource

KEEP_UNUSED_S = 60.0


class Served(NamedTuple):
    id: str
    source: CheckpointSource


class Shelf:
    """A swapped-out checkpoint stays for as long as a robot's open episode asks for it."""

    def __init__(self, policy: Policy, source: CheckpointSource) -> None:
        self._policies: dict[str, Policy] = {}
        self._used_s: dict[str, float] = {}
        self._history: list[Served] = []
        self.make_current(policy, source)

    @property
    def previous(self) -> Served:
        if len(self._history) < 2:
            raise PolicyError("there has been no swap to roll back")
        return self._history[-2]

    def loaded(self, checkpoint: str) -> Policy | None:
        return self._policies.get(checkpoint)

    def make_current(self, policy: Policy, source: CheckpointSource) -> None:
        if not self._history or self._history[-1].id != policy.id:
            self._history.append(Served(policy.id, source))
        self.keep(policy)

    def roll_back(self, policy: Policy) -> None:
        """To the previous checkpoint, which may have been loaded again."""
        if policy.id != self.previous.id:
            raise PolicyError(f"{self.previous.source.location} has changed since it was served")
        self._history.pop()
        self.keep(policy)

    def drop_unused(self, now_s: float) -> None:
        for name, used_s in list(self._used_s.items()):
            if name != self._history[-1].id and now_s - used_s > KEEP_UNUSED_S:
                del self._policies[name], self._used_s[name]

    def describe(self, checkpoint: str | None = None, rig: Interface | None = None) -> Description:
        """Refuses a rig that does not fit."""
        policy = self._use(checkpoint or self._history[-1].id)
        if rig and (problems := policy.interface.unmet_by(rig, "the rig")):
            raise PolicyError(f"checkpoint {policy.id} does not fit: {'; '.join(problems)}")
        return Description(
            checkpoint=policy.id,
            interface=policy.interface,
            views=policy.views,
            moments=policy.moments,
        )

    def infer(self, request: Infer, arrived_s: float) -> Actions:
        started_s = time.monotonic()
        policy = self._use(request.checkpoint)
        query = _query(request, policy)
        unpacked_s = time.monotonic()
        actions, joining = policy.infer(query)
        if not np.isfinite(actions).all():
            raise PolicyError("the policy gave actions that are not numbers")
        return Actions(
            actions=actions.tolist(),
            joining=joining,
            waiting_ms=(started_s - arrived_s) * 1000,
            unpacking_ms=(unpacked_s - started_s) * 1000,
            inference_ms=(time.monotonic() - unpacked_s) * 1000,
        )

    def keep(self, policy: Policy) -> None:
        """The time that it took to load does not count against the others."""
        self._policies[policy.id] = policy
        self._used_s = dict.fromkeys(self._policies, time.monotonic())

    def _use(self, checkpoint: str) -> Policy:
        if checkpoint not in self._policies:
            raise PolicyError(f"the server does not have checkpoint {checkpoint}")
        self._used_s[checkpoint] = time.monotonic()
        return self._policies[checkpoint]


def _query(request: Infer, policy: Policy) -> Query:
    joints, states = len(policy.interface.joint_units), [it.state for it in request.moments]
    if len(states) != policy.moments:
        raise PolicyError(f"the policy looks at {policy.moments} moments, not {len(states)}")
    if any(len(vector) != joints for vector in (*states, *request.prefix)):
        raise PolicyError(f"the state and each prefix step need {joints} joints")
    if len(request.prefix) > policy.chunk_steps:
        raise PolicyError(f"the prefix is longer than a chunk of {policy.chunk_steps} steps")
    if absent := [it for moment in request.moments for it in policy.views.keys() - moment.images]:
        raise PolicyError(f"the request has no image from {min(absent)}")
    images = [
        [view.unpack(moment.images[camera]) for camera, view in policy.views.items()]
        for moment in request.moments
    ]
    prefix = np.array(request.prefix).reshape(-1, joints)
    return Query(images, np.array(states), request.task, prefix, request.delay_steps, request.seed)
