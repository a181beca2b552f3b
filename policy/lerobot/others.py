"""SmolVLA, π0, ACT and diffusion policies, run by LeRobot's own classes and processors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from evorl.policy.devices import best_device
from evorl.policy.inference import Answer, Policy, Query
from evorl.policy.lerobot import building
from evorl.policy.lerobot.folder import STATE, LeRobotFolder
from evorl.policy.rtc import Rtc, overlap_weights
from evorl.spec.errors import PolicyError
from evorl.spec.tick import MAX_MOMENTS

TYPES = ("smolvla", "pi0", "act", "diffusion")


class LeRobotPolicy(Policy):
    """Those with no RTC have each chunk faded in from the last, so that no seam is a jump."""

    def __init__(self, folder: LeRobotFolder, rtc: str = "auto") -> None:
        if rtc in ("exact", "trained"):
            raise PolicyError(f"LeRobot's {folder.settings.type} has no {rtc} RTC. Use --rtc auto.")
        self.interface, self._keys = folder.interface(), folder.cameras()
        self._device, self._rtc = best_device(), Rtc.named(rtc, 0)
        self.is_advantage_conditioned = bool(folder.notes and folder.notes.is_advantage_conditioned)
        with building.explaining(folder):
            self._load(folder)
        config = self._policy.config
        self.views = {camera: building.view_of(config, key) for camera, key in self._keys.items()}
        self.moments = config.n_obs_steps
        self.chunk_steps = getattr(config, "chunk_size", config.n_action_steps)
        if self.moments > MAX_MOMENTS:
            raise PolicyError(
                f"It looks at {self.moments} frames, and a robot sends {MAX_MOMENTS}."
            )
        self.warm_up(np.array(folder.ranges()[0].low))

    def infer(self, query: Query) -> Answer:
        prefix = torch.tensor(query.prefix, dtype=torch.float32).reshape(-1, query.states.shape[1])
        is_guided = bool(len(prefix) and self._policy.supports_rtc() and self._rtc.modes)
        with torch.no_grad():
            batch = self._batch(query)
            options = self._guidance(prefix, query) if is_guided else {}
            if width := getattr(self._policy.config, "max_action_dim", None):
                options["noise"] = query.noise((1, self.chunk_steps, width)).to(self._device)
            elif self._policy.config.type == "diffusion":  # its scheduler draws noise of its own
                torch.manual_seed(query.seed)
            actions = self._after(self._policy.predict_action_chunk(batch, **options))[0].float()
        is_faded = bool(len(prefix) and self._rtc.modes and not is_guided)
        if is_faded:
            overlap = self._overlap_steps(query)
            weights = overlap_weights(len(prefix), query.delay_steps, overlap, is_linear=True)
            actions[: len(prefix)] = torch.lerp(actions[: len(prefix)], prefix, weights[:, None])
        joining = "identity" if is_guided else "fade" if is_faded else "none"
        return Answer(actions.double().numpy(), joining)

    def _load(self, folder: LeRobotFolder) -> None:
        config = building.read_config(folder, self._device)
        if config.type == "diffusion":  # all that it predicts, so that the queue outlasts a delay
            config.n_action_steps = config.horizon - config.n_obs_steps + 1
        if self._rtc.modes and hasattr(config, "rtc_config"):
            from lerobot.policies.rtc.configuration_rtc import RTCConfig

            gain, schedule = self._rtc.max_gain, "LINEAR" if self._rtc.is_linear else "EXP"
            schedules = type(RTCConfig.prefix_attention_schedule)
            config.rtc_config = RTCConfig(True, "guided", schedules[schedule], gain)
        self._before, self._after = building.stored_processors(folder, config)
        self._policy = building.filled_policy(folder, config)
        self._policy.to(self._device).eval().requires_grad_(False)

    def _batch(self, query: Query) -> dict[str, Any]:
        def processed(images: list[Any], state: Any) -> dict[str, Any]:
            observation: dict[str, Any] = {
                key: torch.from_numpy(image).permute(2, 0, 1).float() / 255
                for key, image in zip(self._keys.values(), images, strict=True)
            }
            observation |= {
                STATE: torch.tensor(state, dtype=torch.float32),
                "task": self._task(query),
            }
            return dict(self._before(observation))

        moments = list(map(processed, query.images, query.states))
        if self._policy.config.type != "diffusion":
            return moments[-1]
        keys = STATE, *self._keys.values()
        return {key: torch.stack([moment[key] for moment in moments], dim=1) for key in keys}

    def _guidance(self, prefix: Tensor, query: Query) -> dict[str, Any]:
        """The processors make the old targets relative to this state, and normalise them."""
        state = torch.tensor(query.states[-1], dtype=torch.float32)
        chunk = self._before({STATE: state, "task": query.task, "action": prefix[None]})["action"]
        return {
            "prev_chunk_left_over": chunk,
            "inference_delay": query.delay_steps,
            "execution_horizon": self._overlap_steps(query),
        }

    def _overlap_steps(self, query: Query) -> int:
        return self._rtc.overlap_steps(self.chunk_steps, len(query.prefix), query.delay_steps)
