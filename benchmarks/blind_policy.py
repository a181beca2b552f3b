"""Train the small preset with every image black: what the joint state alone can do.

python benchmarks/blind_policy.py DATASET OUTPUT
"""

import argparse
from pathlib import Path

import numpy as np

from evorl.episodes.dataset import Dataset
from evorl.policy.config import PRESETS
from evorl.spec.views import View
from evorl.training import sft
from evorl.training.demonstrations import Demonstrations
from evorl.training.initial import new_checkpoint


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    dataset = Dataset(arguments.dataset)
    interface, size_px = dataset.card.interface, PRESETS["small"].vision.image_px
    data = Demonstrations([dataset], interface, View.square(size_px))
    checkpoint = new_checkpoint(PRESETS["small"], data, seed=0)
    shape = len(interface.cameras), size_px, size_px, 3
    data.reader.images = lambda frames: np.zeros((len(frames), *shape), np.uint8)
    *_, loss = sft.train(checkpoint, data, sft.RECIPES["small"])
    checkpoint.save(arguments.output)
    print(f"Saved {arguments.output}; last loss {loss:.4f}")


if __name__ == "__main__":
    main()
