"""Filling a model from safetensors files. A weight that is wrong in any way is fatal."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from evorl.policy.config import ModelConfig
from evorl.policy.model import Pi05, dtype_of
from evorl.spec.errors import PolicyError

CPU = torch.device("cpu")
NAMES_SHOWN = 3


class WeightFiles:
    """Tensors are read one at a time, so that a model never needs its memory twice."""

    def __init__(self, paths: Sequence[Path], rename: Callable[[str], str] = str) -> None:
        self.path, self._rename = paths[0], rename
        self._places: dict[str, tuple[Any, str]] = {}
        for path in paths:
            try:
                file = safe_open(path, "pt")
            except (SafetensorError, OSError) as error:
                raise PolicyError(f"{path} is cut short or is no weights file: {error}") from error
            self._places |= {rename(name): (file, name) for name in file.offset_keys()}
        self.shapes = {
            name: tuple(file.get_slice(stored).get_shape())
            for name, (file, stored) in self._places.items()
        }

    def __getitem__(self, name: str) -> Tensor:
        file, stored = self._places[name]
        tensor: Tensor = file.get_tensor(stored)
        return tensor

    def require_exactly(self, needed: set[str], unused: frozenset[str] = frozenset()) -> None:
        for title, names in (
            ("Missing", needed - self.shapes.keys()),
            ("Unexpected", self.shapes.keys() - needed - unused),
        ):
            if names:
                more = f" and {len(names) - NAMES_SHOWN} more" * (len(names) > NAMES_SHOWN)
                listed = ", ".join(sorted(names)[:NAMES_SHOWN]) + more
                raise PolicyError(f"{self.path} does not fit its model. {title}: {listed}.")

    def fill(self, module: torch.nn.Module, unused: frozenset[str] = frozenset()) -> None:
        """Any module, in place. Of weights that are tied, one will do."""
        weights = {self._rename(name): it for name, it in module.state_dict().items()}
        stored = {weight.data_ptr() for name, weight in weights.items() if name in self.shapes}
        needed = {name for name, it in weights.items() if it.data_ptr() not in stored}
        self.require_exactly(needed, unused | frozenset(weights))
        for name in self.shapes.keys() & weights.keys():
            if self.shapes[name] != weights[name].shape:
                raise PolicyError(f"{self.path} has a size mismatch for {name}.")
            weights[name].copy_(self[name])
        require_numbers(weights, self.path)

    def model(
        self,
        config: ModelConfig,
        device: torch.device = CPU,
        products: torch.dtype = torch.float32,
        parts_of: Callable[[str], Sequence[str]] = lambda name: [name],
        unused: frozenset[str] = frozenset(),
    ) -> Pi05:
        """`parts_of` names the stored tensors that make up one of ours, stacked."""
        model = Pi05.hollow(config)
        shapes = {name: it.shape for name, it in model.state_dict().items()}
        self.require_exactly({part for name in shapes for part in parts_of(name)}, unused)
        weights = {}
        for name, shape in shapes.items():
            stored = [self.shapes[part] for part in parts_of(name)]
            if any(it[1:] != shape[1:] or not it for it in stored) or (
                sum(it[0] for it in stored) != shape[0]
            ):
                raise PolicyError(
                    f"{self.path} has a size mismatch for {parts_of(name)[0]}: "
                    f"{' and '.join(map(str, stored))}, where {tuple(shape)} is needed."
                )
            dtype = dtype_of(name, products)
            weights[name] = torch.cat([self[part].to(device).to(dtype) for part in parts_of(name)])
        require_numbers(weights, self.path)
        model.load_state_dict(weights, assign=True)
        return model


def require_numbers(weights: Mapping[str, Tensor], path: Path) -> None:
    for name, weight in weights.items():
        if weight.numel() and not torch.stack(torch.aminmax(weight)).isfinite().all():
            raise PolicyError(f"{path} has values in {name} that are not numbers.")
