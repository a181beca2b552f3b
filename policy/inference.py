"""From one observation, in the robot's units, to one chunk of targets."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evorl.policy.checkpoint import Checkpoint
from evorl.policy.flow import sample, step_modulations
from evorl.policy.model import Observation
from evorl.policy.prompt import with_advantage
from evorl.policy.rtc import Guide, Rtc
from evorl.spec.arrays import Image, Vector
from evorl.spec.errors import PolicyError
from evorl.spec.interface import Interface
from evorl.spec.views import View

Sampler = Callable[[Observation, Tensor, Guide | None], Tensor]


class Query(NamedTuple):
    """Images and states are of each moment that the policy looks at, with the present last."""

    images: list[list[Image]]  # in the order of the policy's cameras
    states: Vector
    task: str
    prefix: Vector  # the unplayed rest of the last chunk, as absolute targets, if any
    delay_steps: int
    seed: int

    def noise(self, shape: tuple[int, ...]) -> Tensor:
        """It depends on nothing global, which a checkpoint that is loading could be changing."""
        generator = torch.Generator().manual_seed(self.seed)
        return torch.randn(shape, generator=generator, dtype=torch.float32)


class Answer(NamedTuple):
    actions: Vector
    joining: str  # how it was joined to the prefix


class Policy(ABC):
    id: str = ""
    interface: Interface
    views: dict[str, View]
    chunk_steps: int
    moments: int = 1
    is_advantage_conditioned: bool = False

    @abstractmethod
    def infer(self, query: Query) -> Answer: ...

    def warm_up(self, state: Vector) -> None:
        """The first call is slow, and no robot should be waiting on it."""
        images = [np.zeros((it.height_px, it.width_px, 3), np.uint8) for it in self.views.values()]
        states = np.tile(state, (self.moments, 1))
        answer = self.infer(Query([images] * self.moments, states, "", state[None], 1, 0))
        if not np.isfinite(answer.actions).all():
            raise PolicyError("The checkpoint gives actions that are not numbers.")

    def _task(self, query: Query) -> str:
        return with_advantage(query.task) if self.is_advantage_conditioned else query.task


class Pi05Policy(Policy):
    def __init__(
        self, checkpoint: Checkpoint, rtc: str = "auto", *, is_tuned: bool = False
    ) -> None:
        card, model = checkpoint.card, checkpoint.model.eval().requires_grad_(False)
        self.interface, self.chunk_steps = card.interface, card.model.chunk_steps
        self.views = dict.fromkeys(card.interface.cameras, card.view)
        self.is_advantage_conditioned = card.is_advantage_conditioned
        self._model, self._view, self._transforms = model, card.view, checkpoint.transforms
        self._rtc = Rtc.named(rtc, card.trained_delay_steps)
        self._sample = self._tuned_sampler() if is_tuned else self._plain_sampler()
        self.warm_up(np.array(card.normalisation.state.low))

    def infer(self, query: Query) -> Answer:
        config, transforms, states = self._model.config, self._transforms, query.states[-1:]
        images = np.stack([self._fitted(image) for image in query.images[-1]])
        observation = transforms.observation(images[None], [self._task(query)], states)
        shape, joints = (1, config.chunk_steps, config.action_width), states.shape[1]
        noise = query.noise(shape)
        prefix = transforms.encode_actions(query.prefix.reshape(1, -1, joints), states)
        guide = self._rtc.guide(prefix, len(query.prefix), joints, query.delay_steps)
        actions = transforms.decode_actions(self._sample(observation, noise, guide), states)
        return Answer(actions[0], guide.mode if guide else "none")

    def _fitted(self, image: Image) -> NDArray[Any]:
        """A robot sends it fitted. Any other is scaled without rounding, as LeRobot does."""
        is_fitted = image.shape[:2] == (self._view.height_px, self._view.width_px)
        return image if is_fitted else self._view.of(image.astype(np.float32))

    def _plain_sampler(self) -> Sampler:
        model = self._model
        device, modulations = model.action_in.weight.device, step_modulations(model)

        def plain(observation: Observation, noise: Tensor, guide: Guide | None) -> Tensor:
            inputs = observation.to(device), noise.to(device), guide and guide.to(device)
            return sample(model, *inputs, modulations=modulations)

        return plain

    def _tuned_sampler(self) -> Sampler:
        try:
            from evorl.policy.engine.replay import Engine

            engine = Engine(self._model, len(self.views), self._rtc)
            engine.require_agreement()
        except (torch.OutOfMemoryError, PolicyError):
            raise
        except Exception as error:  # Triton, its C compiler and CUDA each raise their own
            raise PolicyError(
                f"The tuned engine cannot run here ({error}). Use --engine plain."
            ) from error
        return engine
