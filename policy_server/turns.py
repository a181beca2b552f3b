"""Whose request is served next."""

from typing import Generic, TypeVar

from evorl.spec.errors import PolicyError

MAX_WAITING_ROBOTS = 64

Request = TypeVar("Request")


class Turns(Generic[Request]):
    """A robot has one place in the queue, which its newest request takes."""

    def __init__(self) -> None:
        self._waiting: dict[bytes, Request] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, robot: bytes, request: Request) -> None:
        if robot not in self._waiting and len(self) >= MAX_WAITING_ROBOTS:
            raise PolicyError(f"{MAX_WAITING_ROBOTS} robots are waiting already")
        self._waiting[robot] = request

    def take(self) -> Request:
        return self._waiting.pop(next(iter(self._waiting)))
