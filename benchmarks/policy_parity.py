"""The full-size π0.5 against LeRobot's, from a checkpoint that LeRobot saves from random weights.

python -m benchmarks.policy_parity FOLDER

Both start from raw 640×480 images, a state, the task's text and the same noise. It needs 20 GB of
memory, and 17 GB in the folder, where it keeps what it has done so far.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.policies.factory import make_pre_post_processors
from lerobot.policies.pi05.configuration_pi05 import PI05Config
from lerobot.policies.pi05.modeling_pi05 import PI05Policy
from lerobot.policies.rtc.configuration_rtc import RTCConfig

from benchmarks.footage import in_a_new_process
from evorl.policy.inference import Pi05Policy
from evorl.policy.loading import Stored
from evorl.policy.weights import WeightFiles
from evorl.spec.source import CheckpointSource
from tests.policy import theirs

CASES = {
    "none": ("none", None, 0),
    "identity": ("lerobot", RTCConfig(), 40),
    "trained": ("trained", RTCConfig(mode="trained"), 40),
}
QUERIES = {name: theirs.query(it[2], 4, (480, 640)) for name, it in CASES.items()}


class Lean(theirs.Reference):
    """LeRobot's own loader holds the weights twice."""

    def __init__(self, folder: Path, dtype: torch.dtype) -> None:
        config = PreTrainedConfig.from_pretrained(folder)
        config.dtype, config.device = dtype, "cpu"
        self.policy = PI05Policy(config).eval().requires_grad_(False)
        self.before, self.after = make_pre_post_processors(config, folder)
        files, weights = WeightFiles([folder / "model.safetensors"]), self.policy.state_dict()
        files.require_exactly(set(weights))
        for name, weight in weights.items():
            weight.copy_(files[name])


def linear(inputs, weight, bias=None, plain=torch.nn.functional.linear):
    """A bfloat16 product's own rounding, ten times as fast where the CPU has no such unit."""
    return plain(inputs.float(), weight.float(), None if bias is None else bias.float()).to(
        weight.dtype
    )


torch.nn.functional.linear = linear


def save(folder: Path) -> None:
    tokenizer = theirs.save_tokenizer(folder / "words")
    settings = {"text_tokenizer_name": tokenizer, "rtc_training_max_delay": 6}
    theirs.save(folder, PI05Config(**theirs.features() | settings))


def lerobot(folder: Path, dtype: torch.dtype) -> dict:
    reference = Lean(folder, dtype)
    return {name: reference.actions(QUERIES[name], it[1]) for name, it in CASES.items()}


def evorl(folder: Path, dtype: torch.dtype) -> dict:
    source = CheckpointSource(location=str(folder), rig=theirs.RIG)
    checkpoint = Stored(source).checkpoint(products=dtype)
    Pi05Policy.warm_up = lambda *_: None  # it would double the time
    return {
        name: Pi05Policy(checkpoint, it[0]).infer(QUERIES[name]).actions
        for name, it in CASES.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    if not (folder / "policy_postprocessor.json").exists():
        in_a_new_process(save, folder)
    print("Against LeRobot in float32, in actions whose range is about ±1:")
    for dtype in (torch.float32, torch.bfloat16):
        for run in (lerobot, evorl):
            if not (path := folder / f"{run.__name__}-{dtype}.npz").exists():
                np.savez(path, **in_a_new_process(run, folder, dtype))
            seen, expected = np.load(path), np.load(folder / f"lerobot-{torch.float32}.npz")
            for name in CASES if (run, dtype) != (lerobot, torch.float32) else ():
                errors = seen[name] - expected[name]
                worst, typical = np.abs(errors).max(), np.sqrt(np.square(errors).mean())
                print(
                    f"{run.__name__:8} {dtype!s:15} {name:9} worst {worst:.1e}, rms {typical:.1e}"
                )


if __name__ == "__main__":
    main()
