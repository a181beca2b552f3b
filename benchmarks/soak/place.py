"""Where a soak runs: its folder, and a disk, a /dev/shm and a loopback that are its alone."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

DISK_MB = 1500
INSIDE = "EVORL_SOAK_INSIDE"


@dataclass(frozen=True)
class Place:
    folder: Path

    @property
    def devices(self) -> Path:
        return self.folder / "devices"

    @property
    def rig(self) -> Path:
        return self.folder / "rig.yaml"

    @property
    def disk(self) -> Path:
        return self.folder / "disk"

    @property
    def dataset(self) -> Path:
        """Where it is copied at the end, since the small disk goes with the soak."""
        return self.folder / "dataset"

    @property
    def simulator_log(self) -> Path:
        return self.folder / "simulator.jsonl"

    @property
    def diary(self) -> Path:
        return self.folder / "diary.jsonl"

    def furnish(self) -> None:
        assert os.environ.get(INSIDE)
        self.disk.mkdir(parents=True)
        for path in (self.disk, "/dev/shm"):
            subprocess.run(["mount", "-t", "tmpfs", f"-osize={DISK_MB}m", "soak", path], check=True)
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        (self.folder / "tmp").mkdir()
        os.environ["TMPDIR"] = str(self.folder / "tmp")

    def keep_dataset(self) -> None:
        shutil.copytree(self.disk / "dataset", self.dataset)


def isolate() -> None:
    """Start this command again in its own namespaces, so that no fault reaches anything else."""
    if not os.environ.get(INSIDE):
        unshare = ["unshare", "--mount", "--net", *["--map-root-user"] * bool(os.geteuid())]
        command = [*unshare, sys.executable, "-m", __package__, *sys.argv[1:]]
        os.execvpe("unshare", command, os.environ | {INSIDE: "1"})
