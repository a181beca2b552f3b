"""The real nodes under random faults, judged by the simulator's own log.

python -m benchmarks.soak [--minutes 60] [--robot piperx] [--seed 0] [--folder NEW]

It needs `unshare`, `ip` and `tc`. A folder that holds a soak already is only judged again.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.soak.place import Place, isolate
from benchmarks.soak.report import report
from benchmarks.soak.session import soak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--robot", choices=["piperx", "so101"], default="piperx")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", type=Path)
    arguments = parser.parse_args()
    isolate()
    place = Place((arguments.folder or Path(tempfile.mkdtemp(prefix="soak-"))).resolve())
    print(f"The logs and the dataset are kept in {place.folder}.", flush=True)
    if not place.diary.exists():
        soak(place, arguments.robot, arguments.minutes, arguments.seed)
    sys.exit(not report(place))


if __name__ == "__main__":
    main()
