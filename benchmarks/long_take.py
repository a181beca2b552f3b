"""The recorder's and the encoder's peak memory over a short take and an hour's.

python -m benchmarks.long_take TOP LEFT RIGHT [--minutes 1 10 60]

It runs as fast as it can, and an hour needs 30 GB of disk.
"""

import tempfile
from pathlib import Path

from benchmarks.footage import FPS, Studio, in_a_new_process, jpegs_of, parser_with_videos, peak_mb
from evorl.episodes.dataset import Dataset
from evorl.episodes.publish import publish_all


def record(root: Path, jpegs: dict, frames: int) -> float:
    Studio(root, jpegs).record(frames)
    return peak_mb()


def encode(root: Path) -> float:
    publish_all(Dataset(root))
    return peak_mb()


def main() -> None:
    parser = parser_with_videos(__doc__)
    parser.add_argument("--minutes", type=int, nargs="+", default=[1, 10, 60])
    arguments = parser.parse_args()
    jpegs = jpegs_of(arguments.videos)
    for minutes in arguments.minutes:
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            recorder_mb = in_a_new_process(record, root, jpegs, minutes * 60 * FPS)
            encoder_mb = in_a_new_process(encode, root)
            (card,) = Dataset(root).episodes()
            print(
                f"{minutes} min, {card.frames} frames, {card.outcome}: "
                f"recorder {recorder_mb:.0f} MB, encoder {encoder_mb:.0f} MB"
            )


if __name__ == "__main__":
    main()
