"""Asking the arbiter for the operator's events, without waiting for its answers."""

from collections.abc import Callable
from typing import Any

from std_srvs.srv import Trigger

from evorl.robot_runtime.nodes.base import RigNode
from evorl.spec.control import Event


class Buttons:
    def __init__(self, node: RigNode, on_refusal: Callable[[str], None]) -> None:
        self._clients = {event: node.create_client(Trigger, event.value) for event in Event}
        self._on_refusal = on_refusal

    @property
    def are_connected(self) -> bool:
        return all(client.service_is_ready() for client in self._clients.values())

    def press(self, event: Event) -> None:
        def answered(future: Any) -> None:
            if not future.result().success:
                self._on_refusal(f"Refused ({event}): {future.result().message}.")

        if self._clients[event].service_is_ready():
            self._clients[event].call_async(Trigger.Request()).add_done_callback(answered)
        else:
            self._on_refusal(f"Refused ({event}): the arbiter is not running.")
