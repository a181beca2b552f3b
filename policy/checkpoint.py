"""A checkpoint: a folder with a model's weights, its tokenizer and a card that describes it."""

import hashlib
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

from evorl.policy.config import ModelConfig
from evorl.policy.model import Pi05
from evorl.policy.transforms import Normalisation, Transforms
from evorl.spec.errors import PolicyError
from evorl.spec.interface import Interface
from evorl.spec.record import Record, first_problem

CARD, TOKENIZER, WEIGHTS = "checkpoint.json", "tokenizer.json", "model.safetensors"


class CheckpointCard(Record):
    format_version: Literal[1] = 1
    model: ModelConfig
    interface: Interface
    normalisation: Normalisation
    tasks: list[str]
    parent: str | None = None
    training: dict[str, Any] = {}  # the data and the settings, for people to read


@dataclass(frozen=True)
class Checkpoint:
    card: CheckpointCard
    model: Pi05
    tokenizer: Tokenizer

    @property
    def transforms(self) -> Transforms:
        return Transforms(self.card.model, self.card.normalisation, self.tokenizer)

    def save(self, folder: Path) -> None:
        """The folder appears whole or not at all."""
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".saving-") as scratch:
            staged = Path(scratch) / "checkpoint"
            staged.mkdir()
            (staged / CARD).write_text(self.card.model_dump_json(indent=2) + "\n", encoding="utf-8")
            self.tokenizer.save(str(staged / TOKENIZER))
            save_file(self.model.state_dict(), staged / WEIGHTS)
            shutil.copymode(staged / CARD, staged / WEIGHTS)  # safetensors makes it private
            staged.rename(folder)


def load_checkpoint(folder: Path) -> Checkpoint:
    """Any missing, unexpected, misshapen or non-finite weight is fatal."""
    if not folder.is_dir():
        raise PolicyError(f"There is no checkpoint folder {folder}.")
    for name in (CARD, TOKENIZER, WEIGHTS):
        if not (folder / name).is_file():
            raise PolicyError(f"{folder} is not a whole checkpoint: it has no {name}.")
    try:
        card = CheckpointCard.model_validate_json((folder / CARD).read_bytes())
    except ValidationError as error:
        raise PolicyError(f"{folder / CARD} is not valid: {first_problem(error)}") from error
    try:
        tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
    except Exception as error:  # the library raises nothing narrower
        raise PolicyError(f"{folder / TOKENIZER} cannot be read: {error}") from error
    with torch.device("meta"):
        model = Pi05(card.model)
    try:
        weights = load_file(folder / WEIGHTS)
        model.load_state_dict(weights, assign=True)
    except (SafetensorError, RuntimeError, OSError) as error:
        raise PolicyError(f"{folder / WEIGHTS} does not fit its model: {error}") from error
    for name, weight in weights.items():
        if not weight.isfinite().all():
            raise PolicyError(f"{folder / WEIGHTS} has values in {name} that are not numbers.")
    return Checkpoint(card, model, tokenizer)


def checkpoint_id(folder: Path) -> str:
    """The folder's name and a hash of its content, so that one id means one behaviour."""
    digest = hashlib.sha256()
    for name in (CARD, TOKENIZER, WEIGHTS):
        with (folder / name).open("rb") as file:
            while block := file.read(1 << 24):
                digest.update(block)
    return f"{folder.resolve().name}-{digest.hexdigest()[:8]}"
