"""The peak of live tensors in full-size training, traced with tensors that hold no data.

python benchmarks/train_memory.py

It needs no GPU, and so leaves out CUDA's own memory, fragmentation, and what compiling saves.
"""

import sys
from pathlib import Path

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._tools.mem_tracker import MemTracker

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.train_throughput import CAMERAS, JOINTS, random_batch
from evorl.policy.config import PRESETS
from evorl.policy.model import Pi05
from evorl.training.tuning.footprint import Device, choose_weights, plan_footprint, set_up
from evorl.training.tuning.objective import Objective

CONFIG, BATCH_SIZE = PRESETS["full"], 64
CARDS_GIB = {"80 GB": 79.1, "24 GB": 23.5}  # what CUDA reports of an H100 and of an RTX 4090


def peak_bytes(tuned: str, footprint) -> int:
    """In a second micro-batch, when the gradients and both moments are there."""
    with FakeTensorMode():
        model = choose_weights(Pi05(CONFIG), tuned)
        set_up(model, footprint, has_bf16=True, compiles=False)
        learning = [it for it in model.parameters() if it.requires_grad]
        moments = [torch.zeros_like(it) for it in learning * 2]
        for weight in learning:
            weight.grad = torch.zeros_like(weight)
        tracker = MemTracker()
        tracker.track_external(*model.parameters(), *moments, *(it.grad for it in learning))
        with tracker:
            tracker._mod_tracker.__exit__()  # its hooks by module cannot take frozen weights
            Objective(model, JOINTS)(random_batch(CONFIG, footprint.micro_batch, 96)).backward()
            tracker._mod_tracker.__enter__()
    return sum(it["Total"] for it in tracker.get_tracker_snapshot("peak").values())


def main() -> None:
    for tuned, card in (
        ("all", "80 GB"),
        ("lora", "80 GB"),
        ("lora", "24 GB"),
        ("expert", "24 GB"),
    ):
        device = Device(CARDS_GIB[card] * 2**30, has_bf16=True)
        footprint = plan_footprint(CONFIG, tuned, CAMERAS, device, BATCH_SIZE)
        peak_gib = peak_bytes(tuned, footprint) / 2**30
        print(f"{tuned:6} on {card}: {footprint}, {peak_gib:.1f} of {CARDS_GIB[card]} GiB")


if __name__ == "__main__":
    main()
