"""How a new chunk is joined to the unplayed rest of the last one."""

from dataclasses import dataclass
from math import e
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from evorl.spec.errors import PolicyError

Mode = Literal["exact", "identity", "trained"]

MAX_GAIN = 5.0


class Guide(NamedTuple):
    """What the new chunk should agree with, and how much, by step and joint."""

    actions: Tensor
    weights: Tensor  # in the trained mode, any step with a weight is held as it is
    mode: Mode
    max_gain: float = MAX_GAIN

    def to(self, device: torch.device) -> "Guide":
        return self._replace(actions=self.actions.to(device), weights=self.weights.to(device))


def overlap_weights(
    chunk_steps: int, delay_steps: int, overlap_steps: int, *, is_linear: bool = False
) -> Tensor:
    """1 for steps that play during inference, fading to 0 where the overlap ends."""
    steps, delay_steps = torch.arange(chunk_steps).float(), min(delay_steps, overlap_steps)
    closeness = ((overlap_steps - steps) / (overlap_steps - delay_steps + 1)).clamp(0, 1)
    return closeness if is_linear else closeness * closeness.expm1() / (e - 1)


@dataclass(frozen=True)
class Rtc:
    modes: tuple[Mode, ...]  # the first that can take the delay is used
    max_gain: float = MAX_GAIN
    is_linear: bool = False
    max_overlap_steps: int | None = None
    guides_padding: bool = False
    trained_delay_steps: int = 0

    @classmethod
    def named(cls, name: str, trained_delay_steps: int) -> "Rtc":
        """`trained_delay_steps` is the longest delay that the checkpoint was trained with."""
        if name == "trained" and not trained_delay_steps:
            raise PolicyError("This checkpoint was not trained with RTC. Leave out --rtc trained.")
        if name == "lerobot":
            return cls(("identity",), 10, is_linear=True, max_overlap_steps=10, guides_padding=True)
        modes: dict[str, tuple[Mode, ...]] = {
            "auto": ("trained", "identity") if trained_delay_steps else ("identity",),
            "trained": ("trained",),
            "exact": ("exact",),
            "identity": ("identity",),
            "none": (),
        }
        return cls(modes[name], trained_delay_steps=trained_delay_steps)

    def overlap_steps(self, chunk_steps: int, unplayed_steps: int, delay_steps: int) -> int:
        """The old chunk's pull ends where the next one will take over, if the pace holds.

        Any longer, and a plan that is replaced often would be handed on from chunk to chunk,
        whatever the cameras show.
        """
        played_steps = chunk_steps - unplayed_steps
        return min(unplayed_steps, self.max_overlap_steps or delay_steps + played_steps)

    def guide(self, actions: Tensor, steps: int, joints: int, delay_steps: int) -> Guide | None:
        """`actions` is a padded chunk, in which this many steps and joints are real."""
        if not (steps and self.modes):
            return None
        delay_steps, weights = min(delay_steps, steps), torch.zeros_like(actions)
        mode = self.modes[0 if delay_steps <= self.trained_delay_steps else -1]
        if mode != "trained":
            overlap = self.overlap_steps(actions.shape[1], steps, delay_steps)
            fade = overlap_weights(actions.shape[1], delay_steps, overlap, is_linear=self.is_linear)
            weights[..., : None if self.guides_padding else joints] = fade[:, None]
        elif delay_steps <= self.trained_delay_steps:
            weights[:, :delay_steps] = 1
        else:
            raise PolicyError(
                f"the delay is {delay_steps} steps, and the checkpoint was trained for at most "
                f"{self.trained_delay_steps}; serve it with --rtc auto"
            )
        return Guide(actions, weights, mode, self.max_gain)
