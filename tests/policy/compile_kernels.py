"""Compile what the full-size engine would launch, for a GPU that is not there.

python -m tests.policy.compile_kernels 89

It prints each kernel's name and shared memory, once for each time that it is compiled.
"""

import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from benchmarks.random_models import empty_model
from evorl.policy.config import PRESETS
from evorl.policy.engine.replay import Engine
from evorl.policy.rtc import Rtc


def compile_for(capability):
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    kernels, run = {}, triton.JITFunction.run

    def compile_only(function, *arguments, **options):
        kernel = run(function, *arguments, **options | {"warmup": True})
        kernels[kernel.hash] = kernel

    triton.JITFunction.run = compile_only
    full = PRESETS["full"]
    # Layers, and flow steps, all launch the same kernels.
    config = replace(full, depth=2, flow_steps=1, vision=replace(full.vision, depth=0))
    engine = Engine(empty_model(config, torch.bfloat16), 3, Rtc(("trained", "identity", "exact")))
    counts = []
    for replay in engine._graphs.values():
        replay()
        counts.append(len(kernels))
    return list(kernels.values()), counts


if __name__ == "__main__":
    kernels, counts = compile_for(int(sys.argv[1]))
    shared = [(it.name, it.metadata.shared) for it in kernels if it.asm["cubin"]]
    print(json.dumps({"shared_bytes": shared, "compiled_after_each_graph": counts}))
