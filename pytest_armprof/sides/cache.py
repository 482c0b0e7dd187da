"""The cache of builds and old packages. It is keyed by content, and limited in size."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from pytest_armprof.names import cache_folder
from pytest_armprof.processes.trees import Scratch

MAX_BYTES = 2 << 30
_DONE = "armprof-size"


class Cache:
    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._folder = cache_folder()
        self._in_use: set[Path] = set()

    def entry(self, key: str, make: Callable[[Path], None]) -> Path:
        """The folder that ``make`` filled. It is never moved, since programs hold its path."""
        from filelock import FileLock

        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        if not os.access(self._folder, os.W_OK):
            self._folder = self._scratch.new_folder("cache")
        entry = self._folder.resolve() / key
        self._in_use.add(entry)
        with FileLock(self._folder / "lock"):
            if not (entry / _DONE).exists():
                with self._scratch.unless_finished(entry):
                    shutil.rmtree(entry, ignore_errors=True)
                    entry.mkdir()
                    make(entry)
                    size = sum(path.lstat().st_size for path in entry.rglob("*"))
                    (entry / _DONE).write_text(str(size))
                self._trim()
            (entry / _DONE).touch()
        return entry

    def _trim(self) -> None:
        """Drop those used longest ago, but none that this run needs."""
        marks = sorted(self._folder.resolve().glob(f"*/{_DONE}"), key=os.path.getmtime)
        room = MAX_BYTES
        for mark in reversed(marks):
            room -= int(mark.read_text() or 0)
            if room < 0 and mark.parent not in self._in_use:
                mark.unlink()
                shutil.rmtree(mark.parent, ignore_errors=True)
