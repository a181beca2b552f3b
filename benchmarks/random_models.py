"""Models with no trained weights. It needs only torch, and the tests use it too."""

import torch

from evorl.policy.devices import best_device
from evorl.policy.lerobot.names import parts_of
from evorl.policy.model import Pi05, dtype_of

DEVICE = best_device()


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


def random_model(config) -> Pi05:
    torch.manual_seed(0)
    with torch.device("meta"):
        model = Pi05(config)
    return scramble(model.to_empty(device=DEVICE)).requires_grad_(False)


def as_lerobots(ours: Pi05, delay_steps: int = 0):
    from lerobot.policies.pi05.configuration_pi05 import PI05Config
    from lerobot.policies.pi05.modeling_pi05 import PI05Pytorch

    settings = {"dtype": torch.bfloat16, "rtc_training_max_delay": delay_steps}
    with DEVICE:
        theirs = PI05Pytorch(PI05Config(device=DEVICE.type, **settings))
    weights = theirs.state_dict()
    for name, weight in ours.state_dict().items():
        parts = [weights[part] for part in parts_of(name)]
        for part, values in zip(parts, weight.split(list(map(len, parts))), strict=True):
            part.copy_(values)
    return theirs.eval().requires_grad_(False)
