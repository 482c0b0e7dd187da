"""Choosing what to build for a comparison: nothing, the user's command, or some wheels."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from pytest_armprof.gate.values.settings import Settings
from pytest_armprof.sides.build import recipes
from pytest_armprof.sides.build.inputs import Inputs, holds_settings
from pytest_armprof.sides.build.recipes import Build, Command, Wheel
from pytest_armprof.sides.checkout import Checkout
from pytest_armprof.sides.ignored_files import IgnoredFiles
from pytest_armprof.sides.installation import Installation
from pytest_armprof.sides.kinds import is_machine_code, is_named_as_machine_code
from pytest_armprof.sides.project import Project

Builds = tuple[Build, ...]


@dataclass(frozen=True)
class BuildChoice:
    project: Project
    settings: Settings
    installation: Installation
    ignored: IgnoredFiles
    # The working tree's files. They are only read.
    new: Checkout
    is_test_file: Callable[[str], bool]

    def inputs_of(self, checkout: Checkout, builds: Builds) -> Inputs:
        command = next((build.text for build in builds if isinstance(build, Command)), None)
        return Inputs(checkout, command, self._compiled_modules, self.is_test_file)

    def changed_inputs(self, old: Checkout, changed: Iterable[str]) -> tuple[str, ...]:
        """The changed files that are known to go into a build."""
        return self._changed(old, changed, Inputs.is_likely)

    def for_new_alone(self) -> Builds:
        return self._command(self.settings.build) or self._wheels(self.new, ())

    def for_pair(self, old: Checkout, changed: Collection[str]) -> tuple[Builds, Builds]:
        """The old side's builds and the new side's."""
        old_command, new_command = self._command_of(old), self._command(self.settings.build)
        if not old_command:
            inputs = self.changed_inputs(old, changed)
            return self._wheels(old, inputs), self._wheels(self.new, inputs)
        is_same = old_command == new_command and not self._changed(old, changed, Inputs.is_possible)
        if is_same and self._has_usable_build:
            return (), ()
        return old_command, new_command

    def for_commit(self, checkout: Checkout, inputs: Collection[str]) -> Builds:
        """For one of many commits. ``inputs`` are those that differ among any of them."""
        return self._command_of(checkout) or self._wheels(checkout, inputs)

    def _changed(
        self, old: Checkout, changed: Iterable[str], is_input: Callable[[Inputs, str], bool]
    ) -> tuple[str, ...]:
        before = self.inputs_of(old, self._command_of(old))
        after = self.inputs_of(self.new, self._command(self.settings.build))
        inputs = []
        for file in sorted(changed):
            if holds_settings(file):
                if before.settings(file) != after.settings(file):
                    inputs.append(file)
            elif is_input(after, file) or is_input(before, file):
                inputs.append(file)
        return tuple(inputs)

    def _command(self, text: str | None) -> Builds:
        folder = self.project.rootdir.relative_to(self.project.root).as_posix()
        return (Command(text, folder),) if text else ()

    def _command_of(self, old: Checkout) -> Builds:
        """Its own, or the new one if it had none. A command given as an option is for both."""
        file = self.settings.build_file
        name = self.project.relative(file) if file else None
        own = recipes.command_in(old.path_of(name)) if name else None
        return self._command(own or self.settings.build)

    def _wheels(self, checkout: Checkout, inputs: Collection[str]) -> Builds:
        """A package can take sources from anywhere, so any changed input rebuilds all in use."""
        folders = set(self._editable_meson_packages)
        if inputs:
            in_use = (*self.installation.distributions.values(), *self._sources_in_use)
            for file in (*inputs, *(f"{folder}/pyproject.toml" for folder in in_use)):
                above = map(str, PurePosixPath(file).parents)
                folders.update(self._compiled_packages(above)[:1])
        # The old code may be from before anything in the package was compiled.
        return tuple(
            Wheel(folder, self.settings.install)
            for folder in sorted(folders)
            if recipes.is_compiled_package(checkout.path_of, folder)
        )

    def _compiled_packages(self, folders: Iterable[str]) -> list[str]:
        return [f for f in folders if recipes.is_compiled_package(self.new.path_of, f)]

    @cached_property
    def _sources_in_use(self) -> set[str]:
        """The folders of installed packages, and those with an extension module built in place."""
        in_place = (n for n in self.ignored.listing.files if n.endswith((".so", ".pyd")))
        return {
            *self.installation.modules.values(),
            *(n.rpartition("/")[0] or "." for n in in_place),
        }

    @cached_property
    def _editable_meson_packages(self) -> list[str]:
        """These have no build that a side could copy: their hook imports from a build folder."""
        return [
            folder
            for metadata, folder in self.installation.distributions.items()
            if recipes.back_end_of(self.new.path_of, folder) == "mesonpy"
            and b"editable" in (metadata / "RECORD").read_bytes()
        ]

    @cached_property
    def _has_usable_build(self) -> bool:
        """Whether both sides can use a copy of the working tree's build, given the same inputs.

        A build may copy Python files, and those can change without being inputs.
        """
        names = list(filter(self.ignored.is_input, self.ignored.listing.files))
        if any(name.endswith(".py") for name in names):
            return False
        return any(is_machine_code(self.project.root / name) for name in names)

    @cached_property
    def _compiled_modules(self) -> list[str]:
        names = (*self.ignored.listing.files, *self.installation.installed_files)
        return list(filter(is_named_as_machine_code, names))
