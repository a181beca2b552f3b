"""From one observation, in the robot's units, to one chunk of targets."""

from pathlib import Path

import numpy as np
import torch

from evorl.policy.checkpoint import checkpoint_id, load_checkpoint
from evorl.policy.flow import Guide, RtcMode, overlap_weights, sample
from evorl.spec.arrays import Image, Vector


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


class Policy:
    def __init__(self, folder: Path, rtc: RtcMode = "exact") -> None:
        checkpoint = load_checkpoint(folder)
        self.id, self.card = checkpoint_id(folder), checkpoint.card
        self._device, self._rtc = best_device(), rtc
        self._model = checkpoint.model.to(self._device).eval().requires_grad_(False)
        self._transforms = checkpoint.transforms
        self._warm_up()

    def infer(
        self, images: Image, task: str, state: Vector, prefix: Vector, delay_steps: int, seed: int
    ) -> Vector:
        """`prefix` is the unplayed rest of the last chunk, as absolute targets, if any."""
        config, states = self.card.model, state[None]
        observation = self._transforms.observation(images[None], [task], states)
        shape = (1, config.chunk_steps, config.action_width)
        noise = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
        guide = None
        if len(prefix) and self._rtc != "none":
            # Padded steps and padded joints carry no weight.
            weights = torch.zeros(shape)
            by_step = overlap_weights(
                config.chunk_steps, min(delay_steps, len(prefix)), len(prefix)
            )
            weights[0, :, : len(state)] = by_step[:, None]
            actions = self._transforms.encode_actions(prefix[None], states)
            guide = Guide(actions.to(self._device), weights.to(self._device), self._rtc == "exact")
        chunk = sample(self._model, observation.to(self._device), noise.to(self._device), guide)
        targets: Vector = self._transforms.decode_actions(chunk, states)[0]
        return targets

    def _warm_up(self) -> None:
        """The first call is slow, and no robot should be waiting on it."""
        size_px, state = (
            self.card.model.vision.image_px,
            np.array(self.card.normalisation.state.low),
        )
        images = np.zeros((len(self.card.interface.cameras), size_px, size_px, 3), np.uint8)
        self.infer(images, "", state, state[None], 1, 0)
