"""Train the small preset with every image black: what the joint state alone can do.

python benchmarks/blind_policy.py DATASET OUTPUT
"""

import argparse
from pathlib import Path

import numpy as np

from evorl.cli.learn import train
from evorl.episodes.reader import FrameReader


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    images = FrameReader.images
    FrameReader.images = lambda reader, frames: np.zeros_like(images(reader, frames))
    train([arguments.dataset], arguments.output)


if __name__ == "__main__":
    main()
