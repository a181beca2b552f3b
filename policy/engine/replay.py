"""All of sampling as one CUDA graph over fixed buffers.

There is a graph for each RTC mode and each band of prompt lengths, and all are made at load.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from evorl.policy.engine.fused import Fused
from evorl.policy.flow import sample, step_modulations
from evorl.policy.model import Observation, Pi05
from evorl.policy.rtc import Guide, Mode, Rtc
from evorl.spec.errors import PolicyError

PROMPT_BAND_TOKENS = 32
# Root mean squares: as shares of the actions, and of the change that guidance makes to them.
MAX_ACTION_ERROR, MAX_PADDING_ERROR, MAX_GUIDANCE_ERROR = 0.05, 1e-5, 0.2


class Engine:
    """Call it as `sample`, for a batch of one and from one thread at a time."""

    def __init__(self, model: Pi05, cameras: int, rtc: Rtc) -> None:
        config, device = model.config, model.action_in.weight.device
        self._model, self._rtc, self._modulations = model, rtc, step_modulations(model)
        longest, side_px = _band(config.max_prompt_tokens), config.vision.image_px
        self._observation = Observation(
            torch.zeros(1, cameras, side_px, side_px, 3, device=device),
            torch.zeros(1, longest, dtype=torch.int64, device=device),
            torch.zeros(1, longest, dtype=torch.bool, device=device),
        )
        chunks = torch.zeros(4, 1, config.chunk_steps, config.action_width, device=device)
        self._noise, self._wanted, self._weights, self._actions = chunks
        self._modes: tuple[Mode | None, ...] = rtc.modes or (None,)
        record = _recorder() if device.type == "cuda" else lambda run: run
        # The longest first, so that the others fit in the memory that it has used.
        self._graphs = {
            (mode, tokens): record(partial(self._run, mode, tokens))
            for tokens in range(longest, 0, -PROMPT_BAND_TOKENS)
            for mode in self._modes
        }

    def __call__(self, observation: Observation, noise: Tensor, guide: Guide | None) -> Tensor:
        """With no guide, the first mode runs with no weight on any step."""
        images, tokens, token_mask = self._observation
        count, device = observation.tokens.shape[1], images.device
        images.copy_(observation.images.to(device))  # bytes cross the bus, and become floats there
        tokens[:, :count].copy_(observation.tokens)
        token_mask.zero_()[:, :count].copy_(observation.token_mask)
        self._noise.copy_(noise)
        self._weights.zero_()
        if guide:
            self._wanted.copy_(guide.actions)
            self._weights.copy_(guide.weights)
        else:
            self._wanted.zero_()
        self._graphs[guide.mode if guide else self._modes[0], _band(count)]()
        actions: Tensor = self._actions.to("cpu", copy=True)
        return actions

    def require_agreement(self) -> float:
        """Compare every graph with the plain operations. Gives the worst error in the actions."""
        return max(self._probe(band) for band in {band for _, band in self._graphs})

    def _run(self, mode: Mode | None, count: int) -> None:
        images, tokens, token_mask = self._observation
        observation = Observation(images, tokens[:, :count], token_mask[:, :count])
        guide = mode and Guide(self._wanted, self._weights, mode, self._rtc.max_gain)
        # The backward pass must stay on the thread that is recording.
        with torch.autograd.set_multithreading_enabled(False):
            actions = sample(
                self._model, observation, self._noise, guide, Fused(), self._modulations
            )
        self._actions.copy_(actions)

    def _probe(self, band: int) -> float:
        """Padding and guidance are judged apart, as their faults may barely move the actions."""
        random, config = torch.Generator().manual_seed(band), self._model.config
        images = torch.randint(256, self._observation.images.shape, generator=random)
        prompt = torch.randint(
            config.vocabulary, (1, band - PROMPT_BAND_TOKENS // 2), generator=random
        )
        observation = Observation(images, prompt, prompt >= 0)
        noise, nudge = torch.randn(2, *self._noise.shape, generator=random)

        def both(guide: Guide | None) -> tuple[Tensor, Tensor]:
            device = self._noise.device
            on_device = observation.to(device), noise.to(device), guide and guide.to(device)
            return self(observation, noise, guide), sample(self._model, *on_device).cpu()

        def require(what: str, seen: Tensor, expected: Tensor, limit: float) -> float:
            if not (error := float((seen - expected).norm() / expected.norm())) <= limit:
                raise PolicyError(
                    f"The tuned engine's {what} is off by {error:.1%} on a probe, so it will not "
                    "serve. Use --engine plain."
                )
            return error

        tuned, plain = both(None)
        self._observation.tokens.copy_((self._observation.tokens + 1) % config.vocabulary)
        require("padding", self(observation, noise, None), tuned, MAX_PADDING_ERROR)
        for mode in self._rtc.modes:
            rtc = replace(self._rtc, modes=(mode,))
            delay_steps = rtc.trained_delay_steps if mode == "trained" else config.chunk_steps // 10
            guide = rtc.guide(
                plain + nudge / 2, config.chunk_steps // 2, config.action_width, delay_steps
            )
            guided, expected = both(guide)
            require(f"{mode} RTC", guided - tuned, expected - plain, MAX_GUIDANCE_ERROR)
        return require("chunk", tuned, plain, MAX_ACTION_ERROR)


def _band(tokens: int) -> int:
    return -(-tokens // PROMPT_BAND_TOKENS) * PROMPT_BAND_TOKENS


def _recorder() -> Callable[[Callable[[], None]], Callable[[], None]]:
    """Its graphs share their memory, since only one runs at a time and none keeps a result."""
    pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def record(run: Callable[[], None]) -> Callable[[], None]:
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            run()  # kernels compile, and cuBLAS sets itself up, outside the recording
        graph = torch.cuda.CUDAGraph()
        # Local to this thread, as another may be serving the last checkpoint meanwhile.
        with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            run()
        return graph.replay

    return record
