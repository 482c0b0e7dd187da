"""Which statements of the project's Python differ between two versions."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple

from pytest_armprof.gate.values.changes import EditedCode
from pytest_armprof.sides.digests import Definition, parsed, without_docstrings

# The fields of a statement that hold other statements, and those that never affect what it does.
_BODIES = {"body", "orelse", "finalbody", "handlers", "cases"}
_IGNORED = {"annotation", "returns", "type_comment"}


class _Statement(NamedTuple):
    """A statement without the statements inside it."""

    syntax: str
    lines: range


def edited_code(
    old_path: Callable[[str], Path], new_path: Callable[[str], Path], files: Iterable[str]
) -> EditedCode:
    """Comments, docstrings, annotations, formatting and the order of functions do not count."""
    lines, names = {}, set[str]()
    for file in sorted(file for file in files if file.endswith(".py")):
        old, new = _module(old_path(file)), _module(new_path(file))
        before, edited = dict(_functions(old, "")), set[int]()
        for name, statements in _functions(new, ""):
            edited.update(_edited_lines(before.get(name, []), statements))
        if edited:
            lines[file] = tuple(sorted(edited))
        old_values, new_values = dict(_assignments(old)), dict(_assignments(new))
        names.update(n for n, value in new_values.items() if old_values.get(n, value) != value)
    return EditedCode(lines, tuple(sorted(names)))


def _module(path: Path) -> ast.Module:
    return without_docstrings(parsed(path) or ast.Module([], []))


def _functions(node: ast.AST, prefix: str) -> Iterator[tuple[str, list[_Statement]]]:
    """Each function that is not inside another, with all of the statements in it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Definition):
            decorators = "".join(map(ast.unparse, child.decorator_list))
            first, *rest = (s for statement in child.body for s in _statements(statement))
            # A def line does not run in a call, so the first statement stands for it.
            first = first._replace(syntax=first.syntax + ast.unparse(_defaults(child)))
            # A property's getter and setter differ only in their decorators.
            yield prefix + child.name + decorators, [first, *rest]
        elif isinstance(child, ast.ClassDef):
            yield from _functions(child, f"{prefix}{child.name}.")
        elif not isinstance(child, ast.expr):
            yield from _functions(child, prefix)


def _defaults(function: Definition) -> ast.expr:
    return ast.Tuple([*function.args.defaults, *filter(None, function.args.kw_defaults)])


def _statements(node: ast.AST) -> Iterator[_Statement]:
    fields = dict(ast.iter_fields(node))
    inner = [child for name, value in fields.items() if name in _BODIES for child in value]
    if isinstance(node, ast.stmt | ast.ExceptHandler) and hasattr(node, "lineno"):
        own = [_dump(value) for name, value in fields.items() if name not in _BODIES | _IGNORED]
        end = getattr(inner[0], "lineno", 0) - 1 if inner else node.end_lineno or 0
        yield _Statement(repr([type(node), own]), range(node.lineno, max(end, node.lineno) + 1))
    for child in inner:
        yield from _statements(child)


def _dump(value: object) -> object:
    if isinstance(value, list):
        return [_dump(item) for item in value]
    return ast.dump(value) if isinstance(value, ast.AST) else value


def _edited_lines(old: list[_Statement], new: list[_Statement]) -> Iterator[int]:
    matcher = SequenceMatcher(None, [s.syntax for s in old], [s.syntax for s in new], False)
    for kind, _, _, start, end in matcher.get_opcodes():
        if kind == "delete":
            # The statement that is now in its place, or else the last one.
            yield from new[min(start, len(new) - 1)].lines
        elif kind != "equal":
            yield from (line for statement in new[start:end] for line in statement.lines)


def _assignments(node: ast.Module | ast.ClassDef) -> Iterator[tuple[str, str]]:
    """The names that a module and its classes set, with the syntax of their values."""
    for statement in node.body:
        if isinstance(statement, ast.ClassDef):
            yield from _assignments(statement)
        elif isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            for name in (name for target in targets for name in ast.walk(target)):
                if isinstance(name, ast.Name):
                    yield name.id, ast.dump(statement.value)
