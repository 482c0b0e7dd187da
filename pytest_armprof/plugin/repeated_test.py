"""A test with no measured call, as something that can be measured in turns."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import pytest

from pytest_armprof.gate.values.rounds import ReachedCall
from pytest_armprof.model import WHOLE_TEST, Profile, Signature, Span
from pytest_armprof.plugin.fixtures import FixtureProfiler
from pytest_armprof.plugin.selection import BORROWED
from pytest_armprof.profiling import clock
from pytest_armprof.profiling.instruments import Instrument
from pytest_armprof.profiling.recorder import Node, Recorder
from pytest_armprof.profiling.scopes import opened
from pytest_armprof.profiling.subjects import WHOLE, Batch, Stopwatch, watching

# Gets the test's recorder, and gives a context manager to hold over the test's body.
Around = Callable[[Recorder], AbstractContextManager[Any]]


class RepeatedTest:
    """``run`` runs the test once and returns the root of what it recorded.

    With ``whole``, the test has no scopes of its own and its body is what is timed.
    """

    def __init__(self, run: Callable[[Around], Node], *, whole: bool) -> None:
        self._run = run
        self._whole = whole
        self._body = 0

    def waiting(self, name: str, first_run: float, profiler: FixtureProfiler) -> ReachedCall:
        call, scopes = Signature(WHOLE_TEST, "test"), tuple(profiler._recorder.root.children)
        return ReachedCall(call, name, first_run, True, profiler._unavailable, scopes=scopes)

    def batch(self, iterations: int) -> Batch:
        times: Counter[str] = Counter()
        stopwatch = Stopwatch()
        for _ in range(iterations):
            root = self._run(lambda recorder: self._holding(recorder, timing=True))
            if self._whole:
                root = root.children["test"]
            times.update(root.totals() | {WHOLE: root.total if self._whole else self._body})
        cost = stopwatch.read()
        return Batch({path: t / iterations for path, t in times.items() if t}, *cost)

    def singles(self, calls: int) -> list[Batch]:
        return [self.batch(1) for _ in range(calls)]

    def inspect(
        self, iterations: int, instruments: Sequence[Instrument], *, timeline: bool = False
    ) -> Profile:
        spans: list[Span] = []

        @contextmanager
        def around(recorder: Recorder) -> Iterator[None]:
            with watching(recorder, instruments, timeline=timeline):
                with self._holding(recorder, timing=bool(instruments)):
                    yield
                recorder.catch_up()
                spans.extend(recorder.timeline or ())

        profile = self._run(around).profile(despite_resets=True)
        return Profile(profile.tree, profile.details, tuple(spans))

    def under(self, iterations: int, around: Callable[[], Any]) -> float:
        @contextmanager
        def both(recorder: Recorder) -> Iterator[None]:
            with self._holding(recorder, timing=True), around():
                yield

        total = 0
        for _ in range(iterations):
            self._run(both)
            total += self._body
        return total

    @contextmanager
    def _holding(self, recorder: Recorder, *, timing: bool) -> Iterator[None]:
        recorder.timing, started = timing, clock.now()
        try:
            with opened(recorder.root.child("test", "call")) if self._whole else nullcontext():
                yield
        finally:
            recorder.timing, self._body = False, clock.now() - started


def times_its_body(item: pytest.Item) -> bool:
    """Whether a test that records nothing is marked to be measured as it stands."""
    asked = inspect.signature(getattr(item, "function", times_its_body)).parameters
    marked = any(item.get_closest_marker(name) for name in ("armprof", *BORROWED))
    return marked and asked.keys().isdisjoint(["profiler", "scheduler_interceptor", *BORROWED])
