"""Keeping two commands off one rig, and two rigs off one arm."""

import hashlib
import socket
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from evorl.drivers.devices import Devices
from evorl.spec.errors import DeviceError, RigError
from evorl.spec.rig import Rig


def claim_rig(rig: Rig) -> ExitStack:
    """The rig and its arms are ours until the result is closed."""
    ports = {}
    for arm in () if rig.is_simulated else rig.arm_ports:
        with suppress(DeviceError):  # the checks will say that it is missing
            ports[arm] = _true_name(Devices(rig).port(arm))
    for arm, port in ports.items():
        if (first := next(it for it in ports if ports[it] == port)) != arm:
            raise RigError(f"{first} and {arm} are one device, {port}, under two names.")
    with ExitStack() as stack:
        stack.enter_context(
            _lock(rig.namespace, f"Rig {rig.name} is already running on this machine.")
        )
        stack.enter_context(claim_ports(ports.values()))
        return stack.pop_all()


def claim_ports(ports: Iterable[str | Path]) -> ExitStack:
    with ExitStack() as stack:
        for port in map(_true_name, ports):
            stack.enter_context(_lock(f"port {port}", f"Another evorl command is using {port}."))
        return stack.pop_all()


def _true_name(port: str | Path) -> str | Path:
    return port.resolve() if isinstance(port, Path) else port


def _lock(name: str, refusal: str) -> socket.socket:
    """An abstract socket is a lock across the whole host that cannot outlive its process."""
    lock = socket.socket(socket.AF_UNIX)
    try:
        lock.bind(f"\0evorl/{hashlib.sha256(name.encode()).hexdigest()}")
    except OSError as error:
        lock.close()
        raise RigError(refusal) from error
    return lock
