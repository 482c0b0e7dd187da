"""Measuring suites written for pytest-benchmark or pytest-codspeed, as they are."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pytest

from pytest_armprof.plugin.fixtures import PROFILER, FixtureProfiler
from pytest_armprof.plugin.selection import BORROWED
from pytest_armprof.profiling.calls import Arguments, Call
from pytest_armprof.profiling.details import plain


class Seconds(dict[str, Any]):
    """``benchmark.stats``, which answers to ``["mean"]``, ``.mean`` and ``.stats.mean``."""

    def __getattr__(self, name: str) -> Any:
        if name != "stats" and name not in self:
            raise AttributeError(f"under --armprof, benchmark.stats has only {', '.join(self)}")
        return self.get(name, self)


class BenchmarkFixture:
    """The interface of those plugins' fixture. Their round and time limits are left to the gate."""

    enabled, disabled, skipped = True, False, False

    def __init__(self, request: pytest.FixtureRequest, profiler: FixtureProfiler) -> None:
        self._profiler = profiler
        item = request.node
        marker, callspec = item.get_closest_marker("benchmark"), getattr(item, "callspec", None)
        self.name, self.fullname = item.name, item.nodeid
        self.param, self.params = getattr(callspec, "id", None), getattr(callspec, "params", None)
        self.group: object = marker.kwargs.get("group") if marker else None
        self.extra_info: dict[str, Any] = {}
        profiler._borrowed = self

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return self._profiler(function, *args, **kwargs)

    def pedantic(
        self,
        target: Callable[..., Any],
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] | None = None,
        setup: Callable[[], Arguments | None] | None = None,
        teardown: Callable[..., object] | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        return self._profiler._run(Call(target, (tuple(args), kwargs or {}), setup, teardown), None)

    @property
    def stats(self) -> Seconds | None:
        calls = [node for node in self._profiler.results.tree if node.kind == "call"]
        if not calls:
            return None
        names = "min", "max", "mean", "median", "total"
        seconds = Seconds({name: getattr(calls[-1], name) / 1e9 for name in names})
        return Seconds(seconds, rounds=calls[-1].count, ops=1 / seconds["mean"])

    def labels(self) -> tuple[str | None, dict[str, Any]]:
        return None if self.group is None else str(self.group), plain(self.extra_info)


class Compatibility:
    """Registered only when measuring, and after those plugins, so that its fixtures win."""

    @pytest.fixture
    def benchmark(
        self, request: pytest.FixtureRequest, profiler: FixtureProfiler
    ) -> BenchmarkFixture:
        """pytest-benchmark's fixture, measured and gated by pytest-armprof."""
        return BenchmarkFixture(request, profiler)

    @pytest.fixture
    def codspeed_benchmark(self, request: Any, profiler: FixtureProfiler) -> BenchmarkFixture:
        """pytest-codspeed's fixture, measured and gated by pytest-armprof."""
        return BenchmarkFixture(request, profiler)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        # pytest-benchmark raises an internal error on a `benchmark` that is not its own class.
        manager = session.config.pluginmanager
        for plugin in manager.get_plugins():
            if getattr(plugin, "__name__", "") == "pytest_benchmark.plugin":
                manager.unregister(plugin)

    def pytest_configure(self, config: pytest.Config) -> None:
        config.option.armprof_only |= getattr(config.option, "benchmark_only", False)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        for item in items if getattr(config.option, "benchmark_skip", False) else ():
            if "benchmark" in getattr(item, "fixturenames", ()):
                item.add_marker(pytest.mark.skip("--benchmark-skip"))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Iterator[None]:
        """To pytest-codspeed, the marker alone makes the test function the benchmark."""
        function, profiler = pyfuncitem.obj, pyfuncitem.stash.get(PROFILER, None)
        marked = any(pyfuncitem.get_closest_marker(name) for name in BORROWED)
        if not (profiler and marked and _is_plain(pyfuncitem)):
            return (yield)
        pyfuncitem.obj = lambda **fixtures: profiler(function, **fixtures)
        try:
            return (yield)
        finally:
            pyfuncitem.obj = function


def _is_plain(item: pytest.Function) -> bool:
    """Whether a test is synchronous and measures nothing for itself."""
    own = "profiler" in inspect.signature(item.function).parameters
    uses_fixture = own or not {*BORROWED, "scheduler_interceptor"}.isdisjoint(item.fixturenames)
    return not uses_fixture and not inspect.iscoroutinefunction(inspect.unwrap(item.function))
