"""Worlds whose two sides are both commits, each with the working tree's test code."""

from __future__ import annotations

import copy
from collections.abc import Collection
from dataclasses import replace
from functools import cache, cached_property

from pytest_armprof.checkouts import clones, pins
from pytest_armprof.checkouts.difference import Difference
from pytest_armprof.checkouts.project import Project
from pytest_armprof.checkouts.questions import Question
from pytest_armprof.checkouts.trees import NoPairingError
from pytest_armprof.checkouts.worlds import NO_RECIPE, World, Worlds
from pytest_armprof.processes.trees import Scratch


class _SameTests(Difference):
    @cached_property
    def edited_tests(self) -> list[str]:
        return []


class Commits:
    """``touched`` are the files in which any of the commits may differ from the working tree."""

    def __init__(
        self, project: Project, scratch: Scratch, worlds: Worlds, touched: Collection[str]
    ) -> None:
        self._project, self._scratch, self._worlds = project, scratch, worlds
        self._touched, self._at = touched, cache(self._check_out)

    def between(self, old: str, new: str) -> World:
        assert self._project.repository
        before, after = self._world_of(old), self._world_of(new)
        old_tree, new_tree = (w.difference.old_code_with_new_tests for w in (before, after))
        names = self._project.repository.names("diff-tree", "-r", "-z", "--name-only", old, new)
        old_tree = replace(old_tree, may_differ=frozenset(names), unchanged=[])
        project = copy.copy(self._project)
        project.root, project.files = new_tree.root, frozenset(new_tree.files)
        difference = _SameTests(old_tree, project, self._scratch, self._worlds.test_code)
        # Each side has what it needs beside the installed packages, or the reason why it has not.
        flaws = {p.name: flaw for w in (before, after) for p, flaw in w.pins.items() if flaw}
        edited = pins.edited(old_tree.root, new_tree.root, difference.changed, new_tree.files)
        inputs = tuple(file for file in difference.changed if file in after.inputs)
        return World(
            difference,
            replace(before.old, tree=old_tree),
            replace(after.old, tree=new_tree, is_old=False),
            inputs,
            NO_RECIPE if inputs else None,
            {pin: flaws.get(pin.name) for pin in edited},
        )

    def edits_of(self, question: Question, old: str, new: str) -> list[str]:
        """What it reaches that was rewritten between them, and so is hidden from both sides."""
        readers = [self._world_of(commit).difference.reader for commit in (old, new)]
        return [
            f"{name} in {file}"
            for file, name in sorted(question.names)
            if all(both := [reader.definition(file, name) for reader in readers])
            and both[0] != both[1]
        ]

    def _world_of(self, commit: str) -> World:
        if isinstance(world := self._at(commit), NoPairingError):
            raise world
        return world

    def _check_out(self, commit: str) -> World | NoPairingError:
        try:
            tree = clones.check_out(self._project, commit, self._scratch)
            return self._worlds.always_built(tree, self._touched)
        except NoPairingError as error:
            return error
