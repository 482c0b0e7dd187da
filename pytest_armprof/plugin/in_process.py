"""Measuring in the ordinary run, for tests whose fixtures cannot exist twice."""

from __future__ import annotations

import random
import time
from functools import partial

import pytest

from pytest_armprof.errors import ArmprofError
from pytest_armprof.measure import environment
from pytest_armprof.measure.evidence import Evidence
from pytest_armprof.measure.messages import WHOLE_TEST, Waiting
from pytest_armprof.measure.stations import LocalStation, Subject
from pytest_armprof.measure.turns import Turns
from pytest_armprof.plugin.extensions import instrument_named
from pytest_armprof.plugin.fixtures import INTERCEPTOR, FixtureProfiler
from pytest_armprof.plugin.repeated_test import Around, RepeatedTest, times_its_body
from pytest_armprof.profiling import clock
from pytest_armprof.profiling.recorder import Node
from pytest_armprof.profiling.scopes import recording_under
from pytest_armprof.profiling.subjects import watching

# Samples from one process are spread out in time, since they cannot be spread over processes.
_PAUSE_SECONDS = 0.1


def measure_here(item: pytest.Item, evidence: Evidence, waiting: Waiting, subject: Subject) -> None:
    if tracer := environment.tracer():
        raise ArmprofError(
            f"{tracer} is tracing this process and would inflate the timings; run in_process "
            "tests without coverage or a debugger"
        )
    if getattr(item.config, "workerinput", None) and not item.config.option.armprof_distribute:
        raise ArmprofError(
            "the other xdist workers would disturb an in_process test; run it without -n, or "
            "add --armprof-distribute"
        )
    evidence.why_not_paired = "the test is marked in_process"
    station = LocalStation(subject, partial(instrument_named, item.config))
    unit, evidence.rounds = evidence.unit(waiting), 0
    while evidence.wants(unit) and not evidence.error:
        started = clock.seconds()
        earlier = unit.samples[0] if unit.samples else None
        evidence.add(unit, Turns([station], unit.pace, random.Random()).sample(earlier)[0], None)
        time.sleep(_PAUSE_SECONDS)
        evidence.rounds += 1
        evidence.seconds += clock.seconds() - started
    evidence.environment = environment.Observer().environment()


def measure_whole_test(item: pytest.Item, evidence: Evidence, profiler: FixtureProfiler) -> None:
    """Repeat the test's body, with the fixtures that it already has."""
    recorder = profiler._recorder
    original, has_parts = recorder.root, bool(recorder.root.children)

    def run(around: Around) -> Node:
        recorder.root, recorder.nodes = Node("", "scope", recorder), 0
        if interceptor := item.stash.get(INTERCEPTOR, None):
            interceptor.kernels.clear()
        with recording_under(recorder.root), watching(recorder, ()), around(recorder):
            item.runtest()
        return recorder.root

    if has_parts or times_its_body(item):
        first = sum(node.total for node in original.children.values())
        waiting = Waiting(WHOLE_TEST, item.name, first, True, profiler._unavailable)
        try:
            measure_here(item, evidence, waiting, RepeatedTest(run, whole=not has_parts))
        finally:
            recorder.root = original
