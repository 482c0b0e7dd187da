"""Collecting each case of a workload as a test."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import pytest

from pytest_armprof.errors import UnavailableError
from pytest_armprof.gate.policy import glob_matches
from pytest_armprof.model import INSTALLED
from pytest_armprof.plugin.extensions import hooks
from pytest_armprof.plugin.fixtures import FixtureProfiler
from pytest_armprof.profiling.details import plain
from pytest_armprof.workloads import Case, Workload, declared_by


def items_for(collector: pytest.Collector, candidate: object) -> list[pytest.Item] | None:
    workload = declared_by(candidate)
    if workload is None:
        return None
    return [_item(collector, workload, name, params) for name, params in workload.cases().items()]


def registered(config: pytest.Config) -> dict[str, Workload]:
    found: dict[str, Workload] = {}
    for group in hooks(config).pytest_armprof_workloads(config=config):
        for function in group:
            workload = declared_by(function)
            if workload is None:
                raise pytest.UsageError(
                    f"pytest_armprof_workloads returned {function!r}; decorate it with @workload"
                )
            if found.setdefault(workload.name, workload) is not workload:
                raise pytest.UsageError(f"two workloads are named {workload.name!r}; rename one")
    return dict(sorted(found.items()))


class InstalledWorkloads(pytest.Collector):
    cases: list[tuple[Workload, str, dict[str, Any]]]

    def collect(self) -> Iterator[pytest.Item]:
        for case in self.cases:
            yield _item(self, *case)


def installed_workloads(session: pytest.Session) -> InstalledWorkloads:
    workloads = registered(session.config)
    cases = {
        name: (w, name, params) for w in workloads.values() for name, params in w.cases().items()
    }
    chosen: dict[str, tuple[Workload, str, dict[str, Any]]] = {}
    for pattern in session.config.option.armprof_workload:
        matching = {
            name: case
            for name, case in cases.items()
            if glob_matches(name, pattern) or glob_matches(case[0].name, pattern)
        }
        if not matching:
            raise pytest.UsageError(
                f"--armprof-workload={pattern} matches nothing; there is: {', '.join(workloads)}"
            )
        chosen |= matching
    collector = InstalledWorkloads.from_parent(session, name=INSTALLED, nodeid=INSTALLED)
    collector.cases = list(chosen.values())
    return collector


def _item(
    collector: pytest.Collector, workload: Workload, name: str, params: dict[str, Any]
) -> pytest.Item:
    parameters = inspect.signature(workload.factory).parameters
    fixtures = [
        key
        for key, given in parameters.items()
        if key not in params
        and given.default is given.empty
        and given.kind is not given.VAR_KEYWORD
    ]

    def test(**values: Any) -> None:
        __tracebackhide__ = True
        try:
            prepared = workload.factory(**params, **{key: values[key] for key in fixtures})
        except UnavailableError as error:
            pytest.skip(str(error))
        _run(workload, prepared, params, values["profiler"])

    wanted = dict.fromkeys(["profiler", "scheduler_interceptor", *fixtures])
    keyword = partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    vars(test).update(
        __signature__=inspect.Signature([keyword(key) for key in wanted]),
        __armprof_factory__=workload.factory,
        pytestmark=list(getattr(workload.factory, "pytestmark", [])),
    )
    return pytest.Function.from_parent(collector, name=name, callobj=test)


def _run(
    workload: Workload, prepared: object, params: Mapping[str, Any], profiler: FixtureProfiler
) -> None:
    __tracebackhide__ = True
    if not isinstance(prepared, Case) and not callable(prepared):
        pytest.fail(
            f"workload {workload.name!r} returned a {type(prepared).__name__}; it must return "
            "the callable to time, as in `return lambda: shrink(image)`",
            pytrace=False,
        )
    case = prepared if isinstance(prepared, Case) else Case(prepared)
    output = profiler.run(case.run)
    if case.check:
        _check(workload, case.check, output)
    if workload.check:
        names = [*inspect.signature(workload.check).parameters][1:]
        _check(
            workload,
            partial(workload.check, **{k: params[k] for k in names if k in params}),
            output,
        )
    profiler.info.update(plain({**params, **case.info}))
    profiler._real_time = case.real_time


def _check(workload: Workload, check: Callable[[Any], object], output: object) -> None:
    __tracebackhide__ = True
    answer = check(output)
    # A comparison of arrays gives an array, and every element of it must hold.
    if answer is not None and not (answer.all() if hasattr(answer, "all") else answer):
        pytest.fail(
            f"workload {workload.name!r} gave the wrong output: {output!r:.200}", pytrace=False
        )
