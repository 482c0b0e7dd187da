"""Detecting a timed call that returns a lazy object or a cached answer, and so does no work."""

from __future__ import annotations

import dis
import functools
import gc
import inspect
import io
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from types import (
    AsyncGeneratorType,
    CodeType,
    CoroutineType,
    FrameType,
    FunctionType,
    GeneratorType,
    ModuleType,
)
from typing import Any

from pytest_armprof.profiling.calls import Call

_MOST_OBJECTS = 300
_MOST_LEVELS = 5
_MOST_ITEMS = 16
_NOT_DATA = type, ModuleType, FunctionType, str, bytes, io.IOBase
_ENDLESS = itertools.count, itertools.cycle, itertools.repeat
_STORES = {"STORE_SUBSCR", "STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF"}
_LRU_CACHE = type(functools.cache(len))


def lazy_kind(value: object) -> str | None:
    """The kind of object, if it does its work only when it is consumed."""
    kind = type(value)
    if kind in (GeneratorType, AsyncGeneratorType):
        return "generator"
    return "lazy iterator" if kind in (map, filter, zip) or kind.__module__ == "itertools" else None


def lazy_part(result: object, call: Call) -> str | None:
    """The kind of lazy object that the result is or holds. No code of the user's is run."""
    given = (*call.arguments[0], *call.arguments[1].values(), getattr(call.function, "__self__", 0))
    seen, level = {id(argument) for argument in given}, [result]
    for depth in range(_MOST_LEVELS):
        level = [value for value in level if id(value) not in seen][:_MOST_OBJECTS]
        for value in level:
            seen.add(id(value))
            if kind := _unfinished(value, is_result=depth == 0):
                return kind
        level = [inner for value in level for inner in _held_by(value)]
    return None


def _unfinished(value: Any, *, is_result: bool) -> str | None:
    kind, futures = type(value), sys.modules.get("concurrent.futures")
    if kind is GeneratorType:
        return "generator" if inspect.getgeneratorstate(value) == inspect.GEN_CREATED else None
    if kind is CoroutineType:
        return "coroutine" if inspect.getcoroutinestate(value) == inspect.CORO_CREATED else None
    if futures and issubclass(kind, futures.Future):
        return None if value.done() and not is_result else "future"
    if kind in _ENDLESS or issubclass(kind, _NOT_DATA):
        return None
    # A built-in iterator over an existing container has no work left to do.
    is_own_iterator = is_result and hasattr(kind, "__next__") and kind.__module__ != "builtins"
    return lazy_kind(value) or ("lazy iterator" if is_own_iterator else None)


def _held_by(value: object) -> Iterable[object]:
    kind = type(value)
    for container in (dict, list, tuple, set, frozenset):
        if issubclass(kind, container):
            walk: Any = dict.values if container is dict else vars(container)["__iter__"]
            return [*itertools.islice(walk(value), _MOST_ITEMS)]
    if issubclass(kind, _NOT_DATA) or lazy_kind(value):
        return ()
    return gc.get_referents(value)[:_MOST_ITEMS]


def answers_from_cache(call: Call, root: str) -> bool:
    """Whether a cache answers the call. It is called twice more, so it must be repeatable."""
    args, kwargs = call.arguments
    members = [call.function, *_members(root)]
    caches: list[Any] = [member for member in members if type(member) is _LRU_CACHE]
    before = [cache.cache_info() for cache in caches]
    first = call.function(*args, **kwargs)
    second, lines = _traced(lambda: call.function(*args, **kwargs))
    after = [cache.cache_info() for cache in caches]
    if before != after:
        return sum(info.misses for info in before) == sum(info.misses for info in after)
    if first is not second or first is None or isinstance(first, bool):
        return False
    ours = {code: run for code, run in lines.items() if code.co_filename.startswith(root)}
    kept = {m.attrname for m in members if type(m) is functools.cached_property}
    return any(kept & {*code.co_names} or _skips_a_store(code, run) for code, run in ours.items())


def _members(root: str) -> Iterator[Any]:
    """The attributes of the project's modules and of their classes."""
    for module in list(sys.modules.values()):
        names = vars(module) if type(module) is ModuleType else {}
        file = str(names.get("__file__"))
        if file.startswith(root) and "-packages" not in file:
            for value in list(names.values()):
                yield value
                for member in vars(value).values() if issubclass(type(value), type) else ():
                    yield member.__func__ if type(member) in (staticmethod, classmethod) else member


def _traced(run: Callable[[], object]) -> tuple[object, dict[CodeType, set[int]]]:
    lines: dict[CodeType, set[int]] = {}

    def trace(frame: FrameType, event: str, argument: object) -> Any:
        lines.setdefault(frame.f_code, set()).add(frame.f_lineno)
        return trace

    sys.settrace(trace)
    try:
        return run(), lines
    finally:
        sys.settrace(None)


def _skips_a_store(code: CodeType, lines_run: set[int]) -> bool:
    """Whether a line that stores a value did not run, as on a hit in a hand-written cache."""
    stores = (step for step in dis.get_instructions(code) if step.opname in _STORES)
    return any(step.positions and step.positions.lineno not in lines_run for step in stores)
