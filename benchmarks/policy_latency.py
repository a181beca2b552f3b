"""π0.5's time for one chunk in each RTC mode, beside LeRobot's if it is installed.

python benchmarks/policy_latency.py [--profile] [--preset small]

It needs only torch, triton, numpy and safetensors. The weights are random, and the setting is three
views, a prompt of 72 tokens, 50 steps a chunk and 10 flow steps. Each time runs from inputs in the
CPU's memory to actions there. The error is against the plain model in float32.
"""

import argparse
import sys
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.random_models import DEVICE, as_lerobots, random_model, with_products_in
from evorl.policy.config import PRESETS
from evorl.policy.engine.replay import Engine
from evorl.policy.flow import sample, step_modulations
from evorl.policy.model import Observation, Pi05
from evorl.policy.rtc import Rtc

IS_GPU = DEVICE.type == "cuda"
PROMPT_TOKENS, JOINTS, DELAY_STEPS, PREFIX_STEPS = 72, 14, 4, 40
# Identity RTC runs at LeRobot's settings, so that both compute the same thing.
MODES = {"none": "none", "trained": "trained", "identity": "lerobot", "exact": "exact"}
RTCS = {mode: Rtc.named(name, DELAY_STEPS) for mode, name in MODES.items()}


class Setting:
    def __init__(self, config) -> None:
        side_px = config.vision.image_px
        images = torch.randint(256, (1, 3, side_px, side_px, 3), dtype=torch.uint8)
        tokens = torch.randint(config.vocabulary, (1, PROMPT_TOKENS))
        self.observation = Observation(images, tokens, tokens >= 0)
        self.noise = torch.randn(1, config.chunk_steps, config.action_width)
        self.prefix = torch.zeros_like(self.noise)
        self.prefix[:, :PREFIX_STEPS, :JOINTS].uniform_(-1, 1)
        self.guides = {
            mode: rtc.guide(self.prefix, PREFIX_STEPS, JOINTS, DELAY_STEPS)
            for mode, rtc in RTCS.items()
        }

    def plain(self, model: Pi05, mode: str, modulations=None) -> torch.Tensor:
        guide = self.guides[mode] and self.guides[mode].to(DEVICE)
        inputs = self.observation.to(DEVICE), self.noise.to(DEVICE), guide
        return sample(model, *inputs, modulations=modulations).cpu()

    def lerobot(self, model, mode: str) -> torch.Tensor:
        from lerobot.policies.rtc.configuration_rtc import RTCConfig
        from lerobot.policies.rtc.modeling_rtc import RTCProcessor

        rtc = RTCConfig(enabled=mode != "none", mode="trained" if mode == "trained" else "guided")
        model.config.rtc_config = rtc
        model.rtc_processor = RTCProcessor(rtc, trained_mode_supported=True)
        images, *prompt = self.observation.to(DEVICE)
        views = list(images.permute(1, 0, 4, 2, 3).contiguous() / 127.5 - 1)
        prompt = [torch.nn.functional.pad(it, (0, 200 - PROMPT_TOKENS)) for it in prompt]
        return model.sample_actions(
            *(views, [prompt[1][:, 0]] * len(views), *prompt),
            noise=self.noise,
            prev_chunk_left_over=self.prefix[:, :PREFIX_STEPS].to(DEVICE),
            inference_delay=DELAY_STEPS,
        ).cpu()


def report(name: str, mode: str, run, expected: torch.Tensor, seconds: float) -> None:
    error, times_ms = (run() - expected).norm() / expected.norm(), []
    while sum(times_ms) < seconds * 1000:
        start_s = time.perf_counter()
        run()
        times_ms.append((time.perf_counter() - start_s) * 1000)
    p50, p99 = np.percentile(times_ms, [50, 99])
    memory = f"{torch.cuda.memory_reserved() / 2**30:5.1f} GiB" if IS_GPU else "-"
    print(f"{name:8} {mode:9} {p50:8.1f} {p99:8.1f} {len(times_ms):5} {memory:>9} {error:7.3%}")


def profile(run) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        run()
    print(profiler.key_averages().table("self_device_time_total", 20))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", choices=PRESETS, default="full")
    parser.add_argument("--seconds", type=float, default=4, help="for each row")
    parser.add_argument("--profile", action="store_true", help="list the engine's kernels")
    arguments = parser.parse_args()
    config = PRESETS[arguments.preset]
    model, setting = random_model(config), Setting(config)
    expected = {mode: setting.plain(model, mode) for mode in MODES}
    model = with_products_in(model, torch.bfloat16)
    torch.cuda.empty_cache()
    print(torch.cuda.get_device_name() if IS_GPU else "No GPU, so the tuned engine is left out.")
    print(f"{'Engine':8} {'RTC':9}   p50 ms   p99 ms  runs    memory   error")
    for mode, rtc in RTCS.items() if IS_GPU else ():
        start_s = time.perf_counter()
        engine = Engine(model, 3, rtc)
        probe_error, load_s = engine.require_agreement(), time.perf_counter() - start_s
        run = partial(engine, setting.observation, setting.noise, setting.guides[mode])
        report("tuned", mode, run, expected[mode], arguments.seconds)
        print(f"  compiled, recorded and probed in {load_s:.1f} s, to within {probe_error:.2%}")
        if arguments.profile:
            profile(run)
        del engine, run
    for mode in MODES:
        run = partial(setting.plain, model, mode, step_modulations(model))
        report("plain", mode, run, expected[mode], arguments.seconds)
    if find_spec("lerobot") and arguments.preset == "full":
        del model, run
        theirs = as_lerobots(random_model(config), DELAY_STEPS)
        torch.cuda.empty_cache()
        for mode in ("none", "trained", "identity"):
            run = partial(setting.lerobot, theirs, mode)
            report("LeRobot", mode, run, expected[mode], arguments.seconds)


if __name__ == "__main__":
    main()
