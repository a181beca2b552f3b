"""Time each command and page as a user runs it, on a workspace and on one ten times as large.

python -m benchmarks.commands [--episodes 10] [--only REGEX] [--recordings FOLDER]

A workspace has `--episodes` each of demonstrations, a policy's episodes and trials: copies of a few
that are first recorded on the simulated PiperX. Training takes few steps, so that what is left is
the work that grows with the data, and every command starts with an empty cache.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from playwright.sync_api import Page

from benchmarks.copies import grow
from benchmarks.footage import peak_mb
from evorl.cli.checkpoint import find_checkpoint
from evorl.cli.collect import DEMO_CHECKPOINT, own_server
from evorl.episodes.dataset import Dataset
from tests.browser import LAPTOP, chromium

DAY, BOTH = "datasets/day", "--dataset datasets/shown --dataset datasets/day"
COLLECT = "collect --rig sim-piperx --task 'Insert the screw'"
SCRIPTED = f"{COLLECT} --operator scripted --lockstep"
EVAL = f"eval {DEMO_CHECKPOINT} rival --task sim-insertion --rig sim-piperx --lockstep"
FEW_STEPS = f"--from {DEMO_CHECKPOINT} --steps 5"
# In this order, as some read what earlier ones wrote.
COMMANDS = {
    "--help": "--help",
    "doctor": "doctor --rig sim-piperx",
    "park": "park --rig sim-piperx",
    "keys": "keys keys",
    "swap": "swap rival --policy {policy}",
    "dataset info": f"dataset info {DAY}",
    "dataset info --csv": f"dataset info {DAY} --csv",
    "dataset label, one": f"dataset label {DAY} --episode 3 --quality 2",
    "dataset label, all": f"dataset label {DAY} --episode 0-{{last}} --quality 4",
    "dataset label --csv": f"dataset label {DAY} --csv 'dataset info --csv.out'",
    "dataset publish": f"dataset publish {DAY}",
    "dataset check": f"dataset check {DAY}",
    "dataset export": "dataset export datasets/shown exported",
    "dataset export, corrections": f"dataset export {DAY} fixes --only corrections",
    "dataset import": "dataset import exported imported --units degrees",
    "report": "report . --html report.html",
    "value": f"value {BOTH} --output value --encoder tiny --steps 5",
    "select": f"select {BOTH} --value value --output scores --force",
    "train": f"train {BOTH} --method evorl --scores scores --output trained {FEW_STEPS}",
    "round": f"round . {FEW_STEPS} --value-steps 5 --force",
    "collect, one more": f"{SCRIPTED} --dataset {DAY} --policy {{policy}} --episodes 1",
    "eval, two more": f"{EVAL} --dataset datasets/trials --policy {{policy}} --trials {{more}}",
}
HAS_VIDEOS = "[...document.querySelectorAll('video')].every((it) => it.readyState > 1)"
HAS_VIEWS = "document.querySelector('#cameras > :last-child canvas')?.width == 320"


class Figures(NamedTuple):
    time_s: float
    cpu_s: float | None = None
    memory_mb: float | None = None  # at its peak, without its other processes


class Stopwatch:
    """Runs commands in one folder, and keeps each one's figures."""

    def __init__(self, folder: Path, only: str = "") -> None:
        self.folder, self._only = folder, only
        self.figures: dict[str, Figures] = {}

    def wants(self, name: str) -> bool:
        return bool(re.search(self._only, name))

    def run(self, name: str, words: str) -> None:
        start_s, cpu_s, memory_mb = time.monotonic(), children_cpu_s(), 0.0
        with self._started(name, words) as process:
            while process.poll() is None:
                with suppress(IndexError):  # it has just ended
                    memory_mb = peak_mb(process.pid)
                time.sleep(0.005)
            if process.returncode:
                sys.exit(f"evorl {words} failed:\n{self._printed(name)}")
            self.figures[name] = Figures(
                time.monotonic() - start_s, children_cpu_s() - cpu_s, memory_mb
            )

    @contextmanager
    def serving(self, name: str, words: str, *awaited: str) -> Iterator[str]:
        """Timed until it has printed all that is awaited. Gives what the first pattern found."""
        start_s = time.monotonic()
        with self._started(name, words) as process:
            while not all(found := [re.search(it, self._printed(name)) for it in awaited]):
                if process.poll() is not None:
                    sys.exit(f"evorl {words} ended:\n{self._printed(name)}")
                time.sleep(0.005)
            self.figures[name] = Figures(time.monotonic() - start_s, None, peak_mb(process.pid))
            yield found[0][0]

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start_s = time.monotonic()
        yield
        self.figures[name] = Figures(time.monotonic() - start_s)

    @contextmanager
    def _started(self, name: str, words: str) -> Iterator[subprocess.Popen]:
        line = [sys.executable, "-m", "evorl", *shlex.split(words)]
        with tempfile.TemporaryDirectory() as cache, (self.folder / f"{name}.out").open("w") as out:
            line += ["--cache", cache] * (line[3] in ("value", "select", "train", "round"))
            files = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": out}
            with subprocess.Popen(line, cwd=self.folder, **files) as process:
                try:
                    yield process
                finally:
                    process.terminate()

    def _printed(self, name: str) -> str:
        return (self.folder / f"{name}.out").read_text()


