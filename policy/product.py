"""One of the model's large matrix products."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Product(nn.Linear):
    """It runs in its weight's precision, or in `precision` while training keeps finer weights."""

    precision: torch.dtype | None = None

    def forward(self, input: Tensor) -> Tensor:
        dtype = self.precision or self.weight.dtype
        bias = None if self.bias is None else self.bias.to(dtype)
        return functional.linear(input.to(dtype), self.weight.to(dtype), bias)
