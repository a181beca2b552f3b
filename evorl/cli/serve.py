"""`evorl serve` and `evorl swap`."""

import logging
from contextlib import closing
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import evorl
from evorl.spec.endpoints import DEFAULT_ENDPOINT

BUILT_IN_FOLDER = Path(evorl.__file__).parent / "checkpoints"
SWAP_TIMEOUT_S = 900.0

CheckpointArgument = Annotated[
    str, typer.Argument(help="A checkpoint folder, or the built-in sim-piperx-insertion.")
]


class Rtc(str, Enum):
    EXACT = "exact"
    IDENTITY = "identity"
    NONE = "none"


def find_checkpoint(folder_or_name: str) -> Path:
    folder, built_in = Path(folder_or_name).expanduser(), BUILT_IN_FOLDER / folder_or_name
    return (built_in if built_in.is_dir() and not folder.exists() else folder).resolve()


def serve(
    checkpoint: CheckpointArgument,
    bind: Annotated[str, typer.Option(help="A loopback or ipc:// endpoint.")] = DEFAULT_ENDPOINT,
    rtc: Annotated[Rtc, typer.Option(help="How each chunk is joined to the last.")] = Rtc.EXACT,
    threads: Annotated[int, typer.Option(min=1, help="CPU threads for inference.")] = 1,
    with_parent: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Serve a checkpoint to robots."""
    from evorl.spec.lifetime import StopFlag

    should_stop = StopFlag(with_parent=with_parent)

    import torch

    from evorl.policy.inference import Policy
    from evorl.policy_server.server import PolicyServer

    logging.basicConfig(level=logging.INFO, format="%(message)s")
    torch.set_num_threads(threads)
    server = PolicyServer(bind, find_checkpoint(checkpoint), partial(Policy, rtc=rtc.value))
    print(f"Serving {server.shelf.describe(None).checkpoint} on {server.endpoint}", flush=True)
    server.serve(should_stop)


def swap(
    checkpoint: CheckpointArgument,
    policy: Annotated[str, typer.Option(help="The server's endpoint.")] = DEFAULT_ENDPOINT,
) -> None:
    """Change a running server's checkpoint. Each robot gets it from its next episode."""
    from evorl.policy_server.client import Link

    with closing(Link(policy)) as link:
        old = link.describe(None, timeout_s=5)
        new = link.swap(str(find_checkpoint(checkpoint)), SWAP_TIMEOUT_S)
    print(
        f"Swapped {old.checkpoint} for {new.checkpoint}. An open episode finishes on the old one."
    )
