"""A checkpoint: a folder with a model's weights, its tokenizer and a card that describes it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import NonNegativeInt
from safetensors import SafetensorError
from safetensors.torch import save_file
from tokenizers import Tokenizer

from evorl.policy.config import ModelConfig
from evorl.policy.model import Pi05
from evorl.policy.transforms import Normalisation, Transforms
from evorl.policy.weights import CPU, WeightFiles
from evorl.spec.errors import PolicyError
from evorl.spec.files import new_folder
from evorl.spec.interface import Interface
from evorl.spec.record import Record, read_record, write_record
from evorl.spec.source import CheckpointSource
from evorl.spec.views import Fit, View

CARD, TOKENIZER, WEIGHTS = "checkpoint.json", "tokenizer.json", "model.safetensors"


class CheckpointCard(Record):
    format_version: Literal[1] = 1
    model: ModelConfig
    interface: Interface
    normalisation: Normalisation
    image_fit: Fit = "area"
    trained_delay_steps: NonNegativeInt = 0  # the longest RTC delay that it was trained with
    is_advantage_conditioned: bool = False  # by RECAP, so it is asked for good actions
    tasks: list[str]
    parent: str | None = None
    training: dict[str, Any] = {}  # the data and the settings, for people to read

    @property
    def view(self) -> View:
        return View.square(self.model.vision.image_px, self.image_fit)


@dataclass(frozen=True)
class Checkpoint:
    card: CheckpointCard
    model: Pi05
    tokenizer: Tokenizer

    @property
    def transforms(self) -> Transforms:
        return Transforms(self.card.model, self.card.normalisation, self.tokenizer)

    def save(self, folder: Path) -> None:
        with new_folder(folder) as staged:
            self.write(staged)

    def write(self, folder: Path) -> None:
        write_record(folder / CARD, self.card)
        (folder / TOKENIZER).write_text(self.tokenizer.to_str(pretty=True), encoding="utf-8")
        save_tensors(self.model.state_dict(), folder / WEIGHTS)


def save_tensors(tensors: dict[str, torch.Tensor], path: Path) -> None:
    try:
        save_file(tensors, path)
    except SafetensorError as error:
        raise OSError(str(error)) from error
    path.chmod(path.parent.stat().st_mode & 0o666)  # safetensors makes it private


def load_description(folder: Path) -> tuple[CheckpointCard, Tokenizer]:
    """All of it but the weights."""
    if not folder.is_dir():
        raise PolicyError(f"There is no checkpoint folder {folder}.")
    for name in (CARD, TOKENIZER, WEIGHTS):
        if not (folder / name).is_file():
            raise PolicyError(f"{folder} is not a whole checkpoint: it has no {name}.")
    card = read_record(CheckpointCard, folder / CARD, PolicyError)
    try:
        return card, Tokenizer.from_file(str(folder / TOKENIZER))
    except Exception as error:  # the library raises nothing narrower
        raise PolicyError(f"{folder / TOKENIZER} cannot be read: {error}") from error


def load_checkpoint(
    folder: Path, device: torch.device = CPU, products: torch.dtype = torch.float32
) -> Checkpoint:
    card, tokenizer = load_description(folder)
    model = WeightFiles([folder / WEIGHTS]).model(card.model, device, products)
    return Checkpoint(card, model, tokenizer)


def checkpoint_id(folder: Path, name: str = "", source: CheckpointSource | None = None) -> str:
    """A name and a hash of the content, so that one id means one behaviour.

    LeRobot's checkpoints also depend on what their `source` says of them.
    """
    digest, paths = hashlib.sha256(), [folder / it for it in (CARD, TOKENIZER, WEIGHTS)]
    if source:
        digest.update(source.model_dump_json(exclude={"location"}).encode())
        patterns = "*.json", "*.safetensors", "tokenizer/*.json"
        paths = sorted(path for pattern in patterns for path in folder.glob(pattern))
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(1 << 24):
                digest.update(block)
    return f"{name or folder.resolve().name}-{digest.hexdigest()[:8]}"
