"""Measuring a test that has no measured call, by running the whole test repeatedly."""

from __future__ import annotations

import functools
import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import pytest

from pytest_armprof.model import WHOLE_TEST, Profile, Signature, Span
from pytest_armprof.plugin.fixtures import FixtureProfiler
from pytest_armprof.plugin.selection import BORROWED
from pytest_armprof.profiling import clock
from pytest_armprof.profiling.instruments import Instrument
from pytest_armprof.profiling.recorder import Node, Recorder
from pytest_armprof.profiling.scopes import opened
from pytest_armprof.profiling.subjects import WHOLE, Stopwatch, Turn, watching
from pytest_armprof.workers.messages import Waiting

# Takes the test's recorder, and returns a context manager to run the test's body in.
Around = Callable[[Recorder], AbstractContextManager[Any]]


class RepeatedTest:
    """``run`` runs the test once and returns the root of what it recorded.

    With ``whole``, the test has no scopes of its own, so its whole body is timed.
    """

    def __init__(self, item: pytest.Item, run: Callable[[Around], Node], *, whole: bool) -> None:
        self._item = item
        self._run = run
        self._whole = whole
        self._body_time = 0

    def waiting(self, name: str, first_run: float, profiler: FixtureProfiler) -> Waiting:
        call, scopes = Signature(WHOLE_TEST, "test"), tuple(profiler._recorder.root.children)
        return Waiting(
            call, name, first_run, has_parts=True, unavailable=profiler._unavailable, scopes=scopes
        )

    def turn(self, iterations: int) -> Turn:
        times: Counter[str] = Counter()
        stopwatch = Stopwatch()
        for _ in range(iterations):
            root = self._run(lambda recorder: self._recording(recorder, timing=True))
            if self._whole:
                root = root.children["test"]
            times.update(root.totals() | {WHOLE: root.total if self._whole else self._body_time})
        cost = stopwatch.read()
        return Turn({path: t / iterations for path, t in times.items() if t}, *cost)

    def singles(self, calls: int) -> list[Turn]:
        return [self.turn(1) for _ in range(calls)]

    def inspect(
        self, iterations: int, instruments: Sequence[Instrument], *, timeline: bool = False
    ) -> Profile:
        spans: list[Span] = []

        @contextmanager
        def around(recorder: Recorder) -> Iterator[None]:
            with watching(recorder, instruments, timeline=timeline):
                with self._recording(recorder, timing=bool(instruments)):
                    yield
                recorder.catch_up()
                spans.extend(recorder.timeline or ())

        profile = self._run(around).profile(despite_resets=True)
        return Profile(profile.tree, profile.details, tuple(spans))

    def under(self, iterations: int, around: Callable[[], Any]) -> float:
        total = 0
        for _ in range(iterations):
            self._run(lambda recorder: self._recording(recorder, timing=True, around=around))
            total += self._body_time
        return total

    def _recording(
        self, recorder: Recorder, *, timing: bool, around: Callable[[], Any] = nullcontext
    ) -> AbstractContextManager[None]:
        @contextmanager
        def timed() -> Iterator[None]:
            recorder.timing, started = timing, clock.now()
            scope = opened(recorder.root.child("test", "call")) if self._whole else nullcontext()
            try:
                with scope, around():
                    yield
            finally:
                recorder.timing, self._body_time = False, clock.now() - started

        return _around_function(self._item, timed()) if self._whole else timed()


@contextmanager
def _around_function(item: pytest.Item, context: AbstractContextManager[None]) -> Iterator[None]:
    """Run only the test function in ``context``, where possible, and not pytest's hooks too.

    The hooks take tens of microseconds, which would hide a slowdown in a short test.
    """
    if type(item) is not pytest.Function or inspect.iscoroutinefunction(item.obj):
        with context:
            yield
        return
    function = item.obj

    @functools.wraps(function)
    def in_context(**fixtures: object) -> object:
        with context:
            return function(**fixtures)

    item.obj = in_context
    try:
        yield
    finally:
        item.obj = function


def times_its_body(item: pytest.Item) -> bool:
    """Whether a test is marked as a benchmark and has no fixture to measure with."""
    asked = inspect.signature(getattr(item, "function", times_its_body)).parameters
    marked = any(item.get_closest_marker(name) for name in ("armprof", *BORROWED))
    return marked and asked.keys().isdisjoint(["profiler", "scheduler_interceptor", *BORROWED])
