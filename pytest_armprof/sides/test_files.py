"""Which files are test files, and putting one version of them on both sides."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Collection, Iterable
from fnmatch import fnmatch
from pathlib import Path

from pytest_armprof.gate.policy import glob_matches
from pytest_armprof.sides.copying import clear_place
from pytest_armprof.sides.kinds import is_model, is_named_as_machine_code


class TestFileRule:
    """Test files are known by their place. Names are from the project's root."""

    __test__ = False

    def __init__(self, benchmark_files: Iterable[str], folders: Iterable[str]) -> None:
        self._benchmark_files = frozenset(benchmark_files)
        self._folders = [glob.removeprefix("./").strip("/") for glob in folders]

    def __contains__(self, file: str) -> bool:
        *folders, name = file.split("/")
        if file in self._benchmark_files or name == "conftest.py":
            return True
        if is_model(file) or is_named_as_machine_code(file):
            return False
        # A glob matches a folder's name, or the end of its path.
        paths = (
            "/".join(folders[start:end])
            for end in range(1, len(folders) + 1)
            for start in range(end)
        )
        return any(glob_matches(path, glob) for path in paths for glob in self._folders)


def is_test_module(file: str, patterns: Iterable[str]) -> bool:
    """Whether pytest would look for tests in it, given its python_files setting."""
    name = file.rpartition("/")[2]
    return name.endswith(".py") and any(
        fnmatch(file, f"*{pattern}") if "/" in pattern else fnmatch(name, pattern)
        for pattern in patterns
    )


class SwappedFiles:
    """The files of a side that have been replaced by another version's, and the originals."""

    def __init__(self, root: Path, storage: Path) -> None:
        self._root, self._storage = root, storage
        # Where each replaced file's own version is kept. None if this version has no such file.
        self._originals: dict[str, Path | None] = {}
        self._last_modified = 0.0
        #: The root of the version whose files it has now, if that is not its own.
        self.source: Path | None = None

    def swap_in(self, names: Collection[str], other_root: Path) -> None:
        """Make these files what they are under the other root, which may be to remove them."""
        self.source = other_root
        for number, name in enumerate(names):
            self._originals[name] = None
            if os.path.lexists(self._root / name):
                self._originals[name] = (self._root / name).replace(self._storage / str(number))
            path = clear_place(self._root, name)
            if os.path.isfile(other_root / name):
                shutil.copy(other_root / name, path)
        self._touch(names)

    def original(self, name: str) -> Path:
        """Where this side's own version of a file is. It need not exist."""
        if name not in self._originals:
            return self._root / name
        return self._originals[name] or self._storage / "absent"

    def swap_back(self) -> None:
        for name, original in self._originals.items():
            path = clear_place(self._root, name)
            if original:
                original.replace(path)
        self._touch(self._originals)
        self._originals, self.source = {}, None

    def _touch(self, names: Collection[str]) -> None:
        """Python reuses bytecode if size and second match, so each swap gets a new second."""
        modules = [self._root / name for name in names if name.endswith(".py")]
        if modules:
            self._last_modified = max(time.time(), self._last_modified) + 1
        for path in modules:
            if path.is_file() and not path.is_symlink():
                os.utime(path, (self._last_modified, self._last_modified))
