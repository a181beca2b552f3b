"""Models with no trained weights. It needs only torch, and the tests use it too."""

import torch

from evorl.policy.model import Pi05, dtype_of


def empty_model(config, dtype):
    with torch.device("meta"):
        return with_products_in(Pi05(config), dtype)


def with_products_in(model, dtype):
    weights = {name: it.to(dtype_of(name, dtype)) for name, it in model.state_dict().items()}
    model.load_state_dict(weights, assign=True)
    return model.requires_grad_(False)


def scramble(model):
    """Non-zero everywhere, since a zero gate or bias would hide a mistake."""
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.3)
    return model.eval()
