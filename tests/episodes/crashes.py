"""A disk that shows what a crash would leave at each write, sync, rename and deletion.

It keeps two views: what the programs have done, and what they have synced. After a power cut a
file has its synced content, and a folder its synced entries. The kernel may have written more, so
some mixtures are tried too.
"""

import os
import stat
from pathlib import Path

from pyarrow.parquet import ParquetWriter

from evorl.episodes.journal import JournalWriter
from evorl.episodes.video import VideoWriter

STEPS = [(Path, name) for name in ("replace", "rename", "unlink", "write_bytes")]
STEPS += [(JournalWriter, "_add"), (ParquetWriter, "write_table"), (VideoWriter, "close")]


class Disk:
    """`on_step` is called before each operation with its name, and may raise an OSError."""

    def __init__(self, top, monkeypatch, on_step):
        self._top = top
        self._synced, self._pins = {}, []  # by inode: bytes, or names with their inodes
        self._is_folder = {}

        def sync(descriptor):
            on_step("sync")
            self._note(Path(f"/proc/self/fd/{descriptor}"))

        def stepping(name, real):
            return lambda *given, **named: (on_step(name), real(*given, **named))[1]

        self._note(top)
        monkeypatch.setattr(os, "fsync", sync)
        for owner, name in STEPS:
            monkeypatch.setattr(owner, name, stepping(name, getattr(owner, name)))

    def after_a_crash(self):
        """Each tree that could be found, as paths with their bytes, or None for a folder."""
        now = {}
        for path in (self._top, *self._top.rglob("*")):
            now[self._pin(path)] = self._content(path)
        folders = [it for it in now if self._is_folder[it] and now[it] != self._synced.get(it, {})]
        yield "kill", self._tree(now)
        yield "power cut", self._tree(self._synced)
        yield (
            "power cut, with every name kept",
            self._tree(self._synced | {it: now[it] for it in folders}),
        )
        for folder in folders:
            yield (
                "power cut, with one folder's names kept",
                self._tree(self._synced | {folder: now[folder]}),
            )
        torn = {
            it: _with_a_hole(self._synced.get(it, b""), now[it])
            for it in now
            if not self._is_folder[it]
        }
        yield "power cut, with a hole before the last blocks", self._tree(now | torn)

    def close(self):
        for descriptor in self._pins:
            os.close(descriptor)

    def _pin(self, path):
        """Its inode, which is kept open so that no later file gets the same number."""
        info = path.stat()
        if info.st_ino not in self._is_folder:
            self._is_folder[info.st_ino] = stat.S_ISDIR(info.st_mode)
            self._pins.append(os.open(path, os.O_RDONLY))
        return info.st_ino

    def _content(self, path):
        return (
            {it.name: self._pin(it) for it in path.iterdir()}
            if path.is_dir()
            else path.read_bytes()
        )

    def _note(self, path):
        self._synced[self._pin(path)] = self._content(path)

    def _tree(self, view, inode=None, prefix=""):
        tree = {}
        for name, child in view.get(inode or self._top.stat().st_ino, {}).items():
            if self._is_folder[child]:
                tree |= {prefix + name: None} | self._tree(view, child, f"{prefix}{name}/")
            else:
                tree[prefix + name] = view.get(child, b"")
        return tree


def _with_a_hole(synced, now):
    size = (len(now) - len(synced)) // 2
    return synced + bytes(size) + now[len(synced) + size :] if now.startswith(synced) else synced


def restore(tree, top):
    for name, content in sorted(tree.items()):
        (top / name).mkdir(parents=True) if content is None else (top / name).write_bytes(content)
