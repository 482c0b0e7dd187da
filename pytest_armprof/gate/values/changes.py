"""What differs between the two sides, and which of it a benchmark used."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pytest_armprof.gate.problems import Problem


@dataclass(frozen=True)
class ChangedPin:
    """A package that the two versions pin differently."""

    name: str
    # The versions, each with its commit or index if it is not from the default index.
    old: str
    new: str
    # Set if the sides do not each have their own version.
    problem: Problem | None = None


@dataclass(frozen=True)
class EditedCode:
    """The Python that a change edits, as the new side has it."""

    # By file, the lines of the edited statements inside functions.
    lines: dict[str, tuple[int, ...]] = field(default_factory=dict)
    # The names that a module or class now sets to another value.
    names: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Changes:
    """Files are named by their path from the project's root."""

    # How the old code is named in reports.
    label: str
    # The files that were added, edited or removed: test files, and all others.
    test_files: frozenset[str] = frozenset()
    files: frozenset[str] = frozenset()
    # The data files among those that became smaller.
    shrunk: frozenset[str] = frozenset()
    # Those of ``files`` that go into a build. ``build_error`` says why that build failed.
    build_inputs: tuple[str, ...] = ()
    build_error: Problem | None = None
    # Whether a changed build input is a template or generator, and so may produce Python.
    may_generate_python: bool = False
    is_wheel_built: bool = False
    pins: tuple[ChangedPin, ...] = ()
    # Submodules and LFS files whose old version is not in the clone, with why it was not fetched.
    not_fetched: Mapping[str, Problem] = field(default_factory=dict)
    # Ignored files that differ from the baseline's digest. The old side has the old version of
    # the restored ones.
    restored: frozenset[str] = frozenset()
    not_restored: frozenset[str] = frozenset()
    # Whether the sides differ in nothing but the contents of files that both have.
    only_contents: bool = False


# What a benchmark can be seen to use:
#   file           Any file in a side.
#   ignored        A file that neither git nor a snapshot has, so both sides got a copy of one.
#   machine code   A library or program of the project.
#   shared build   Machine code that both sides got a copy of, so it is not each side's own.
#   not copied     A file or folder that was too large to copy, and is empty in the side.
#   working tree   A file that differs between the versions, opened outside the sides.
#   package        An installed package.
#   outside        Python code that is neither the project's nor an installed package.
Kind = Literal[
    "file",
    "ignored",
    "machine code",
    "shared build",
    "not copied",
    "working tree",
    "package",
    "outside",
]


class Use(NamedTuple):
    kind: Kind
    name: str


Usage = frozenset[Use]


def names_of(usage: Iterable[Use], kind: Kind) -> list[str]:
    return sorted(use.name for use in usage if use.kind == kind)
