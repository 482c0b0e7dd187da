"""Which files could go into a build, so that a change to any other compiles nothing."""

from __future__ import annotations

import hashlib
import re
import tomllib
from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_armprof.formats.files import decode_text
from pytest_armprof.sides.build.imports import ImportGraph
from pytest_armprof.sides.checkout import Checkout
from pytest_armprof.sides.digests import digest_of, source_text
from pytest_armprof.sides.kinds import (
    BUILD_SCRIPT,
    NATIVE_SOURCE,
    PROSE_OR_SETTINGS,
)

_BUILD_TOOLS = "setuptools", "meson-python", "scikit-build", "maturin", "cython", "mypyc", "hatch"
_COMPILES_PYTHON = re.compile(r"cythonize|mypyc|\bcython\b", re.IGNORECASE)
_RUN_AS_MODULE = re.compile(r"\s-m\s+([\w.]+)")
_MAY_BE_SCRIPT = re.compile(r".*(\.(sh|bash|bat|ps1)|(build|compile)[^/]*\.py)")
_RUNS_COMPILER = re.compile(r"\b(g?cc|g\+\+|clang|nvcc|c?make|cargo|rustc|meson|cffi|Extension)\b")
_EMBEDDED = re.compile(r"(?:include\w*!?|incbin|embed)\W+([^\s\"'<>]+)", re.IGNORECASE)
_CHECKS = re.compile(r"\b(pytest|unittest|ruff|flake8|mypy|black|pylint)\b")
_WRITES = re.compile(r">|\$@|\s-o\b|gen|:\s.*\.py", re.IGNORECASE)


class Inputs:
    """One version's. ``command`` is its armprof_build, and ``compiled`` its extension modules."""

    def __init__(
        self,
        checkout: Checkout,
        command: str | None,
        compiled: Collection[str],
        is_test_file: Callable[[str], bool],
    ) -> None:
        self._path_of, self._files = checkout.path_of, checkout.files
        self._command, self._is_test_file = command, is_test_file
        self._compiled = {PurePosixPath(name).name.partition(".")[0] for name in compiled}

    def is_likely(self, file: str) -> bool:
        """A native source, a build script, or something that one of those names."""
        if file.startswith(("doc/", "docs/")):
            return False
        if NATIVE_SOURCE.fullmatch(file) or self._is_script(file):
            return True
        if file.endswith(".py"):
            return file in self._python
        name = file.rpartition("/")[2]
        return not PROSE_OR_SETTINGS.fullmatch(file) and (
            name in self._words or name in self._embedded
        )

    def is_possible(self, file: str) -> bool:
        """Anything but plain Python, prose and the tests' data."""
        is_plain = (
            file.endswith(".py") or PROSE_OR_SETTINGS.fullmatch(file) or self._is_test_file(file)
        )
        return not is_plain or self.is_likely(file)

    def settings(self, file: str) -> str:
        """The build settings in a pyproject.toml or setup.cfg. The rest of the file is no input."""
        if not is_pyproject(file):
            return repr(re.findall(r"(?ms)^\[build.*?(?=^\[|\Z)", self._text(file)))
        table = pyproject(self._path_of(file))
        tools = table.get("tool", {})
        return repr([table.get("build-system"), *(tools.get(tool) for tool in _BUILD_TOOLS)])

    def _is_script(self, file: str) -> bool:
        if BUILD_SCRIPT.fullmatch(file):
            return True
        if not _MAY_BE_SCRIPT.fullmatch(file) or file.rpartition("/")[2].startswith("test_"):
            return False
        return file in self._files and bool(_RUNS_COMPILER.search(self._text(file)))

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(repr(self._command).encode())
        for file in sorted(self._files):
            if holds_settings(file):
                digest.update(self.settings(file).encode())
            elif self.is_possible(file):
                digest.update(ascii((file, digest_of(self._path_of(file)))).encode())
        return digest.hexdigest()

    @cached_property
    def _scripts(self) -> list[str]:
        """The text of the command, of every build script, and of the scripts that it names."""
        named = {word.rpartition("/")[2] for word in _words(self._command or "")}
        return [
            self._command or "",
            *(self.settings(file) for file in self._files if is_pyproject(file)),
            *(
                self._text(file)
                for file in self._files
                if self._is_script(file) or file.rpartition("/")[2] in named
            ),
        ]

    @cached_property
    def _words(self) -> set[str]:
        return {word.rpartition("/")[2] for text in self._scripts for word in _words(text)}

    @cached_property
    def _embedded(self) -> set[str]:
        texts = (self._text(file) for file in self._files if NATIVE_SOURCE.fullmatch(file))
        return {name.rpartition("/")[2] for text in texts for name in _EMBEDDED.findall(text)}

    @cached_property
    def _python(self) -> set[str]:
        """The Python that a build runs or compiles."""
        modules = [PurePosixPath(file) for file in self._files if file.endswith(".py")]
        # A back end's settings name modules only to read the version from them.
        compiling = [
            re.sub(r"'(input|path|source)': '[^']*'", "", text)
            for text in self._scripts
            if _COMPILES_PYTHON.search(text)
        ]
        # A Makefile that merely runs, tests or lints a file does not make it an input.
        lines = [
            n for text in self._scripts[1:] for n in text.splitlines() if "'build-backend'" not in n
        ]
        used = (
            line
            for line in lines
            if not _CHECKS.search(line) and (self._command or _WRITES.search(line))
        )
        naming = "\n".join([self._command or "", *used])
        words = {*_words(naming), *(word for text in compiling for word in _words(text))}
        paths = {
            w for w in words if w.endswith(".py") and ("*" not in w or w in "".join(compiling))
        }
        globs = [path.lstrip("./").replace("**/", "") for path in paths]
        named = {str(module) for module in modules if any(map(module.match, globs))}
        plain = [m for m in modules if compiling and not self._is_test_file(str(m))]
        compiled = {str(module) for module in plain if module.stem in self._compiled}
        if not (named or compiled) and any("mypyc" in text for text in compiling):
            compiled = set(map(str, plain))
        graph = ImportGraph(self._path_of, self._files)
        run = [f for name in _RUN_AS_MODULE.findall(naming) for f in graph.modules.get(name, ())]
        run += [file for file in named if not compiling or file.rpartition("/")[2] in naming]
        # setup.py often imports its whole package, only to read the version.
        outside_packages = graph.reached(
            filter(self._is_script, map(str, modules)),
            lambda file: str(PurePosixPath(file).with_name("__init__.py")) not in self._files,
        )
        return (
            named
            | compiled
            | outside_packages
            | graph.reached(f for f in run if not f.endswith("setup.py"))
        )

    def _text(self, file: str) -> str:
        return (source_text(self._path_of(file)) or b"").decode("utf-8", "replace")


def is_pyproject(file: str) -> bool:
    return file.rpartition("/")[2] == "pyproject.toml"


def holds_settings(file: str) -> bool:
    return is_pyproject(file) or file.rpartition("/")[2] == "setup.cfg"


def pyproject(path: Path) -> dict[str, Any]:
    """Empty if the file is not valid TOML. The tools that need it will report that."""
    try:
        table = tomllib.loads(text_of(path))
    except tomllib.TOMLDecodeError:
        return {}
    return {
        name: value
        for name, value in table.items()
        if name.startswith("package") or isinstance(value, dict)
    }


def text_of(path: Path) -> str:
    """Empty if there is no such file."""
    return decode_text(path.read_bytes()) if path.is_file() else ""


def _words(text: str) -> list[str]:
    return re.findall(r"[\w./*+-]+", text)
