"""Which tests are performance tests, what they are called, and what their markers ask for."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

import pytest

from pytest_armprof.errors import ArmprofError
from pytest_armprof.measure.messages import Collection, PerfTest
from pytest_armprof.model import INSTALLED
from pytest_armprof.names import short_hash
from pytest_armprof.plugin.extensions import instrument_named
from pytest_armprof.units import parse_duration, parse_threshold

# The names that pytest-benchmark and pytest-codspeed give to their fixtures and markers.
BORROWED = ("benchmark", "codspeed_benchmark")

IDENTITY = pytest.StashKey[str]()
_FIXTURES = {"profiler", "scheduler_interceptor", *BORROWED}


def is_performance_test(item: pytest.Item) -> bool:
    if not isinstance(item, pytest.Function):
        return False
    marked = any(item.get_closest_marker(name) for name in ("armprof", *BORROWED))
    return marked or not _FIXTURES.isdisjoint(item.fixturenames)


def prepare_items(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Check the markers, give marked tests a profiler, and apply --armprof-only."""
    for item in items:
        if item.get_closest_marker("armprof"):
            try:
                marker_settings(item)
            except ArmprofError as error:
                raise pytest.UsageError(f"{item.nodeid}: {error}") from None
            give_profiler(item)
    if config.option.armprof_only:
        config.hook.pytest_deselected(items=[i for i in items if not is_performance_test(i)])
        items[:] = filter(is_performance_test, items)


def give_profiler(item: pytest.Item) -> None:
    """For tests that cannot ask for a fixture, such as unittest's."""
    if isinstance(item, pytest.Function) and "profiler" not in item.fixturenames:
        item.fixturenames = [*item.fixturenames, "profiler"]


def identity(item: pytest.Item) -> str:
    """The node id as it was collected, before xdist's groups or other plugins changed it."""
    return item.stash.get(IDENTITY, item.nodeid)


def marker_settings(item: pytest.Item) -> dict[str, Any]:
    """The markers' arguments, checked. A test's own beat its class's, which beat its module's."""
    settings: dict[str, Any] = {}
    for marker in reversed(list(item.iter_markers("armprof"))):
        if marker.args:
            raise ArmprofError("the armprof marker takes only keywords, as in threshold='10%'")
        for name, value in marker.kwargs.items():
            if name not in _PARSERS:
                raise ArmprofError(
                    f"the armprof marker has no {name}=; it has {', '.join(_PARSERS)}"
                )
            try:
                settings[name] = _PARSERS[name](value)
            except ArmprofError as error:
                raise ArmprofError(f"armprof({name}=...): {error}") from None
    for name in (*settings.get("instruments", ()), *settings.get("gate_on", ())):
        instrument_named(item.config, name)
    return settings


def _names(value: object) -> tuple[str, ...]:
    names = (*value,) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(name, str) and name for name in names):
        raise ArmprofError(f"{value!r} is not a name or a list of names")
    return tuple(map(str, names))


def _limits(value: object) -> dict[str, float | None]:
    if isinstance(value, Mapping):
        return {name: parse_threshold(value[name]) for name in _names(value)}
    return dict.fromkeys(_names(value))


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ArmprofError(f"{value!r} is not True or False")
    return value


_PARSERS: dict[str, Callable[[object], object]] = {
    "threshold": parse_threshold,
    "budget": parse_duration,
    "gate": _names,
    "instruments": _names,
    "gate_on": _limits,
    "in_process": _flag,
}


def describe(item: pytest.Item) -> PerfTest:
    test = identity(item)
    file = None if test.startswith(f"{INSTALLED}::") else _file_of(item)
    source = _body(inspect.unwrap(getattr(item, "function", describe)))
    body = source and short_hash(source + test.partition("[")[2])
    skipped = item.get_closest_marker("skip") is not None
    return PerfTest(test, file, body, skipped=skipped, **marker_settings(item))


def _file_of(item: pytest.Item) -> str:
    path, root = item.path, item.config.rootpath
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else str(path)


@cache
def _body(function: Callable[..., object]) -> str | None:
    """A function's source without its decorators, name, comments and layout."""
    try:
        source = inspect.getsource(function)
    except (OSError, TypeError):
        return None
    after_name = re.split(r"^\s*(?:async\s+)?def\s+\w+", source, maxsplit=1, flags=re.MULTILINE)[-1]
    return re.sub(r"#.*|[\s'\",()]", "", after_name)


class Census:
    """Watches collection, to tell a test that is gone from one that was not selected."""

    def __init__(self) -> None:
        self._known: list[str] = []
        self._errors: dict[str, str] = {}

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        item.stash[IDENTITY] = item.nodeid
        self._known.append(item.nodeid)
        if any(item.get_closest_marker(name) for name in BORROWED):
            give_profiler(item)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._errors[report.nodeid.partition("::")[0]] = last_line(report.longreprtext)

    def collection(self, session: pytest.Session) -> Collection:
        config = session.config
        whole = {test.partition("::")[0] for test in self._known} - self._errors.keys()
        if config.getoption("lf", False) or any("::" in argument for argument in config.args):
            whole = set()
        tests = {identity(i): describe(i) for i in session.items if is_performance_test(i)}
        return Collection(tuple(tests.values()), tuple(self._known), tuple(whole), self._errors)


def last_line(text: str) -> str:
    lines = [line for line in text.splitlines() if line.strip()] or ["no reason given"]
    errors = [line[1:] for line in lines if line.startswith("E ")]
    return (errors or lines)[-1].strip()[:500]
