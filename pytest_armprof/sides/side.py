"""One version of the project, in a copy of its own and ready to run."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_armprof.gate.values.changes import Changes, EditedCode
from pytest_armprof.gate.values.tests import TestFiles
from pytest_armprof.sides.bytecode import copy_bytecode
from pytest_armprof.sides.checkout import Checkout
from pytest_armprof.sides.copying import Copier
from pytest_armprof.sides.edited_code import edited_code
from pytest_armprof.sides.environment import Environment
from pytest_armprof.sides.path_map import PathMap
from pytest_armprof.sides.project import TOOL_FOLDERS
from pytest_armprof.sides.test_files import SwappedFiles


@dataclass(frozen=True, eq=False)
class Side:
    checkout: Checkout
    paths: PathMap
    # Added to the variables of its processes, to give it caches and build folders of its own.
    own_variables: Mapping[str, str]
    # Folders that hold other versions of installed packages.
    packages: tuple[Path, ...]
    # Its own files besides its sources: build outputs, and old versions of ignored files.
    own_extras: frozenset[str]
    # The top-level modules that its build installed.
    built_modules: frozenset[str]
    # The files that it has copies of because its version lacks them, each with the original.
    copied: Mapping[str, str]
    copier: Copier
    swapped: SwappedFiles

    @property
    def root(self) -> Path:
        return self.checkout.root

    @property
    def environment(self) -> Environment:
        return self.paths.environment

    @property
    def given_files(self) -> set[str]:
        """The files that it had before any test ran."""
        return self.checkout.files | self.own_extras | self.copied.keys()

    def variables(self, inherited: Mapping[str, str]) -> dict[str, str]:
        variables = self.paths.variables(inherited) | dict(self.own_variables)
        programs = [str(folder / "bin") for folder in self.packages]
        return variables | {"PATH": os.pathsep.join([*programs, variables["PATH"]])}

    def remove_leftovers(self) -> None:
        """Delete the files that tests have created, such as data that they generated."""
        known = self.given_files
        for folder, folders, files in os.walk(self.root):
            prefix = Path(folder).relative_to(self.root).as_posix() + "/"
            names = {name: (prefix + name).removeprefix("./") for name in (*folders, *files)}
            folders[:] = [f for f in folders if f not in TOOL_FOLDERS and names[f] not in known]
            for file in files:
                if names[file] not in known and not os.path.islink(f"{folder}/{file}"):
                    os.unlink(f"{folder}/{file}")


@dataclass(frozen=True, eq=False)
class Sides:
    """The two sides of a comparison, or only the new one."""

    new: Side
    old: Side | None = None
    changes: Changes | None = None
    # For two commits, which both keep the working tree's test files.
    has_fixed_test_files: bool = False

    def edited_code(self) -> EditedCode:
        """Each side must have its own test files."""
        assert self.old
        assert self.changes
        files = self.changes.files | self.changes.test_files
        return edited_code(self.old.root.joinpath, self.new.root.joinpath, files)

    def deleted_by_old_side(self) -> tuple[str, ...]:
        """The files that both sides were given, and that only the new one still has."""
        assert self.old
        return tuple(
            name
            for name in sorted(self.old.given_files & self.new.given_files)
            if not os.path.lexists(self.old.root / name) and os.path.lexists(self.new.root / name)
        )

    def share_bytecode(self) -> None:
        """Give the old side what the new side has compiled."""
        assert self.old
        copy_bytecode(self.new.checkout.files, self.new.root, self.old.root)

    def use_test_files(self, choice: TestFiles) -> None:
        """Swap the test files that differ. No worker of either side may be running."""
        names = self.changes.test_files if self.changes else frozenset()
        if self.has_fixed_test_files:
            return
        # By the side that is to get them: the other side, whose test files they are.
        wanted: dict[Side, Side | None] = {self.new: None}
        if self.old:
            wanted[self.old] = self.new if choice == "new" and names else None
            wanted[self.new] = self.old if choice == "old" and names else None
        for side, other in wanted.items():
            if side.swapped.source not in (None, other.root if other else None):
                side.swapped.swap_back()
                side.remove_leftovers()
        for side, other in wanted.items():
            if other and side.swapped.source is None:
                side.remove_leftovers()
                side.swapped.swap_in(names, other.root)
