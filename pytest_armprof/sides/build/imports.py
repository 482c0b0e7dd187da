"""Which files a build script's imports lead to, read without running it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache
from pathlib import Path

from pytest_armprof.sides.digests import parsed

_BY_STRING = "import_module", "__import__"


class ImportGraph:
    def __init__(self, path_of: Callable[[str], Path], files: Collection[str]) -> None:
        #: The files that each dotted name could stand for, given some folder on the path.
        self.modules: dict[str, list[str]] = {}
        for file in files:
            if file.endswith((".py", ".pyx", ".so", ".pyd")):
                for name in _import_names(file, files):
                    self.modules.setdefault(name, []).append(file)
        self.imported_by = cache(lambda file: set(_imported(file, parsed(path_of(file)))))

    def reached(
        self, files: Iterable[str], may_follow: Callable[[str], bool] = lambda file: True
    ) -> set[str]:
        """These files, and the project's Python that they lead to."""
        seen, waiting = set[str](), list(files)
        while waiting:
            if (file := waiting.pop()) not in seen and file.endswith(".py"):
                seen.add(file)
                found = (f for name in self.imported_by(file) for f in self.modules.get(name, ()))
                waiting += filter(may_follow, found)
        return seen


def _source_of(file: str, statement: ast.ImportFrom) -> str:
    package = file.split("/")[: -statement.level] if statement.level else []
    return ".".join(filter(None, [*package, statement.module]))


def _imported(file: str, module: ast.Module | None) -> Iterator[str]:
    """Each module that it could load, with the packages above it."""
    for node in ast.walk(module) if module else ():
        names = []
        if isinstance(node, ast.Import | ast.ImportFrom):
            source = _source_of(file, node) if isinstance(node, ast.ImportFrom) else ""
            names = [f"{source}.{alias.name}".lstrip(".") for alias in node.names]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(_BY_STRING):
            names = [str(first.value) for first in node.args[:1] if isinstance(first, ast.Constant)]
        for parts in (name.split(".") for name in names):
            yield from (".".join(parts[: n + 1]) for n in range(len(parts)))


def _import_names(file: str, files: Collection[str]) -> Iterator[str]:
    *folders, name = file.split("/")
    stem = name.partition(".")[0]
    parts = [*folders, *([] if stem == "__init__" else [stem])]
    for start in range(len(parts)):
        if not start or "/".join([*parts[:start], "__init__.py"]) not in files:
            yield ".".join(parts[start:])
