"""The pytest plugin. Every run of pytest loads this, so the rest is imported only when needed."""

from __future__ import annotations

import os
import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import pytest

from pytest_armprof.plugin import hookspecs, options

if TYPE_CHECKING:
    from pytest_armprof import Profiler, SchedulerInterceptor

WORKER_PLUGIN = "armprof-worker"
ERRAND_PLUGIN = "armprof-errand"
NOTES = pytest.StashKey[list[str]]()
#: What the environment's variables were before importing the new code changed them.
BEFORE_IMPORTS = pytest.StashKey[dict[str, str | None]]()

_PEERS = "pytest_armprof.peers.benchmark", "pytest_armprof.peers.asv"


def is_measuring(config: pytest.Config) -> bool:
    """Whether this is a run under --armprof or one of its workers. It may be asked early."""
    return config.pluginmanager.has_plugin(WORKER_PLUGIN) or options.asks_for_measuring(config)


def add_note(config: pytest.Config, text: str) -> None:
    """A line for the foot of the report."""
    if text not in (notes := config.stash.setdefault(NOTES, [])):
        notes.append(text)


def pytest_plugin_registered(plugin: object, manager: pytest.PytestPluginManager) -> None:
    # For each name in `pytest_plugins`, pytest would read every installed package's entry points.
    if plugin is sys.modules[__name__]:
        for name in _PEERS:
            manager.import_plugin(name)


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    options.declare(parser)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    with _noting_variables(early_config):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_collection(session: pytest.Session) -> Generator[None, object, object]:
    with _noting_variables(session.config):
        return (yield)


@contextmanager
def _noting_variables(config: pytest.Config) -> Iterator[None]:
    """The old side must not inherit a setting that only the new code makes."""
    before = dict(os.environ)
    yield
    changed = {name: before.get(name) for name, _ in before.items() ^ os.environ.items()}
    config.stash[BEFORE_IMPORTS] = changed | config.stash.get(BEFORE_IMPORTS, {})


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", options.MARKER_HELP)
    if is_measuring(config):
        from pytest_armprof.plugin.roles import take_role

        take_role(config)


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if idle := options.typed_in_vain(config):
        text = f"armprof: {idle[0]} does nothing without --armprof; nothing was measured"
        terminalreporter.write_line(text, yellow=True)


def pytest_pycollect_makeitem(collector: pytest.Collector, obj: object) -> list[pytest.Item] | None:
    # Nothing can be a workload unless the decorator has been imported.
    if "pytest_armprof.workloads" not in sys.modules:
        return None
    from pytest_armprof.plugin.workload_items import items_for

    return items_for(collector, obj)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if isinstance(collector, pytest.Session) and collector.config.option.armprof_workload:
        from pytest_armprof.plugin.workload_items import installed_workloads

        report.result.append(installed_workloads(collector))
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(
    config: pytest.Config, items: list[pytest.Item]
) -> Generator[None, None, None]:
    if config.option.armprof_only or any(item.get_closest_marker("armprof") for item in items):
        from pytest_armprof.plugin.selection import prepare_items

        prepare_items(config, items)
    yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    if "profiler" not in getattr(item, "fixturenames", ()):
        return (yield)
    from pytest_armprof.plugin.fixtures import explaining_misuse

    with explaining_misuse(item):
        return (yield)


@pytest.fixture
def profiler(request: pytest.FixtureRequest) -> Iterator[Profiler]:
    """Times calls and scopes. Under --armprof they are measured in workers and gated."""
    from pytest_armprof.plugin.fixtures import active_profiler

    with active_profiler(request) as active:
        yield active


@pytest.fixture
def scheduler_interceptor(request: Any, profiler: Profiler) -> Iterator[SchedulerInterceptor]:
    """Stands in for the current scheduler, and records each kernel under the open scope."""
    from pytest_armprof.plugin.fixtures import active_interceptor

    with active_interceptor(request, profiler) as active:
        yield active
