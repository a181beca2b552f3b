"""`evorl serve`, `evorl swap` and `evorl keys`."""

import logging
from contextlib import closing
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from evorl.cli.checkpoint import (
    CheckpointArgument,
    RenameOption,
    TokenizerOption,
    TrainedOnOption,
    checkpoint_source,
)
from evorl.spec.endpoints import DEFAULT_ENDPOINT
from evorl.spec.errors import EvorlError

RobotKeyOption = Annotated[
    Path | None, typer.Option(help="robot.key, for a server that has a key.", envvar="EVORL_KEY")
]


class Rtc(str, Enum):
    AUTO = "auto"
    TRAINED = "trained"
    EXACT = "exact"
    IDENTITY = "identity"
    LEROBOT = "lerobot"
    NONE = "none"


class Engine(str, Enum):
    AUTO = "auto"
    TUNED = "tuned"
    PLAIN = "plain"


def serve(
    checkpoint: CheckpointArgument,
    bind: Annotated[
        str, typer.Option(help="The endpoint. Any but loopback or ipc:// needs --key.")
    ] = DEFAULT_ENDPOINT,
    key: Annotated[Path | None, typer.Option(help="server.key, from `evorl keys`.")] = None,
    rtc: Annotated[Rtc, typer.Option(help="How each chunk is joined to the last.")] = Rtc.AUTO,
    engine: Annotated[Engine, typer.Option(help="auto is the tuned one on a GPU.")] = Engine.AUTO,
    threads: Annotated[int, typer.Option(min=1, help="CPU threads for inference.")] = 1,
    rig: TrainedOnOption = None,
    rename: RenameOption = None,
    tokenizer: TokenizerOption = None,
    with_parent: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Serve a checkpoint to robots."""
    from evorl.policy_server.keys import Key
    from evorl.spec.lifetime import StopFlag

    is_orphan = StopFlag(signals=(), with_parent=with_parent)
    source = checkpoint_source(checkpoint, rig, rename, tokenizer)
    secret = Key.read(key, "server") if key else None

    import torch

    from evorl.policy.loading import load_policy
    from evorl.policy_server.server import PolicyServer

    logging.basicConfig(format="%(message)s")
    logging.getLogger("evorl").setLevel(logging.INFO)
    torch.set_num_threads(threads)
    load = partial(load_policy, rtc=rtc.value, engine=engine.value)
    server = PolicyServer(bind, source, load, secret)
    is_stopped = StopFlag()  # only now, so that Ctrl-C cuts a long load short
    print(f"Serving {server.shelf.describe().checkpoint} on {server.endpoint}", flush=True)
    server.serve(lambda: is_stopped() or is_orphan())


def swap(
    checkpoint: Annotated[
        str | None, typer.Argument(help="A folder on the server's machine, or a Hub id.")
    ] = None,
    rollback: Annotated[bool, typer.Option("--rollback", help="Undo the last swap.")] = False,
    policy: Annotated[str, typer.Option(help="The server's endpoint.")] = DEFAULT_ENDPOINT,
    key: RobotKeyOption = None,
    rig: TrainedOnOption = None,
    rename: RenameOption = None,
    tokenizer: TokenizerOption = None,
) -> None:
    """Change a running server's checkpoint. Each robot gets it from its next episode."""
    from evorl.policy_server.client import SWAP_TIMEOUT_S, Link

    if bool(checkpoint) == rollback:
        raise EvorlError("Name a checkpoint to swap to, or give --rollback.")
    source = checkpoint_source(checkpoint, rig, rename, tokenizer) if checkpoint else None
    with closing(Link(policy, key)) as link:
        old = link.describe(None, timeout_s=5)
        new = link.swap(source, SWAP_TIMEOUT_S) if source else link.roll_back(SWAP_TIMEOUT_S)
    print(
        f"Swapped {old.checkpoint} for {new.checkpoint}. An open episode finishes on the old one."
    )


def keys(folder: Annotated[Path, typer.Argument(help="Where to write them.")]) -> None:
    """Make the keys that let robots reach a server over a network."""
    from evorl.policy_server.keys import make_keys

    paths = make_keys(folder.expanduser())
    print(
        f"On the server: evorl serve CHECKPOINT --bind tcp://0.0.0.0:5757 --key {paths['server']}"
    )
    print(f"On each robot: evorl collect ... --policy HOST:5757 --key {paths['robot']}")
    print("Whoever has robot.key can use the server, and swap its checkpoint. Keep both private.")
