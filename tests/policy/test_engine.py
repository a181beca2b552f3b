"""The kernels against the plain operations: on a GPU, or else in Triton's interpreter."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.random_models import scramble, with_products_in
from evorl.policy.config import ModelConfig, StreamConfig, VisionConfig
from evorl.policy.devices import best_device
from evorl.policy.engine.fused import Fused
from evorl.policy.engine.replay import Engine
from evorl.policy.flow import sample
from evorl.policy.model import Observation, Pi05
from evorl.policy.operations import PLAIN, Modulation, Rotation
from evorl.policy.product import Product
from evorl.policy.rtc import Rtc
from evorl.spec.errors import PolicyError

DEVICE = best_device()
# The interpreter has no bfloat16, and a GPU multiplies float32 with fewer bits.
TOLERANCES = {torch.float16: 4e-3} | (
    {torch.bfloat16: 3e-2} if DEVICE.type == "cuda" else {torch.float32: 1e-5}
)
BEST, TOLERANCE = min(TOLERANCES.items(), key=lambda it: it[1])
SHARED_BYTES = {80: 163 << 10, 89: 99 << 10, 90: 227 << 10}
CONFIG = ModelConfig(
    vision=VisionConfig(image_px=32, patch_px=8, width=16, depth=1, heads=2, mlp_width=16),
    prefix=StreamConfig(48, 40),
    expert=StreamConfig(32, 24),
    depth=2,
    heads=2,
    head_width=32,
    vocabulary=50,
    action_width=8,
    chunk_steps=12,
    flow_steps=2,
    max_prompt_tokens=40,
)


@pytest.fixture(params=TOLERANCES)
def dtype(request):
    torch.manual_seed(0)
    return request.param


def random(*shape, dtype=torch.float32, scale=1.0):
    return (scale * torch.randn(shape)).to(DEVICE, dtype)


def product(weight):
    layer = Product(*reversed(weight.shape), bias=False)
    layer.load_state_dict({"weight": weight}, assign=True)
    return layer.requires_grad_(False)


def assert_same_both_ways(name, varying, *fixed):
    """Its results, and what they give the varying inputs when each is pulled at random."""
    seen = []
    for ops in (PLAIN, Fused()):
        inputs = [it.clone().requires_grad_() for it in varying]
        results = getattr(ops, name)(*inputs, *fixed)
        results = results if isinstance(results, tuple) else [results]
        torch.manual_seed(1)
        pulled = sum((it * random(*it.shape)).sum() for it in results)
        seen.append([*results, *torch.autograd.grad(pulled, inputs)])
    for plain, fused in zip(*seen, strict=True):
        error = (fused.float() - plain.float()).abs().max() / plain.abs().max()
        assert (fused.shape, error < TOLERANCES[varying[-1].dtype]) == (plain.shape, True)


# No size is a multiple of a tile's. There is a chunk's number of rows, and a prefix's.
@pytest.mark.parametrize("rows", [50, 140])
def test_heads(dtype, rows):
    rotation = Rotation.at(torch.arange(rows, device=DEVICE)[None] + 800, 32)
    layer = product(random(5 * 32, 136, dtype=dtype, scale=0.1))
    assert_same_both_ways("heads", [random(1, rows, 136, dtype=dtype)], layer, rotation)


@pytest.mark.parametrize("rows", [50, 140])
def test_gated(dtype, rows):
    layer = product(random(2 * 72, 136, dtype=dtype, scale=0.1))
    assert_same_both_ways("gated", [random(1, rows, 136, dtype=dtype)], layer)


@pytest.mark.parametrize(("rows", "times"), [(50, 1), (50, 50), (70, None)])
def test_add_and_norm(dtype, rows, times):
    first, then = Modulation(random(40)), Modulation(random(40))
    if times:
        first, then = (Modulation(*random(1, times, 120).chunk(3, -1)) for _ in range(2))
    varying = [random(1, rows, 40), random(1, rows, 600, dtype=dtype)]
    layer = product(random(40, 600, dtype=dtype, scale=0.05))
    assert_same_both_ways("add_and_norm", varying, layer, first.gate, then)


@pytest.mark.parametrize(("own", "cached"), [(50, 270), (50, 10), (70, 0)])
def test_attention(dtype, own, cached):
    visible = torch.ones(1, cached + own, dtype=torch.bool, device=DEVICE)
    visible[:, 120:265] = visible[:, 3:7] = False  # with 270, a whole split sees nothing
    visible[:, cached:][:, 7:] = True
    context = random(1, cached, 5, 32, dtype=dtype) if cached else None
    assert_same_both_ways("attention", [random(1, own, 5, 32, dtype=dtype)], context, visible)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return with_products_in(scramble(Pi05(CONFIG)), BEST).to(DEVICE)


def request(rtc, tokens, delay_steps):
    images = torch.randint(256, (1, 2, 32, 32, 3), dtype=torch.uint8)
    prompt, (noise, wanted) = torch.randint(50, (1, tokens)), torch.randn(2, 1, 12, 8)
    guide = None if delay_steps is None else rtc.guide(wanted, 9, 6, delay_steps)
    return Observation(images, prompt, prompt >= 0), noise, guide


@pytest.mark.parametrize(
    ("name", "requests"),
    [("auto", [(35, 2), (9, 5), (7, None)]), ("lerobot", [(9, 3), (5, None)]), ("none", [(32, 1)])],
)
def test_the_engine_gives_the_plain_actions_whatever_it_was_asked_before(model, name, requests):
    rtc = Rtc.named(name, trained_delay_steps=3)
    engine = Engine(model, 2, rtc)
    for tokens, delay_steps in requests:
        observation, noise, guide = request(rtc, tokens, delay_steps)
        inputs = observation.to(DEVICE), noise.to(DEVICE), guide and guide.to(DEVICE)
        expected = sample(model, *inputs).cpu()
        error = (engine(observation, noise, guide) - expected).norm() / expected.norm()
        assert error < TOLERANCE


FAULTS = {
    "chunk": ("gated", lambda _, *inputs: PLAIN.gated(*inputs) / 4),
    "padding": ("attention", lambda _, own, cached, it: PLAIN.attention(own, cached, it | True)),
    "exact RTC": ("add_and_norm", lambda _, *it: [x.detach() for x in PLAIN.add_and_norm(*it)]),
}


@pytest.mark.parametrize("fault", [None, *FAULTS])
def test_a_wrong_kernel_is_caught_at_load(model, monkeypatch, fault):
    monkeypatch.setattr(model, "config", replace(CONFIG, max_prompt_tokens=32))
    rtc = Rtc.named("exact" if fault in (None, "exact RTC") else "none", 0)
    if not fault:
        assert Engine(model, 2, rtc).require_agreement() < TOLERANCE
        return
    monkeypatch.setattr(Fused, *FAULTS[fault])
    with pytest.raises(PolicyError, match=f"{fault} is off by .*--engine plain"):
        Engine(model, 2, rtc).require_agreement()


def test_nothing_in_a_graph_reads_a_value_or_comes_from_the_host(model, monkeypatch):
    """Either would break the recording, or be frozen into it."""
    called = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, _types, arguments=(), options=None):
            called.add(function.__name__.split(".")[0])
            result = function(*arguments, **options or {})
            assert not isinstance(result, torch.Tensor) or result.is_meta, function
            return result

    monkeypatch.setattr("triton.runtime.KernelInterface.__getitem__", lambda *_: lambda *_, **__: 0)
    with torch.device("meta"):
        empty = Pi05(CONFIG).requires_grad_(False)
    graphs = Engine(empty, 2, Rtc(("trained", "exact"), trained_delay_steps=3))._graphs
    with Watch():
        graphs["trained", 32](), graphs["exact", 32]()
    assert {"mm", "where"} <= called
    assert not called & {"_local_scalar_dense", "nonzero", "lift_fresh"}


def test_the_full_size_compiles_for_each_gpu_and_no_prompt_compiles_more(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    compilers = {
        capability: subprocess.Popen(
            [sys.executable, "-m", "tests.policy.compile_kernels", str(capability)],
            env=environment,
            stdout=subprocess.PIPE,
        )
        for capability in SHARED_BYTES
    }
    for capability, compiler in compilers.items():
        seen = json.loads(compiler.communicate()[0])
        names, shared_bytes = zip(*seen["shared_bytes"], strict=True)
        assert len(set(names)) == 8
        assert max(shared_bytes) <= SHARED_BYTES[capability]
        after_the_longest_prompt = seen["compiled_after_each_graph"][2:]
        assert after_the_longest_prompt == [len(names)] * 19
