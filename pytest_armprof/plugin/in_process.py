"""Measuring in the ordinary run, for tests that cannot run in a worker."""

from __future__ import annotations

import random
import time
from functools import partial

import pytest

from pytest_armprof.sides.provenance import Provenance
from pytest_armprof.sides.trees import Side
from pytest_armprof.engine.records import Reading, Visit
from pytest_armprof.engine.trial import Trial
from pytest_armprof.engine.turns import Turns
from pytest_armprof.errors import ArmprofError
from pytest_armprof.plugin.extensions import instrument_named
from pytest_armprof.plugin.fixtures import INTERCEPTOR, FixtureProfiler
from pytest_armprof.plugin.repeated_test import Around, RepeatedTest, times_its_body
from pytest_armprof.profiling import clock
from pytest_armprof.profiling.recorder import Node
from pytest_armprof.profiling.scopes import recording_under
from pytest_armprof.profiling.subjects import watching
from pytest_armprof.worker import environment
from pytest_armprof.worker.messages import Finished, ReachedCall
from pytest_armprof.worker.stations import LocalStation, Subject

# Samples from one process are spread out in time, since they cannot be spread over processes.
_PAUSE_SECONDS = 0.1


def measure_here(
    item: pytest.Item, trial: Trial, provenance: Provenance, waiting: ReachedCall, subject: Subject
) -> None:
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
    station = LocalStation(subject, partial(instrument_named, item.config))
    observer, record = environment.Observer(), trial.own
    calls = (*(track.call for track in record.tracks), waiting.call)
    pace, earlier = trial.plan.pace_for(waiting), None
    while not earlier or (trial.open_records and record.tracks[-1] in record.wanted):
        started, turns = clock.seconds(), Turns([station], pace, random.Random())
        [sample] = turns.sample(earlier)
        pace, earlier = turns.pace, earlier or sample
        time.sleep(_PAUSE_SECONDS)
        trial.seconds += clock.seconds() - started
        visit = Visit(
            calls,
            (Reading(waiting, pace, sample),),
            ending=Finished("passed", environment=observer.environment()),
            loaded=provenance.of(observer.new_files(), Side()),
        )
        trial.add(record, visit, paired=False)
        trial.assess(0)
        if waiting.rounds:
            break


def measure_whole_test(
    item: pytest.Item, trial: Trial, provenance: Provenance, profiler: FixtureProfiler
) -> None:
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
        test = RepeatedTest(item, run, whole=not has_parts)
        waiting = test.waiting(item.name, first, profiler)
        try:
            measure_here(item, trial, provenance, waiting, test)
        finally:
            recorder.root = original
