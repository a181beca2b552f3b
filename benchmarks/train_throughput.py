"""Samples a second in π0.5's fine-tuning on one device, beside LeRobot's if it is installed.

python benchmarks/train_throughput.py [--tune all lora expert] [--memory-gb 24] [--preset small]

It needs only torch, accelerate and pydantic. The weights and the batch are random: three views, a
prompt of 72 tokens, and 50 actions. Each step includes the copy to the device, clipping and AdamW.
"""

import argparse
import gc
import sys
import time
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.random_models import DEVICE, as_lerobots, random_model
from evorl.policy.config import PRESETS
from evorl.policy.model import Observation
from evorl.training.settings import Resources, Schedule
from evorl.training.team import Team
from evorl.training.trainer import Course, Trainer
from evorl.training.tuning.footprint import Device, choose_weights, plan_footprint, set_up
from evorl.training.tuning.objective import Batch, Objective

CAMERAS, JOINTS, PROMPT_TOKENS, PROMPT_SLOTS = 3, 14, 72, 80
WARM_UP_STEPS, LEARNING_RATE = 3, 2.5e-6


def random_batch(config, rows: int, slots: int = PROMPT_SLOTS) -> Batch:
    side_px, shape = config.vision.image_px, (rows, config.chunk_steps, config.action_width)
    images = torch.randint(256, (rows, CAMERAS, side_px, side_px, 3), dtype=torch.uint8)
    tokens = torch.randint(config.vocabulary, (rows, slots))
    observation = Observation(images, tokens, (torch.arange(slots) < PROMPT_TOKENS).repeat(rows, 1))
    weights = torch.full(shape[:2], 1 / rows / config.chunk_steps)
    return Batch(
        observation, torch.randn(shape), torch.randn(shape), torch.rand(rows), None, weights
    )


def ours(team: Team, config, tuned: str, batch_size: int, memory_bytes: float):
    footprint = plan_footprint(
        config, tuned, CAMERAS, Device(memory_bytes, team.has_bf16), batch_size
    )
    model = choose_weights(random_model(config), tuned)
    set_up(model, footprint, has_bf16=team.has_bf16, compiles=team.has_bf16)
    micro_batch = team.resources.micro_batch or footprint.micro_batch
    batches = {rows: random_batch(config, rows) for rows in range(1, micro_batch + 1)}
    schedule = Schedule(
        steps=10**6,
        batch_size=batch_size,
        learning_rate=LEARNING_RATE,
        warm_up_share=0,
        final_share=1,
    )
    course = Course(
        Objective(model, JOINTS),
        lambda _, rows: batches[rows.stop - rows.start],
        schedule,
        micro_batch,
    )
    print(f"evorl takes {micro_batch} at a time{', and recomputes' * footprint.recomputes}.")
    yield from Trainer(team, course).steps()


def lerobots(config, batch_size: int, *, recomputes: bool):
    model = as_lerobots(random_model(config)).train().requires_grad_()
    if recomputes:
        model.gradient_checkpointing_enable()
    optimiser = torch.optim.AdamW(model.parameters(), LEARNING_RATE, betas=(0.9, 0.95))
    observation, *flow = random_batch(config, batch_size, config.max_prompt_tokens)[:4]
    while True:
        images, *prompt = observation.to(DEVICE)
        views = list(images.permute(1, 0, 4, 2, 3).contiguous() / 127.5 - 1)
        inputs = views, [prompt[1][:, 0]] * CAMERAS, *prompt, *(it.to(DEVICE) for it in flow)
        (loss := model(*inputs)[..., :JOINTS].mean()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        yield loss.item()


def report(name: str, steps, batch_size: int, count: int) -> None:
    is_gpu, times_s = DEVICE.type == "cuda", [time.perf_counter()]
    try:
        for some in (WARM_UP_STEPS, count):
            list(islice(steps, some))
            torch.accelerator.synchronize() if is_gpu else None
            times_s.append(time.perf_counter())
        rate, first_s = count * batch_size / (times_s[2] - times_s[1]), times_s[1] - times_s[0]
        memory = f", {torch.cuda.max_memory_reserved() / 1e9:.1f} GB" if is_gpu else ""
        print(f"{name}: {rate:.1f} samples a second{memory}, after {first_s:.0f} s to start")
    except torch.OutOfMemoryError:
        print(f"{name}: out of memory")
    steps.close()
    gc.collect()
    torch.compiler.reset()
    if is_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", choices=PRESETS, default="full")
    parser.add_argument("--tune", nargs="+", choices=("all", "lora", "expert"), default=["all"])
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--micro-batch", type=int)
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--memory-gb", type=float, help="use only this much of the GPU")
    arguments = parser.parse_args()
    config, size = PRESETS[arguments.preset], arguments.batch_size
    team = Team(Resources(micro_batch=arguments.micro_batch, workers=0))
    memory_bytes = min(team.memory_bytes, (arguments.memory_gb or 1e9) * 1e9)
    if team.has_gpu:
        torch.cuda.set_per_process_memory_fraction(memory_bytes / team.memory_bytes)
    print(torch.cuda.get_device_name() if team.has_gpu else "No GPU.")
    for tuned in arguments.tune:
        report(
            f"evorl, {tuned}", ours(team, config, tuned, size, memory_bytes), size, arguments.steps
        )
    if find_spec("lerobot") and arguments.preset == "full":
        for size, recomputes in ((8, False), (32, True)):
            name = f"LeRobot, batch {size}{', with checkpointing' * recomputes}"
            report(name, lerobots(config, size, recomputes=recomputes), size, arguments.steps)


if __name__ == "__main__":
    main()
