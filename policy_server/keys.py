"""CURVE keys: one file for the server, and one for every robot that may use it."""

import os
from pathlib import Path
from typing import Annotated, Literal

import zmq
from pydantic import Field, ValidationError

from evorl.spec.errors import PolicyError
from evorl.spec.record import Record

Role = Literal["server", "robot"]
_Z85 = Annotated[str, Field(pattern=r"^[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}$", repr=False)]


class Key(Record):
    role: Role
    secret: _Z85
    peer: _Z85  # the other side's public key

    @classmethod
    def read(cls, path: Path, role: Role) -> "Key":
        try:
            key = cls.model_validate_json(path.expanduser().read_bytes())
        except OSError as error:
            raise PolicyError(f"The key {path} cannot be read: {error.strerror}.") from None
        except ValidationError:
            raise PolicyError(f"{path} is not a key from `evorl keys`.") from None
        if key.role != role:
            raise PolicyError(f"{path} is the {key.role}'s key. This needs {role}.key.")
        return key

    def secure(self, socket: "zmq.Socket[bytes]") -> None:
        socket.curve_secretkey = self.secret.encode()
        socket.curve_publickey = zmq.curve_public(self.secret.encode())
        if self.role == "server":
            socket.curve_server = True
        else:
            socket.curve_serverkey = self.peer.encode()

    def callback(self, _domain: str, public: bytes) -> bool:
        """ZMQ's authenticator asks this whether a robot may connect."""
        return public == self.peer.encode()


def make_keys(folder: Path) -> dict[Role, Path]:
    """Only their owner can read them, and none is ever replaced."""
    roles: tuple[Role, Role] = "server", "robot"
    paths, pairs = {it: folder / f"{it}.key" for it in roles}, [zmq.curve_keypair() for _ in roles]
    if taken := [path for path in paths.values() if path.exists()]:
        raise PolicyError(f"{taken[0]} already exists. Name another folder for new keys.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for role, (_, secret), (peer, _) in zip(roles, pairs, pairs[::-1], strict=True):
            key = Key(role=role, secret=secret.decode(), peer=peer.decode())
            with open(paths[role], "x", opener=lambda it, flags: os.open(it, flags, 0o600)) as file:
                file.write(key.model_dump_json(indent=2))
    except OSError as error:
        raise PolicyError(f"Cannot write to {folder}: {error.strerror}.") from error
    return paths
