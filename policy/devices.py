"""Where a model runs."""

import torch

FIRST_GPU_WITH_BF16 = (8, 0)


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_fast_bf16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability() >= FIRST_GPU_WITH_BF16
