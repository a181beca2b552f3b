"""Train the small preset with every image black: what the joint state alone can do.

python benchmarks/blind_policy.py DATASET OUTPUT
"""

import argparse
from pathlib import Path

from evorl.episodes.dataset import Dataset
from evorl.policy.config import PRESETS
from evorl.training import sft
from evorl.training.demonstrations import Demonstrations
from evorl.training.initial import new_checkpoint


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    dataset = Dataset(arguments.dataset)
    data = Demonstrations([dataset], dataset.card.interface)
    checkpoint = new_checkpoint(PRESETS["small"], data, seed=0)
    black = data.empty_images(checkpoint.card.model.vision.image_px, arguments.output.parent)
    *_, loss = sft.train(checkpoint, data, black, sft.RECIPES["small"])
    checkpoint.save(arguments.output)
    print(f"Saved {arguments.output}; last loss {loss:.4f}")


if __name__ == "__main__":
    main()
