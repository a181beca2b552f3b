"""The value model: a vision encoder, pooled over the cameras, and an MLP to 201 bins."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from evorl.policy.checkpoint import WEIGHTS, save_tensors
from evorl.policy.config import PRESETS, VisionConfig
from evorl.policy.vision import VisionEncoder, pixels_of
from evorl.policy.weights import WeightFiles
from evorl.spec import hub
from evorl.spec.errors import PolicyError
from evorl.spec.interface import Interface
from evorl.spec.record import Record, read_record, write_record
from evorl.spec.views import View
from evorl.training.settings import TINY, ScoredMethod
from evorl.training.value.judging import Report
from evorl.training.value.rewards import Costs

CARD = "value.json"
BINS, HIDDEN_WIDTH = 201, 256


class ValueCard(Record):
    format_version: Literal[1] = 1
    task: str
    method: ScoredMethod
    interface: Interface
    encoder: str
    encoder_sizes: dict[str, Any]
    is_frozen: bool
    costs: Costs
    scale: float  # the cost that a value of −1 stands for
    report: Report | None = None
    training: dict[str, Any] = {}  # the data and the settings, for people to read


def two_hot(targets: Tensor) -> Tensor:
    """Each value in −1..0, shared between the two bins that it lies between."""
    places = (targets.clamp(-1, 0) + 1) * (BINS - 1)
    return (1 - (places[..., None] - torch.arange(BINS, device=targets.device)).abs()).relu()


class Encoder(nn.Module):
    """From images (frames, cameras, height, width, 3) to one vector for each."""

    def __init__(self, name: str, sizes: dict[str, Any]) -> None:
        super().__init__()
        self.name, self.sizes = name, sizes
        if name == TINY:
            config = VisionConfig(**sizes)
            self.network: nn.Module = VisionEncoder(config)
            side_px = config.image_px
            self.width = config.width * (side_px // config.patch_px) ** 2
        else:
            from transformers import SiglipVisionConfig, SiglipVisionModel

            theirs = SiglipVisionConfig(**sizes)
            self.network = SiglipVisionModel(theirs)
            side_px, self.width = theirs.image_size, theirs.hidden_size
        self.view = View.square(side_px)

    @classmethod
    def named(cls, name: str) -> "Encoder":
        """A new tiny one, or a pretrained SigLIP from a folder or the Hub."""
        if name == TINY:
            return cls(name, asdict(PRESETS["small"].vision))
        folder = Path(name).expanduser()
        if hub.is_meant(name):
            folder = hub.download(name, "model", allow_patterns=["config.json", "*.safetensors"])
        if not any(paths := sorted(folder.glob("*.safetensors"))):
            raise PolicyError(
                f"--encoder takes {TINY}, a Hub id, or a folder with a SigLIP's safetensors. "
                f"{name} is none of those."
            )
        stored = read_record(_StoredConfig, folder / "config.json", PolicyError)
        if stored.model_type not in ("siglip", "siglip_vision_model"):
            raise PolicyError(f"{name} is a {stored.model_type}, not a SigLIP of one resolution.")
        encoder = cls(name, stored.vision_config or stored.model_dump(exclude_none=True))
        files = WeightFiles(paths, _in_the_tower)
        unused = frozenset(it for it in files.shapes if it.startswith(("text_model.", "logit_")))
        files.fill(encoder.network, unused)
        return encoder

    def forward(self, images: Tensor) -> Tensor:
        flat = images.flatten(0, 1)
        seen = (
            self.network(flat) if self.name == TINY else self.network(pixels_of(flat)).pooler_output
        )
        features: Tensor = seen.float().reshape(*images.shape[:2], -1)
        return features


class ValueModel(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, encoder: Encoder, cameras: int) -> None:
        super().__init__()
        self.encoder = encoder
        # A frozen encoder's features differ little within one scene, so they are standardised.
        self.register_buffer("centre", torch.zeros(cameras, encoder.width))
        self.register_buffer("spread", torch.ones(cameras, encoder.width))
        self.head = nn.Sequential(
            nn.Flatten(),
            nn.Linear(cameras * encoder.width, HIDDEN_WIDTH),  # pools, knowing each camera
            nn.LayerNorm(HIDDEN_WIDTH),
            nn.GELU(),
            nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH),
            nn.GELU(),
            nn.Linear(HIDDEN_WIDTH, BINS),
        )

    def logits(self, features: Tensor) -> Tensor:
        logits: Tensor = self.head((features - self.centre) / self.spread)
        return logits

    def values(self, features: Tensor) -> Tensor:
        return self.logits(features).softmax(-1) @ torch.linspace(-1, 0, BINS).to(features.device)


def write_value_model(folder: Path, card: ValueCard, model: ValueModel) -> None:
    write_record(folder / CARD, card)
    save_tensors(model.state_dict(), folder / WEIGHTS)


def read_value_card(folder: Path) -> ValueCard:
    if not (folder / CARD).is_file():
        raise PolicyError(f"{folder} is no value model: it has no {CARD}. `evorl value` makes one.")
    return read_record(ValueCard, folder / CARD, PolicyError)


def load_value_model(folder: Path) -> ValueModel:
    card = read_value_card(folder)
    model = ValueModel(Encoder(card.encoder, card.encoder_sizes), len(card.interface.cameras))
    WeightFiles([folder / WEIGHTS], _in_the_tower).fill(model)
    return model.eval()


class _StoredConfig(Record, extra="allow"):
    model_type: str
    vision_config: dict[str, Any] | None = None


def _in_the_tower(name: str) -> str:
    """Releases of transformers differ on this wrapper."""
    return name.replace("vision_model.", "")
