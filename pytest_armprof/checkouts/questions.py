"""The question that a benchmark asks: the test code that it reaches, read without running it."""

from __future__ import annotations

import ast
import copy
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

from pytest_armprof.checkouts.digests import parsed, without_docstrings
from pytest_armprof.checkouts.imports import ImportGraph, source_of
from pytest_armprof.checkouts.trimming import OUR_FIXTURES, Definition, callee, names_in, trimmed
from pytest_armprof.names import short_hash

_KNOWN_FIXTURES = OUR_FIXTURES | set(
    "self cls request pytestconfig tmp_path tmp_path_factory tmpdir tmpdir_factory monkeypatch "
    "capsys capfd caplog cache recwarn record_property worker_id".split()
)
_CALLED_BY_PYTEST = re.compile(r"(setup|teardown)_?(module|function)|pytest_plugins", re.IGNORECASE)
# What these load or run cannot be read off the source.
_OPAQUE = {"subprocess", "ctypes", "cffi", "importlib", "runpy", "pkgutil"}
_OPAQUE |= {"__import__", "exec", "eval", "system", "popen", "importorskip", "command"}


@dataclass(frozen=True)
class Question:
    """``digest`` is None where the benchmark is not in test code, as with an installed workload."""

    digest: str | None = None
    # If not, the test is the code. When in doubt, it does.
    uses_project: bool = True
    # The string constants that it reaches, which may name data.
    strings: frozenset[str] = frozenset()
    # And the numbers, which may be sizes.
    numbers: tuple[float, ...] = ()
    # A digest that takes in its marks too, and so the source of its parameters.
    cases: str | None = None
    # The top-level names of the test code that it reaches, each with its file.
    names: frozenset[tuple[str, str]] = frozenset()


class Reader:
    """Reads questions in one version of the project. ``lent`` are the paths that git ignores."""

    def __init__(
        self,
        root: Path,
        files: Collection[str],
        lent: Collection[str],
        is_test_code: Callable[[str], bool],
    ) -> None:
        self.files = files
        self.is_test_code = is_test_code
        self.bindings = cache(lambda file: _bindings(parsed(root / file)))
        self.question = cache(self._question)
        self._graph = ImportGraph(root, files, lent)
        self.modules = self._graph.modules
        # Every word that could be a module, file or folder of the project, outside its test code.
        self.words: set[str] = set()
        for file in (*files, *lent):
            parts = file.split("/")
            if not is_test_code(file):
                self.words.update(parts, [parts[-1].partition(".")[0]])

    def imports(self, file: str) -> set[str]:
        """The top-level modules from elsewhere that a test file and its conftests lead to."""
        reached = self._graph.reached([file, *_conftests(file, self.files)])
        return {name.partition(".")[0] for f in reached for name in self._graph.imported_by(f)}

    def defines(self, file: str, name: str) -> bool:
        return file in self.files and any(
            isinstance(node, Definition) and node.name == name.rpartition(".")[2]
            for statement in self.bindings(file).get(name.partition(".")[0], ())
            for node in ast.walk(statement)
        )

    def definition(self, file: str, name: str) -> list[str]:
        """The statements that make the name, other than imports, in a form to compare."""
        statements = self.bindings(file).get(name, ()) if file in self.files else ()
        return [ast.dump(s) for s in statements if not isinstance(s, ast.Import | ast.ImportFrom)]

    def _question(self, file: str, *roots: tuple[str, str]) -> Question:
        """``roots`` are the file and dotted name of the test, and of what it inherits from."""
        if not all(root in self.files and self.is_test_code(root) for root, _ in roots):
            return Question()
        whole, bare = (_Walk(self, file, roots, bare=bare) for bare in (False, True))
        named = {word for text in whole.strings for word in re.split(r"[\s/\\:]+", text)}
        named |= {word.partition(".")[0] for word in named}
        uses_project = whole.uses_project or not self.words.isdisjoint(named - {""})
        digest = short_hash("\n".join(sorted(bare.texts)))
        uses_project |= not whole.texts
        return Question(
            digest,
            uses_project,
            frozenset(whole.strings),
            tuple(bare.numbers),
            short_hash("\n".join(sorted(whole.texts))),
            frozenset(bare.seen),
        )


