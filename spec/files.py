"""Putting a file in place for good."""

import os
from pathlib import Path


def write_whole(path: Path, content: bytes) -> None:
    """After a crash, the file is either as it was or as it should be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.with_name(f".{path.name}.partial")
    staged.write_bytes(content)
    install(staged, path)


def install(staged: Path, path: Path) -> None:
    """Move a finished file into place, whole or not at all."""
    new_folders = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    sync(staged)
    staged.replace(path)
    for entry in (path, *new_folders):
        sync(entry.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
