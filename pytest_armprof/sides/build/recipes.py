"""The ways to build a version: the user's command, or its package's standard back end."""

from __future__ import annotations

import configparser
import json
import re
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Protocol

from pytest_armprof.gate import problems
from pytest_armprof.gate.problems import Problem
from pytest_armprof.processes.commands import CommandError, run_quietly
from pytest_armprof.processes.trees import Scratch
from pytest_armprof.sides.build.inputs import pyproject, text_of
from pytest_armprof.sides.digests import source_text
from pytest_armprof.sides.kinds import is_machine_code
from pytest_armprof.sides.packages.installer import uses_uv
from pytest_armprof.sides.path_map import PathMap

_NATIVE_BACK_ENDS = "mesonpy", "scikit_build_core", "maturin"
_EXTENSIONS = re.compile(rb"Extension|ext[-_]modules|cythonize|mypycify|cffi_modules")
_OFFLINE = {"CARGO_NET_OFFLINE": "true", "PIP_NO_INDEX": "1"}
_BUILD_WHEEL = """
import importlib, json, sys
system = json.loads(sys.argv[1])
sys.path[:0] = system.get("backend-path", [])
module, _, name = system.get("build-backend", "setuptools.build_meta:__legacy__").partition(":")
back_end = importlib.import_module(module)
(getattr(back_end, name) if name else back_end).build_wheel(sys.argv[2])
"""


class Build(Protocol):
    """Its outputs are what it installs into the copy's environment, and maybe what it writes."""

    @property
    def folder(self) -> str:
        """Where it runs, within the project."""

    @property
    def builds_in_place(self) -> bool:
        """Whether the files that it writes among the sources are outputs too."""

    def run(self, copy: PathMap, variables: Mapping[str, str], scratch: Scratch) -> None: ...

    def failure(self, label: str, error: str) -> Problem: ...


@dataclass(frozen=True)
class Command:
    """armprof_build, which runs in the rootdir."""

    text: str
    folder: str
    builds_in_place: bool = True

    def run(self, copy: PathMap, variables: Mapping[str, str], scratch: Scratch) -> None:
        (copy.root / self.folder).mkdir(parents=True, exist_ok=True)
        run_quietly(scratch, copy.text(self.text), copy.root / self.folder, variables)

    def failure(self, label: str, error: str) -> Problem:
        return problems.build_command_failed(label, error)


@dataclass(frozen=True)
class Wheel:
    """Builds a package's wheel, and unpacks it into the copy's environment."""

    folder: str
    may_install: bool = False
    builds_in_place: bool = False

    def run(self, copy: PathMap, variables: Mapping[str, str], scratch: Scratch) -> None:
        folder, wheels = copy.root / self.folder, scratch.new_folder("wheel")
        python, site = str(copy.environment.python), copy.environment.site
        system = json.dumps(pyproject(folder / "pyproject.toml").get("build-system", {}))
        if not self.may_install:
            variables = {**variables, **_OFFLINE}
        try:
            command = [python, "-P", "-c", _BUILD_WHEEL, system, str(wheels)]
            run_quietly(scratch, command, folder, variables)
        except CommandError:
            if not self.may_install:
                raise
            # Its build tools may be missing. An installer fetches them into a folder of its own.
            pip = [python, "-m", "pip", "wheel", "--no-deps", "-w", str(wheels), "."]
            uv = ["uv", "build", "--wheel", "--python", python, "-o", str(wheels)]
            run_quietly(scratch, uv if uses_uv() else pip, folder, variables)
        with zipfile.ZipFile(next(wheels.glob("*.whl"))) as wheel:
            wheel.extractall(site)
            paths = [site / name for name in wheel.namelist()]
        for path in paths:
            path.chmod(0o755)
        if not any(map(is_machine_code, paths)):
            raise CommandError("it made a wheel with nothing compiled in it")

    def failure(self, label: str, error: str) -> Problem:
        return problems.wheel_build_failed(label, error)


def back_end_of(path_of: Callable[[str], Path], folder: str) -> str:
    table = pyproject(path_of(str(PurePosixPath(folder, "pyproject.toml"))))
    return str(table.get("build-system", {}).get("build-backend", ""))


def is_compiled_package(path_of: Callable[[str], Path], folder: str) -> bool:
    """Whether the folder holds a package with compiled parts and a standard back end."""
    if back_end_of(path_of, folder).startswith(_NATIVE_BACK_ENDS):
        return True
    names = (str(PurePosixPath(folder, name)) for name in ("pyproject.toml", "setup.py"))
    return any(_EXTENSIONS.search(source_text(path_of(name)) or b"") for name in names)


def command_in(settings: Path) -> str | None:
    """The armprof_build in one version of a pytest settings file."""
    if settings.suffix == ".toml":
        table = pyproject(settings)
        section = table.get("pytest") or table.get("tool", {}).get("pytest", {})
        return str(section.get("ini_options", section).get("armprof_build", "")) or None
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(text_of(settings))
    except configparser.Error:
        return None
    for section in ("pytest", "tool:pytest"):
        if command := parser.get(section, "armprof_build", fallback=""):
            return command
    return None
