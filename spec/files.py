"""Putting a file in place for good."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evorl.spec.errors import EvorlError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EvorlError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def new_folder(folder: Path, scratch_in: Path | None = None) -> Iterator[Path]:
    """Gives a place to fill. The folder appears whole or not at all."""
    with writing(folder):
        make_folder(folder.parent)
        with tempfile.TemporaryDirectory(dir=scratch_in or folder.parent, prefix=".saving-") as it:
            (staged := Path(it) / "folder").mkdir()
            yield staged
            for path in (*staged.rglob("*"), staged):
                sync(path)
            staged.rename(folder)
            sync(folder.parent)


def write_whole(path: Path, content: bytes) -> None:
    """After a crash, the file is either as it was or as it should be."""
    make_folder(path.parent)
    staged = path.with_name(f".{path.name}.partial")
    staged.write_bytes(content)
    install(staged, path)


def install(staged: Path, path: Path) -> None:
    """Move a finished file into place, whole or not at all."""
    make_folder(path.parent)
    sync(staged)
    staged.replace(path)
    sync(path.parent)


def make_folder(folder: Path) -> None:
    """So that it outlasts a power cut, as do any new ones above it."""
    if not folder.is_dir():
        make_folder(folder.absolute().parent)
        folder.mkdir(exist_ok=True)
        sync(folder.absolute().parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
