"""The product's commands as steps, which skip what is already done."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path

import yaml

from benchmarks.paper.steps import Made, Steps
from evorl.cli.collect import own_server
from evorl.episodes.dataset import Dataset
from evorl.episodes.layout import Layout
from evorl.evaluation.metrics import counts

HERE = Path(__file__).parent
TASK = HERE / "task.yaml"
USUAL_DELAY_S = 0.1


class Lab:
    def __init__(self, root: Path, jobs: int) -> None:
        self._root, self._steps = root, Steps(jobs)
        self._instruction = yaml.safe_load(TASK.read_text())["instruction"]
        self._rigs: dict[float, Path] = {}
        (root / "logs").mkdir(parents=True, exist_ok=True)
        os.environ["OMP_NUM_THREADS"] = "1"  # two jobs of one thread beat one of two

    def close(self) -> None:
        self._steps.close()

    def collect(self, name: str, episodes: int, scene: int, policy: Made | None = None) -> Made:
        """Demonstrations, or a policy with the scripted operator's corrections."""
        rig = self.rig(USUAL_DELAY_S)

        def work(output: Path) -> None:
            if (left := episodes - _episodes_in(output)) > 0:
                with own_server(str(policy.path)) if policy else nullcontext() as server:
                    self._run(output, "collect", *self._recording(output, rig, scene, left, server))

        return self._step(f"datasets/{name}", [policy], work)

    def collect_for(self, name: str, as_long_as: Made, scene: int) -> Made:
        """Demonstrations, until they have taken as long as another dataset did."""
        rig = self.rig(USUAL_DELAY_S)

        def work(output: Path) -> None:
            while (left := _frames_in(as_long_as.path) - _frames_in(output)) > 0:
                count = max(1, left // 150)  # few demonstrations are longer
                self._run(output, "collect", *self._recording(output, rig, scene, count, None))

        return self._step(f"datasets/{name}", [as_long_as], work)

    def train(self, name: str, datasets: Sequence[Made], *options: object) -> Made:
        """One round, in a workspace of its own. An option may be another step's folder."""
        workspace = self._root / "workspaces" / name
        steps = [it for it in options if isinstance(it, Made)]
        words = [it.path if isinstance(it, Made) else it for it in options]

        def work(output: Path) -> None:
            if not output.exists():
                for dataset in datasets:
                    _link(workspace / "datasets" / dataset.path.name, dataset.path)
                self._run(output, "round", workspace, *words, "--no-pictures")
                _link(output, workspace / "checkpoints" / "round-1")

        return self._step(f"checkpoints/{name}", [*datasets, *steps], work)

    def evaluate(
        self,
        name: str,
        policy: Made,
        scenes: range,
        rtc: str = "auto",
        delay_s: float = USUAL_DELAY_S,
    ) -> Made:
        rig = self.rig(delay_s)

        def work(output: Path) -> None:
            if _episodes_in(output) < len(scenes):
                with own_server(str(policy.path), "--rtc", rtc) as server:
                    where = "--rig", rig, "--lockstep", "--policy", server, "--dataset", output
                    what = "--task", TASK, "--seed", scenes.start, "--trials", len(scenes)
                    self._run(output, "eval", policy.path, *where, *what)

        return self._step(f"trials/{name}", [policy], work)

    def _recording(
        self, output: Path, rig: Path, scene: int, episodes: int, server: str | None
    ) -> list[object]:
        return [
            *("--rig", rig, "--operator", "scripted", "--lockstep", "--dataset", output),
            *("--task", self._instruction, "--seed", scene, "--episodes", episodes),
            *(("--policy", server) if server else ()),
        ]

    def rig(self, delay_s: float) -> Path:
        if delay_s not in self._rigs:
            rig = yaml.safe_load((HERE / "rig.yaml").read_text())
            rig["sim"]["lockstep_delay_s"] = delay_s
            self._rigs[delay_s] = self._root / f"rig-{delay_s * 1000:.0f}ms.yaml"
            self._rigs[delay_s].write_text(yaml.safe_dump(rig, sort_keys=False))
        return self._rigs[delay_s]

    def _step(self, name: str, needs: Sequence[Made | None], work: Callable[[Path], None]) -> Made:
        return self._steps.add(self._root / name, filter(None, needs), work)

    def _run(self, output: Path, *arguments: object) -> None:
        command, began_s = [sys.executable, "-m", "evorl", *map(str, arguments)], time.monotonic()
        log = self._root / "logs" / f"{output.parent.name}-{output.name}.txt"
        with log.open("a") as file:
            print("$ evorl", *arguments, file=file, flush=True)
            if subprocess.run(command, stdout=file, stderr=file, check=False).returncode:
                raise SystemExit(f"evorl {arguments[0]} failed. See {log}.")
        print(f"{time.monotonic() - began_s:5.0f} s  {output}", file=sys.stderr, flush=True)


def _link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def _episodes_in(root: Path) -> int:
    return sum(map(counts, Dataset(root).episodes())) if Layout(root).card.exists() else 0


def _frames_in(root: Path) -> int:
    return Dataset(root).totals().total_frames if Layout(root).card.exists() else 0
