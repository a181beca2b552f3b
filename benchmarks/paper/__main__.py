"""The Evo-RL paper's experiments on the simulated insertion task. Run it again to resume.

python -m benchmarks.paper FOLDER [--jobs 2] [--only methods budgets chunking]
"""

import argparse
import os
from contextlib import closing
from pathlib import Path

from benchmarks.paper.experiments import EXPERIMENTS, Start
from benchmarks.paper.lab import Lab


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    arguments = parser.parse_args()
    with closing(Lab(arguments.folder.resolve(), arguments.jobs)) as lab:
        start = Start(lab)
        for table in [EXPERIMENTS[name](start) for name in arguments.only]:
            print(f"{table()}\n", flush=True)


if __name__ == "__main__":
    main()
