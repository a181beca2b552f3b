"""π0.5's loss on some rows of a batch."""

from typing import NamedTuple

from torch import Tensor, nn

from evorl.policy.flow import flow_errors
from evorl.policy.model import Observation, Pi05


class Batch(NamedTuple):
    observation: Observation
    actions: Tensor
    noise: Tensor
    time: Tensor
    clean: Tensor | None
    weights: Tensor


class Objective(nn.Module):
    def __init__(self, model: Pi05, joints: int) -> None:
        super().__init__()
        self.model, self._joints = model, joints

    def forward(self, batch: Batch) -> Tensor:
        errors = flow_errors(self.model, *batch[:-1])
        return (errors[..., : self._joints].mean(-1) * batch.weights).sum()