def children_cpu_s() -> float:
    return os.times().children_user + os.times().children_system


def record(folder: Path, policy: str) -> None:
    watch = Stopwatch(folder)
    shutil.copytree(find_checkpoint(DEMO_CHECKPOINT), folder / "rival")
    watch.run("shown", f"{SCRIPTED} --dataset datasets/shown --episodes 5")
    watch.run("day", f"{SCRIPTED} --dataset {DAY} --policy {policy} --episodes 5 --seed 100")
    watch.run("trials", f"{EVAL} --dataset datasets/trials --policy {policy} --trials 1")


def time_review(watch: Stopwatch, page: Page, last: int) -> None:
    def opened(episode: int) -> None:
        page.wait_for_function(f"title.textContent == 'Episode {episode}' && {HAS_VIDEOS}")

    with watch.serving("review, until ready", f"review {DAY} --no-browser", r"http\S+") as url:
        with watch.timing("review page: open"):
            page.goto(url)
            opened(0)
        with watch.timing("review page: next episode"):
            page.keyboard.press("j")
            opened(1)
        with watch.timing("review page: label"):
            page.keyboard.press("m")
            page.wait_for_function("mistakes.textContent == 1")
        with watch.timing("review page: search"):
            page.keyboard.type(f"/{last}\n")
            opened(last)
        page.goto("about:blank")


def time_console(watch: Stopwatch, page: Page, policy: str) -> None:
    words, awaited = f"{COLLECT} --dataset {DAY} --policy {policy}", (r"http\S+", "are ready")
    with watch.serving("collect, until ready", words, *awaited) as url:
        with watch.timing("console page: open"):
            page.goto(url)
            page.wait_for_function(HAS_VIEWS)
        page.goto("about:blank")


def time_all(watch: Stopwatch, episodes: int, policy: str, page: Page) -> None:
    for root in (watch.folder / "datasets").iterdir():
        grow(Dataset(root), episodes, lambda index: {"scene": f"copy {index}"})
    facts = {"policy": policy, "last": episodes - 1, "more": episodes // 2 + 1}
    for name, words in COMMANDS.items():
        if watch.wants(name):
            watch.run(name, words.format(**facts))
    if watch.wants("serve"):
        words = f"serve {DEMO_CHECKPOINT} --bind ipc://{watch.folder}/policy"
        with watch.serving("serve, until ready", words, "Serving"):
            pass
    if watch.wants("report"):
        with watch.timing("report page: open"):
            page.goto((watch.folder / "report.html").as_uri())
    if watch.wants("review"):
        time_review(watch, page, episodes - 1)
    if watch.wants("console"):
        time_console(watch, page, policy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=10, help="an even number, from 6")
    parser.add_argument("--only", default="", help="a pattern of the names to time")
    parser.add_argument("--recordings", type=Path, help="where to keep them for the next run")
    arguments, rows = parser.parse_args(), defaultdict(list)
    sizes = arguments.episodes, 10 * arguments.episodes
    with (
        tempfile.TemporaryDirectory() as scratch,
        own_server(DEMO_CHECKPOINT) as policy,
        chromium() as browser,
    ):
        recordings = arguments.recordings or Path(scratch, "recordings")
        if not recordings.exists():
            record(recordings, policy)
        for episodes in sizes:
            folder = shutil.copytree(recordings, Path(scratch, str(episodes)))
            watch = Stopwatch(folder, arguments.only)
            time_all(watch, episodes, policy, browser.new_page(viewport=LAPTOP, bypass_csp=True))
            for name, figures in watch.figures.items():
                rows[name].append(figures)
    print(f"| | {sizes[0]:,} episodes | {sizes[1]:,} episodes | CPU | Memory |\n{'|---' * 5}|")
    for name, (small, (large_s, cpu_s, memory_mb)) in rows.items():
        cpu = f"{cpu_s:.1f} s" if cpu_s else ""
        memory = f"{memory_mb:,.0f} MB" if memory_mb else ""
        print(f"| {name} | {small.time_s:.2f} s | {large_s:.2f} s | {cpu} | {memory} |")


if __name__ == "__main__":
    main()
