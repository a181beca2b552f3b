"""LeRobot's π0.5 as one of our checkpoints. LeRobot itself is not needed."""

from typing import Literal

import torch
from pydantic import BaseModel, Field, PositiveInt
from tokenizers import Tokenizer

from evorl.policy.checkpoint import Checkpoint, CheckpointCard
from evorl.policy.config import ModelConfig
from evorl.policy.lerobot import names
from evorl.policy.lerobot.folder import CONFIG, NORMALISER, RELATIVE, RESTORER, LeRobotFolder
from evorl.policy.model import MAX_TIME_PERIOD, MIN_TIME_PERIOD, Pi05
from evorl.policy.transforms import Normalisation
from evorl.policy.weights import CPU, WeightFiles
from evorl.spec.errors import PolicyError, first_line

PROMPT, TOKENIZER = "pi05_prepare_state_tokenizer_processor_step", "tokenizer_processor"
_KNOWN_STEPS = {NORMALISER, RESTORER, RELATIVE, PROMPT, TOKENIZER, "absolute_actions_processor"}
_KNOWN_STEPS |= {"rename_observations_processor", "to_batch_processor", "device_processor"}


class _Settings(BaseModel):
    """Those that change the actions. A value that we do not compute with is refused."""

    chunk_size: PositiveInt = 50
    num_inference_steps: PositiveInt = 10
    rtc_training_max_delay: int = Field(default=0, ge=0)
    use_visual_memory: Literal[False] = False
    use_proprioceptive_memory: Literal[False] = False
    min_period: float = Field(default=MIN_TIME_PERIOD, ge=MIN_TIME_PERIOD, le=MIN_TIME_PERIOD)
    max_period: float = Field(default=MAX_TIME_PERIOD, ge=MAX_TIME_PERIOD, le=MAX_TIME_PERIOD)


class LeRobotPi05:
    """Everything but the weights is checked at once."""

    def __init__(self, folder: LeRobotFolder) -> None:
        if (kind := folder.settings.type) != "pi05":
            raise PolicyError(f"{folder.path} is a {kind}. Only π0.5 can be converted.")
        self._folder, self._settings = folder, folder.read(_Settings, CONFIG)
        self._require_known_processing()
        self.tokenizer = self._read_tokenizer()
        self._files = WeightFiles(folder.weight_paths, names.current_name)
        self.config = self._read_sizes()

    def model(self, device: torch.device = CPU, products: torch.dtype = torch.float32) -> Pi05:
        def parts_of(ours: str) -> list[str]:
            is_tied_away = ours == "embedding.weight" and names.EMBEDDING not in self._files.shapes
            return [names.TEXT_HEAD] if is_tied_away else names.parts_of(ours)

        return self._files.model(self.config, device, products, parts_of, names.UNUSED)

    def checkpoint(
        self, device: torch.device = CPU, products: torch.dtype = torch.float32
    ) -> Checkpoint:
        return Checkpoint(self.card(), self.model(device, products), self.tokenizer)

    def card(self) -> CheckpointCard:
        folder, interface = self._folder, self._folder.interface()
        state, action = folder.ranges()
        relative = folder.relative_joints()
        card = CheckpointCard(
            model=self.config,
            interface=interface,
            normalisation=Normalisation(state=state, action=action, relative=relative),
            image_fit="bilinear",
            trained_delay_steps=self._settings.rtc_training_max_delay,
            tasks=[],
        )
        return card.model_copy(update=dict(folder.notes or {}) | {"interface": interface})

    def _require_known_processing(self) -> None:
        folder = self._folder
        problems = [f"has the step {name}" for name in folder.steps.keys() - _KNOWN_STEPS]
        problems += [f"lacks the step {name}" for name in {PROMPT, TOKENIZER} - folder.steps.keys()]
        if not folder.step(PROMPT).get("include_state_in_prompt", True):
            problems.append("leaves the state out of the prompt")
        if folder.step(NORMALISER).get("norm_map", {}).get("VISUAL", "IDENTITY") != "IDENTITY":
            problems.append("normalises its images")
        order = [name for name in folder.steps if name in (RELATIVE, NORMALISER, PROMPT)]
        if PROMPT in order[:-1] or (folder.step(RELATIVE).get("enabled") and order[0] != RELATIVE):
            problems.append("has its steps in another order")
        if problems:
            raise PolicyError(f"The processing in {folder.path} {problems[0]}, unlike π0.5's.")

    def _read_tokenizer(self) -> Tokenizer:
        from transformers import AutoTokenizer

        folder = self._folder
        name = folder.source.tokenizer or folder.step(TOKENIZER).get("tokenizer_name", "tokenizer")
        is_beside = (folder.path / name).is_dir() or name == "tokenizer"
        try:
            theirs = AutoTokenizer.from_pretrained(
                folder.path / name if is_beside else name, trust_remote_code=False
            )
            tokenizer = Tokenizer.from_str(theirs.backend_tokenizer.to_str())
        except Exception as error:  # the library raises its HTTP client's errors too
            raise PolicyError(
                f"{folder.source.location} needs the tokenizer {name}, which cannot be had "
                f"({first_line(error)}). Accept its licence on the Hub and run "
                "`hf auth login`, or name a folder that has it with --tokenizer."
            ) from error
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    def _read_sizes(self) -> ModelConfig:
        try:
            return names.sizes_in(
                self._files.shapes,
                chunk_steps=self._settings.chunk_size,
                flow_steps=self._settings.num_inference_steps,
                max_prompt_tokens=self._folder.step(TOKENIZER).get("max_length", 200),
            )
        except (KeyError, ValueError, TypeError) as error:
            cause = f"Missing: {error.args[0]}" if isinstance(error, KeyError) else error
            raise PolicyError(f"{self._files.path} is not a π0.5. {cause}.") from error