class _Walk:
    """Follows names from a test, through its fixtures and helpers, to the edge of the test code.

    A ``bare`` walk leaves out what does not bear on the time: marks, and assertions on results.
    """

    def __init__(
        self, reader: Reader, file: str, roots: Iterable[tuple[str, str]], *, bare: bool
    ) -> None:
        self._reader, self._bare = reader, bare
        self._homes = [file, *_conftests(file, reader.files)]
        plugins = (
            ast.unparse(s)
            for h in self._homes
            for s in reader.bindings(h).get("pytest_plugins", ())
        )
        named = [word for text in plugins for word in re.findall(r"[\w.]+", text)]
        self._homes += [
            f for name in named for f in reader.modules.get(name, ()) if reader.is_test_code(f)
        ]
        self._own_names = {part for _, name in roots for part in name.split(".")}
        self.seen: set[tuple[str, str]] = set()
        self._attributes: set[str] = set()
        self._whole_modules: set[str] = set()
        self._unprovided: set[str] = set()
        self.texts: set[str] = set()
        self.strings: set[str] = set()
        self.numbers: list[float] = []
        self.uses_project = False
        for root, name in roots:
            self._reach(root, name.partition(".")[0], requests=True)
        for home in self._homes:
            for name in list(reader.bindings(home)):
                # One with no number in it is most likely there to keep tests apart.
                is_automatic = name == "(autouse)" if not bare else name == "(autouse, sized)"
                if is_automatic or _CALLED_BY_PYTEST.fullmatch(name):
                    self._reach(home, name, requests=True)
        self._follow_loose_ends()
        parameters = {word for text in self.strings for word in re.findall(r"\w+", text)}
        # Such a fixture is a plugin's, and the plugin may be the project.
        self.uses_project |= bool(self._unprovided - parameters - _KNOWN_FIXTURES)

    def _follow_loose_ends(self) -> None:
        """Attributes of helper modules, and fixtures that are asked for by a string."""
        known = -1
        while known != (known := len(self.seen)):
            for module in list(self._whole_modules):
                for name in self._attributes & self._reader.bindings(module).keys():
                    self._reach(module, name)
            for text in list(self.strings):
                self._fixture(text)
            for home in self._homes if "getoption" in self._attributes else ():
                self._reach(home, "pytest_addoption")

    def _fixture(self, name: str) -> bool:
        key = f"(fixture) {name}"
        homes = [home for home in self._homes if key in self._reader.bindings(home)]
        for home in homes:
            self._reach(home, key, requests=True)
        return bool(homes)

    def _reach(self, file: str, name: str, *, requests: bool = False) -> None:
        """With ``requests``, pytest calls it, so its parameters are fixtures."""
        if (file, name) in self.seen:
            return
        self.seen.add((file, name))
        bindings = self._reader.bindings(file)
        for statement in bindings.get(name) or bindings.get("*", []):
            if isinstance(statement, ast.Import | ast.ImportFrom):
                if self._import(file, statement, name, requests):
                    self.texts.add(ast.unparse(statement))
            else:
                self._statement(file, statement, requests)

    def _statement(self, file: str, statement: ast.stmt, requests: bool) -> None:
        statement = trimmed(statement, self._own_names, bare=self._bare)
        self.texts.add(ast.unparse(statement))
        members = statement.body if isinstance(statement, ast.ClassDef) else [statement]
        for member in members if requests else ():
            arguments = member.args if isinstance(member, Definition) else None
            for argument in (*arguments.args, *arguments.kwonlyargs) if arguments else ():
                # A fixture may also be imported into the test's module.
                self._reach(file, argument.arg, requests=True)
                if not self._fixture(argument.arg):
                    self._unprovided.add(argument.arg)
        for node in ast.walk(statement):
            if isinstance(node, ast.Name):
                self.uses_project |= node.id in _OPAQUE
                self._reach(file, node.id)
            elif isinstance(node, ast.Attribute):
                self.uses_project |= node.attr in _OPAQUE
                self._attributes.add(node.attr)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                self.strings.add(node.value)
            elif isinstance(node, ast.Constant) and isinstance(node.value, int | float):
                self.numbers.append(node.value)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                self._import(file, node, "*", requests=False)

    def _import(
        self, file: str, statement: ast.Import | ast.ImportFrom, wanted: str, requests: bool
    ) -> bool:
        """Follow an import into test code, and say whether it leads anywhere else."""
        leaves = False
        for alias in statement.names:
            module, name = alias.name, None
            if isinstance(statement, ast.ImportFrom):
                module = source_of(file, statement)
                name = wanted if alias.name == "*" else alias.name
            self.uses_project |= module.partition(".")[0] in _OPAQUE
            found = self._reader.modules.get(module, [])
            inner = self._reader.modules.get(f"{module}.{name}", [])
            helpers = [f for f in (*found, *inner) if self._reader.is_test_code(f)]
            for helper in helpers:
                if name and helper in found:
                    self._reach(helper, name, requests=requests)
                else:
                    self._whole_modules.add(helper)
            if len(helpers) < max(len(found) + len(inner), 1):
                leaves = True
                top = module.partition(".")[0]
                self.uses_project |= bool(found or inner) or top in self._reader.words
        return leaves


def _conftests(file: str, files: Collection[str]) -> list[str]:
    names = (str(folder / "conftest.py") for folder in PurePosixPath(file).parents)
    return [name for name in names if name in files]


def _bindings(module: ast.Module | None) -> dict[str, list[ast.stmt]]:
    """A module's top-level statements, by each name that they set or may change."""
    bindings: dict[str, list[ast.stmt]] = {}
    for statement in without_docstrings(module).body if module else ():
        if isinstance(statement, ast.Import | ast.ImportFrom):
            for alias in statement.names:
                alone = copy.copy(statement)
                alone.names = [alias]
                bindings.setdefault(_bound(alias), []).append(alone)
        elif "__name__" not in names_in(getattr(statement, "test", ast.Pass())):
            for name in set(_set_by(statement)):
                bindings.setdefault(name, []).append(statement)
    return bindings


def _set_by(node: ast.AST) -> Iterator[str]:
    if isinstance(node, Definition | ast.ClassDef):
        yield node.name
        for decorator in node.decorator_list:
            if "fixture" in callee(decorator):
                options = {k.arg: k.value for k in getattr(decorator, "keywords", ())}
                yield f"(fixture) {getattr(options.get('name'), 'value', node.name)}"
                is_sized = bool(re.search(r"\b\d", ast.unparse(node)))
                yield from ["(autouse)", "(autouse, sized)"][
                    : ("autouse" in options) * (1 + is_sized)
                ]
        return
    if isinstance(node, ast.alias):
        yield _bound(node)
    # As in N = 1, lib.SIZE = 1, ROWS[0] = 1 and ROWS.append(1).
    elif isinstance(node, ast.Expr) or isinstance(getattr(node, "ctx", None), ast.Store):
        yield from names_in(node)
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.comprehension):
            yield from _set_by(child)


def _bound(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]
