"""Proof, from the files that each worker loaded, that it ran its own code."""

from __future__ import annotations

import os
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from pytest_armprof.measure.code.copies import installed_copies
from pytest_armprof.measure.code.digests import source_text
from pytest_armprof.measure.code.project import PLUGIN_FOLDER, Project
from pytest_armprof.measure.code.redirect import LIBRARY_FOLDERS, inside
from pytest_armprof.measure.code.trees import Tree


@dataclass
class Loaded:
    """What a worker has loaded so far, by path within the project."""

    project_files: set[str] = field(default_factory=set)
    shared: set[str] = field(default_factory=set)
    problem: str | None = None


class Provenance:
    def __init__(self, project: Project, scratch: Path) -> None:
        self._project = project
        standard_library = os.path.realpath(sysconfig.get_path("stdlib"))
        self._elsewhere = [str(scratch), standard_library, PLUGIN_FOLDER]
        self.copies = installed_copies(project)
        self._locate = cache(self._located)
        self._changed_native = cache(lambda tree: tree.changed_native_source(project))

    def note_new_side(self, files: Iterable[str], loaded: Loaded) -> None:
        for file in files:
            real, name = self._locate(file)
            if name is None or name not in self._project.files:
                continue
            loaded.project_files.add(name)
            source = self._project.root / name
            if real != str(source) and source_text(Path(real)) != source_text(source):
                loaded.problem = (
                    f"the tests import an installed copy of {name} that differs from the working "
                    "tree; install the project again, or install it editable"
                )

    def note_old_side(self, files: Iterable[str], tree: Tree, loaded: Loaded) -> None:
        for file in files:
            real, name = self._locate(file)
            if name is None:
                if real.endswith(".py") and not self._is_installed(real):
                    loaded.shared.add(_package_folder(real))
            elif name in self._project.files:
                if name.endswith(".py") or name not in tree.files:
                    loaded.problem = f"the old side loaded the new {name}"
            elif name.endswith(".py"):
                loaded.shared.add(name)
            elif changed := self._changed_native(tree):
                loaded.problem = (
                    f"{changed} changed, but the old side would use the new build of {name}; "
                    "set armprof_build to a command that builds it in place"
                )

    def _located(self, file: str) -> tuple[str, str | None]:
        """The real path, and the project file that it is or is an installed copy of."""
        real = os.path.realpath(file)
        for copy, source in self.copies.items():
            if inside(real, copy):
                return real, source + real[len(copy) :].replace(os.sep, "/")
        if inside(real, self._elsewhere[0]):
            return real, None
        return real, self._project.relative(real)

    def _is_installed(self, real: str) -> bool:
        in_library = not LIBRARY_FOLDERS.isdisjoint(real.split(os.sep))
        in_stdlib = any(part.startswith("python3") for part in real.split(os.sep))
        return in_library or in_stdlib or any(inside(real, folder) for folder in self._elsewhere)


def _package_folder(file: str) -> str:
    path = Path(file)
    while (path.parent / "__init__.py").exists():
        path = path.parent
    return str(path)
