"""Running a build in a copy of its own, and keeping the outputs in the cache."""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pytest_armprof.formats.codec import decode, encode
from pytest_armprof.gate.problems import ProblemError
from pytest_armprof.names import short_hash
from pytest_armprof.processes.commands import CommandError
from pytest_armprof.processes.trees import Scratch
from pytest_armprof.sides import checkout as checkouts
from pytest_armprof.sides.build.cargo import own_target_folder
from pytest_armprof.sides.build.inputs import Inputs
from pytest_armprof.sides.build.outputs import Outputs, places_of
from pytest_armprof.sides.build.recipes import Build
from pytest_armprof.sides.cache import Cache
from pytest_armprof.sides.checkout import Checkout
from pytest_armprof.sides.commit import add_history
from pytest_armprof.sides.copying import SMALL_BYTES, Copier, link
from pytest_armprof.sides.digests import digest_of
from pytest_armprof.sides.environment import Environment
from pytest_armprof.sides.installation import Installation, is_payload
from pytest_armprof.sides.kinds import is_machine_code
from pytest_armprof.sides.listing import list_sources
from pytest_armprof.sides.path_map import PathMap
from pytest_armprof.sides.paths import stamp_of
from pytest_armprof.sides.project import TOOL_FOLDERS, Project

_TOOL_VARIABLES = "CC CXX FC CFLAGS CXXFLAGS CPPFLAGS FFLAGS LDFLAGS RUSTFLAGS CMAKE_ARGS".split()
_COMPILERS = "cc", "c++", "rustc"
# Raised whenever an entry's layout changes.
_LAYOUT = 2


@dataclass(frozen=True)
class Builder:
    project: Project
    # The ignored files and folders that builds may read.
    shared: list[str]
    # The variables that pytest was started with.
    variables: Mapping[str, str]
    scratch: Scratch
    cache: Cache
    announce: Callable[[str], None]

    def build(
        self, checkout: Checkout, build: Build, inputs: Inputs, installation: Installation
    ) -> Outputs:
        """The paths of the outputs are absolute. Nothing is built if the cache has them."""
        root = self.project.root
        shared = [(name, stamp_of(root / name)) for name in self.shared]
        key = _LAYOUT, str(root), build, inputs.digest, self._tools(build, installation), shared
        make = partial(self._make, checkout, build, installation)
        try:
            entry = self.cache.entry(f"build-{short_hash(repr(key), 20)}", make)
        except CommandError as error:
            raise ProblemError(build.failure(checkout.label, str(error))) from None
        outputs = decode(Outputs, json.loads((entry / "outputs.json").read_bytes()))
        return replace(outputs, made={name: str(entry / p) for name, p in outputs.made.items()})

    def _make(
        self, checkout: Checkout, build: Build, installation: Installation, entry: Path
    ) -> None:
        self.announce(f"building {checkout.label}")
        root = entry / "source" / checkout.root.name
        copier = Copier(root, self.scratch)
        try:
            self._copy_sources(checkout, root, copier)
            sources = {name: stamp_of(root / name) for name in _files_under(root)}
            environment = Environment(installation, self.scratch)
            paths = PathMap(self.project, root, environment)
            paths.set_up(checkout.files, {}, ())
            existing = set(_installed_in(environment))
            variables = paths.variables(self.variables)
            variables |= own_target_folder(root, checkout.files, variables)
            variables |= {"GIT_CEILING_DIRECTORIES": str(entry), "PWD": str(root / build.folder)}
            build.run(paths, variables, self.scratch)
            outputs = Outputs()
            if build.builds_in_place:
                _add_written_files(outputs, root, sources)
            installed = [name for name in _installed_in(environment) if name not in existing]
            _add_installed_files(outputs, installed, environment, checkout, build, entry)
        finally:
            copier.close()
        self._remove_all_but_outputs(root, outputs, build)
        (entry / "outputs.json").write_text(json.dumps(encode(outputs)), encoding="ascii")

    def _copy_sources(self, checkout: Checkout, root: Path, copier: Copier) -> None:
        project = self.project
        root.mkdir(parents=True)
        for name in self.shared:
            link(root / name, project.root / name)
        sources = checkouts.another(checkout, project, root)
        copier.copy(list_sources(sources.to_copy, project))
        for name in checkout.files & project.untracked:
            # Without git, the sources include the last build, which make would take as up to date.
            if not (root / name).is_symlink() and is_machine_code(checkout.path_of(name)):
                os.utime(root / name, (0, 0))
        add_history(root, project, checkout, self.scratch)

    def _remove_all_but_outputs(self, root: Path, outputs: Outputs, build: Build) -> None:
        """People upload the cache, and an untracked file may be secret.

        Small tracked files stay after a command, since its programs may refer to them by path.
        """
        if not build.builds_in_place:
            shutil.rmtree(root.parent, ignore_errors=True)
            return
        shutil.rmtree(root / ".git", ignore_errors=True)
        tracked = self.project.files - self.project.untracked
        for name in list(_files_under(root)):
            path = root / name
            if name in outputs.made or name in outputs.copies:
                continue
            if name not in tracked or path.is_symlink() or path.stat().st_size > SMALL_BYTES:
                path.unlink()

    def _tools(self, build: Build, installation: Installation) -> list[object]:
        """What goes into a build from outside the project."""
        compilers = filter(None, map(shutil.which, _COMPILERS))
        packages = (p.name for folder in installation.libraries for p in folder.glob("*.dist-info"))
        command = repr(build).replace("{", "")
        named = sorted(name for name in self.variables if f"${name}" in command)
        return [
            sys.version,
            installation.interpreter.standard_library,
            sorted(packages),
            [(compiler, os.path.getmtime(compiler)) for compiler in compilers],
            [self.variables.get(name) for name in (*_TOOL_VARIABLES, *named)],
        ]


