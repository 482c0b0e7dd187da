"""A call that is made exactly as often as the test says, since its input may run out."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from pytest_armprof.model import Profile
from pytest_armprof.profiling.calls import Call, RunCoroutine, awaited
from pytest_armprof.profiling.clock import now
from pytest_armprof.profiling.instruments import Instrument
from pytest_armprof.profiling.lazy_results import may_be_lazy
from pytest_armprof.profiling.recorder import Node
from pytest_armprof.profiling.repeating import WHOLE, Batch, Stopwatch, Timings, watching
from pytest_armprof.profiling.scopes import opened, recording_under


class CountedCall:
    """Each requested iteration uses up one round, and ``finish`` runs the remaining rounds."""

    def __init__(
        self,
        node: Node,
        call: Call,
        run_coroutine: RunCoroutine,
        finish_lazy: Callable[[object, bool], object],
    ) -> None:
        assert call.rounds
        rounds, self._finish_lazy = call.rounds, finish_lazy
        self._node, self._call, self._rounds = node, call, rounds
        self._recorder, self._run_coroutine = node.recorder, run_coroutine
        self._times: list[float] = []
        self.left = rounds.count
        self.result: Any = None
        for _ in range(rounds.warmup):
            self._round(lambda: recording_under(Node("", "call", self._recorder)))

    @property
    def timings(self) -> Timings:
        return Timings(tuple(self._times), self._rounds.iterations)

    def batch(self, iterations: int) -> Batch:
        before, calls = self._node.totals(), iterations * self._rounds.iterations
        self._recorder.timing = True
        try:
            stopwatch = Stopwatch()
            total = self._run_rounds(iterations, lambda: opened(self._node))
            cost = stopwatch.read()
        finally:
            self._recorder.timing = False
        parts = {path: spent - before.get(path, 0) for path, spent in self._node.totals().items()}
        times = {WHOLE: max(total, 1)} | {path: spent for path, spent in parts.items() if spent}
        return Batch({path: spent / calls for path, spent in times.items()}, *cost)

    def singles(self, calls: int) -> list[Batch]:
        if self._rounds.iterations > 1:
            return []  # A round of several calls gives only their mean time.
        return [self.batch(1) for _ in range(min(calls, self.left))]

    def inspect(
        self, iterations: int, instruments: Sequence[Instrument], *, timeline: bool = False
    ) -> Profile:
        root = Node("", "scope", self._recorder)
        with watching(self._recorder, instruments, timeline=timeline):
            self._run_rounds(iterations, lambda: opened(root.child(self._node.name, "call")))
            return root.profile(despite_resets=True)

    def under(self, iterations: int, around: Callable[[], Any]) -> float:
        with opened(self._node):
            return self._run_rounds(iterations, around)

    def finish(self) -> None:
        self._run_rounds(self.left, lambda: opened(self._node))

    def _run_rounds(self, rounds: int, around: Callable[[], Any]) -> int:
        total = 0
        for _ in range(min(rounds, self.left)):
            self.left -= 1
            total += (took := self._round(around))
            self._times.append(max(took, 1) / self._rounds.iterations)
        return total

    def _round(self, around: Callable[[], AbstractContextManager[Any]]) -> int:
        args, kwargs = arguments = self._call.prepare()
        function, more = self._call.function, range(self._rounds.iterations - 1)
        # Free the previous result now, so that freeing it is not timed.
        self.result = None
        try:
            with around():
                start = now()
                result = function(*args, **kwargs)
                if inspect.isawaitable(result):
                    result = self._run_coroutine(awaited(result))
                    for _ in more:
                        self._run_coroutine(awaited(function(*args, **kwargs)))
                elif may_be_lazy(result):
                    result = self._finish_lazy(result, self.left == 0)
                    for _ in more:
                        self._finish_lazy(function(*args, **kwargs), False)
                else:
                    for _ in more:
                        function(*args, **kwargs)
                self._recorder.synchronise()
                took = now() - start
            self.result = result
            return took
        finally:
            self._call.finish(arguments)
