"""Opening a checkpoint of any kind, from a folder or the Hub."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from evorl.policy.checkpoint import CARD, Checkpoint, checkpoint_id, load_checkpoint
from evorl.policy.devices import best_device, has_fast_bf16
from evorl.policy.inference import Pi05Policy, Policy
from evorl.policy.lerobot.folder import CONFIG, LeRobotFolder
from evorl.policy.lerobot.others import TYPES, LeRobotPolicy
from evorl.policy.lerobot.reading import LeRobotPi05
from evorl.policy.weights import CPU
from evorl.spec import hub
from evorl.spec.errors import PolicyError
from evorl.spec.source import CheckpointSource


class Stored:
    """A checkpoint that has been found, and whose weights have not been read yet."""

    def __init__(self, source: CheckpointSource) -> None:
        self.source, folder = source, Path(source.location)
        self._name = folder.resolve().name
        if hub.is_meant(source.location):
            folder = hub.download(
                source.location,
                "model",
                allow_patterns=["*.json", "*.safetensors", "tokenizer/*"],
                ignore_patterns=["checkpoints/*", "*training_state/*"],
            )
        elif not folder.is_dir():
            raise PolicyError(f"There is no checkpoint folder {folder}.")
        for inner in ("pretrained_model", "checkpoints/last/pretrained_model"):  # LeRobot's runs
            folder = folder / inner if (folder / inner).is_dir() else folder
        is_lerobots = (folder / CONFIG).exists() and not (folder / CARD).exists()
        self.folder, self.lerobot = folder, LeRobotFolder(folder, source) if is_lerobots else None
        if not is_lerobots and (source.renames or source.tokenizer):
            raise PolicyError(f"--rename and --tokenizer are for LeRobot's, and {folder} is ours.")

    @classmethod
    def at(cls, folder: Path) -> "Stored":
        return cls(CheckpointSource(location=str(folder.resolve())))

    def id(self) -> str:
        return checkpoint_id(self.folder, self._name, self.source if self.lerobot else None)

    def checkpoint(
        self, device: torch.device = CPU, products: torch.dtype = torch.float32
    ) -> Checkpoint:
        if self.lerobot:
            return LeRobotPi05(self.lerobot).checkpoint(device, products)
        return load_checkpoint(self.folder, device, products)


def load_policy(source: CheckpointSource, rtc: str = "auto", engine: str = "auto") -> Policy:
    """`engine` is `tuned`, `plain`, or `auto` for the tuned one wherever it can run."""
    stored, device = Stored(source), best_device()
    has_bf16 = has_fast_bf16(device)
    if engine == "tuned" and not has_bf16:
        raise PolicyError("The tuned engine needs an NVIDIA GPU of the Ampere generation or later.")
    kind = stored.lerobot.settings.type if stored.lerobot else "pi05"
    if kind not in ("pi05", *TYPES):
        raise PolicyError(
            f"{source.location} is a {kind}. These are served: pi05, {', '.join(TYPES)}."
        )
    with ThreadPoolExecutor(1) as pool:
        hashing = pool.submit(stored.id)
        policy: Policy
        try:
            if stored.lerobot and kind in TYPES:
                policy = LeRobotPolicy(stored.lerobot, rtc)
            else:
                checkpoint = stored.checkpoint(
                    device, torch.bfloat16 if has_bf16 else torch.float32
                )
                policy = Pi05Policy(checkpoint, rtc, is_tuned=has_bf16 and engine != "plain")
        except torch.OutOfMemoryError:
            raise PolicyError(f"The GPU has no room for {source.location}.") from None
        policy.id = hashing.result()
    return policy