def _files_under(root: Path) -> Iterator[str]:
    """Files and links. A link to a folder is not followed."""
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name not in TOOL_FOLDERS]
        links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        for name in (*files, *links):
            yield Path(folder, name).relative_to(root).as_posix()


def _installed_in(environment: Environment) -> Iterator[str]:
    """By their paths from site-packages."""
    yield from filter(is_payload, _files_under(environment.site))
    scripts = Path(os.path.relpath(environment.scripts, environment.site)).as_posix()
    yield from (f"{scripts}/{name}" for name in _files_under(environment.scripts))


def _add_written_files(
    outputs: Outputs, root: Path, sources: Mapping[str, tuple[int, int] | None]
) -> None:
    modules: dict[str, list[str]] = {}
    for name in sources:
        if name.endswith(".py"):
            modules.setdefault(name.rpartition("/")[2], []).append(name)
    for name in _files_under(root):
        path = root / name
        if name in sources and (path.is_symlink() or sources[name] == stamp_of(path)):
            continue
        if path.is_symlink() and not path.resolve().is_relative_to(root):
            continue
        namesakes = (module for module in modules.get(path.name, ()) if module != name)
        if original := next((m for m in namesakes if digest_of(root / m) == digest_of(path)), None):
            outputs.copies[name] = original
        else:
            outputs.made[name] = f"source/{root.name}/{name}"


def _add_installed_files(
    outputs: Outputs,
    installed: list[str],
    environment: Environment,
    checkout: Checkout,
    build: Build,
    entry: Path,
) -> None:
    """The side has its own sources, so only the other installed files are kept."""
    within = "." if build.builds_in_place else build.folder
    places, outputs.import_roots = places_of(installed, checkout.files, within)
    for name, place in places.items():
        if place not in checkout.files:
            kept = entry / "installed" / place
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(environment.site / name, kept)
            outputs.made[place] = f"installed/{place}"
