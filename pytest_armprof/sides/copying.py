"""Copying files into a side. A large file is copied only when something opens it."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from pytest_armprof.processes.trees import ProcessTree, Scratch
from pytest_armprof.sides import copy_on_open
from pytest_armprof.sides.listing import Listing, Source

# Files up to this size are always copied at once. So are the next smallest, up to _FIRST_BYTES.
SMALL_BYTES = 16 << 10
_FIRST_BYTES = 32 << 20
_MOST_MAPPED_BYTES = 64 << 10
#: Of the remaining ignored files, one side gets at most this much. Tracked files count apart.
MOST_BYTES = 2 << 30


class Copier:
    """Fills one folder. It never overwrites a file, and never writes through a link."""

    def __init__(self, root: Path, scratch: Scratch) -> None:
        self._root, self._scratch = root, scratch
        self._log = scratch.new_folder("copying") / "not-copied"
        self._left_empty: set[str] = set()
        self._helpers: list[ProcessTree] = []

    def copy(
        self, listing: Listing, most_bytes: int = sys.maxsize, paths_under: Path | None = None
    ) -> set[str]:
        """Returns the names of the files that it added.

        In small text files such as .env, paths under ``paths_under`` are made to lead to the copy.
        """
        folders = {name.rpartition("/")[0] for name in (*listing.files, *listing.links)}
        usable = {name for name in sorted({*folders, *listing.folders}) if self._make_folder(name)}
        self._left_empty.update(usable.intersection(listing.too_large))
        files = {
            name: source
            for name, source in listing.files.items()
            if name.rpartition("/")[0] in usable and not os.path.lexists(f"{self._root}/{name}")
        }
        large: dict[str, Source] = {}
        room = _FIRST_BYTES
        for name, source in sorted(files.items(), key=lambda item: item[1].size):
            if source.size > SMALL_BYTES:
                room -= source.size
            if room >= 0:
                self._copy_now(name, source, paths_under)
            else:
                large[name] = source
        for name, source in self._copy_when_opened(large, most_bytes).items():
            most_bytes -= source.size
            if most_bytes >= 0:
                self._copy_now(name, source)
            else:
                (self._root / name).touch()
                self._left_empty.add(name)
        for name, target in listing.links.items():
            if name.rpartition("/")[0] in usable:
                link_within(self._root, name, target)
        return set(files)

    def not_copied(self) -> set[str]:
        """The files and folders that are empty here, though the originals are not."""
        lines = self._log.read_text(encoding="ascii").splitlines() if self._log.exists() else []
        failed = (Path(json.loads(line)).relative_to(self._root).as_posix() for line in lines)
        return self._left_empty.union(failed)

    def close(self) -> None:
        for helper in self._helpers:
            helper.kill()

    def _make_folder(self, name: str) -> bool:
        """False if this version has a file or a link in that place."""
        path = self._root / name
        if path.resolve() != path:
            return False
        try:
            path.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            return False
        return True

    def _copy_now(self, name: str, source: Source, paths_under: Path | None = None) -> None:
        target = f"{self._root}/{name}"
        # A file that is gone or unreadable is left out. A full disk must stop the run.
        with contextlib.suppress(FileNotFoundError, PermissionError):
            if source.size <= _MOST_MAPPED_BYTES:
                # Three times as fast as shutil.copyfile, which matters with 50,000 files.
                with open(source.path, "rb", buffering=0) as old, open(target, "xb") as new:
                    new.write(self._mapped(old.read(), paths_under))
            else:
                shutil.copyfile(source.path, target)
            os.chmod(target, source.mode)
            os.utime(target, ns=(source.modified, source.modified))

    def _mapped(self, content: bytes, folder: Path | None) -> bytes:
        if folder is None or os.fsencode(folder) not in content or b"\0" in content:
            return content
        pattern = rb"(?<![\w.-])%b(?![\w.-])" % re.escape(os.fsencode(folder))
        return re.sub(pattern, lambda _: os.fsencode(self._root), content)

    def _copy_when_opened(self, files: Mapping[str, Source], room: int) -> Mapping[str, Source]:
        """Returns the files for which this system cannot do that."""
        if not files or sys.platform != "linux":
            return files
        rows = [
            copy_on_open.File(s.path, f"{self._root}/{name}", s.size, s.mode, s.modified)
            for name, s in files.items()
        ]
        command = [sys.executable, "-I", "-S", copy_on_open.__file__]
        helper = ProcessTree.start(
            self._scratch, command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._helpers.append(helper)
        assert helper.leader.stdin
        assert helper.leader.stdout
        with helper.leader.stdin as requests, helper.leader.stdout as replies:
            requests.write(json.dumps([room, str(self._log), rows]).encode() + b"\n")
            requests.flush()
            refused = set(json.loads(replies.readline()))
        return {name: s for name, s in files.items() if f"{self._root}/{name}" in refused}


def link_within(root: Path, name: str, target: str) -> None:
    """Make a relative link between two names under the root."""
    link(root / name, Path(os.path.relpath(root / target, (root / name).parent)))


def link(path: Path, target: Path) -> None:
    """Does nothing if the place is taken."""
    if os.path.lexists(path):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    source = path.parent / target
    try:
        path.symlink_to(target, source.is_dir())
    except OSError:  # Windows allows links only in developer mode.
        if source.is_file():
            shutil.copy2(source, path)
        elif source.is_dir():
            shutil.copytree(source, path)


def clear_place(root: Path, name: str) -> Path:
    """Remove what is at that name, and make real folders above it. Returns its path."""
    path = root / name
    for folder in reversed(Path(name).parents[:-1]):
        if (root / folder).is_symlink() or (root / folder).is_file():
            (root / folder).unlink()
        (root / folder).mkdir(exist_ok=True)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    return path
