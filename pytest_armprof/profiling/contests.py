"""Several calls measured in turn in this process: how they compare, or how they grow."""

from __future__ import annotations

import math
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from pytest_armprof.estimates import Estimate, estimate, slope
from pytest_armprof.model import Growth, Ratio
from pytest_armprof.profiling import clock
from pytest_armprof.profiling.calls import Call, RunCoroutine, calibrate
from pytest_armprof.profiling.recorder import Recorder
from pytest_armprof.profiling.subjects import WHOLE, RepeatedCall

_TURN = 5e5
# A block has up to so many rounds, if they fit in so long.
_ROUNDS, _BLOCK = 4, 2e7
_FEWEST_BLOCKS, _USUAL_BLOCKS, _SECONDS = 4, 20, 2.0
# Where its code and data happen to lie moves a call by this much, for as long as a process lasts.
_LAYOUT = 0.005
_ALPHA = 0.025


@dataclass
class Contest:
    calls: Sequence[Call]
    recorder: Recorder
    run_coroutine: Sequence[RunCoroutine | None]

    def ratios(self) -> list[Ratio]:
        """Of each call's time to the first's."""
        found = self._estimate(lambda times: [math.log(t / times[0]) for t in times[1:]], 0.01)
        ranges = (_range(one, _LAYOUT) for one in found)
        return [Ratio(1, 1, 1), *(Ratio(*map(math.exp, each)) for each in ranges)]

    def growth(self, sizes: Sequence[float], *, roughly: bool) -> Growth:
        if roughly:
            with _untraced():
                exponent = slope(sizes, next(self._blocks()))
            return Growth(exponent, exponent, exponent)
        [found] = self._estimate(lambda times: [slope(sizes, times)], 0.02)
        return Growth(*_range(found, 4 * _LAYOUT / math.log(max(sizes) / min(sizes))))

    def _estimate(
        self, values_of: Callable[[list[float]], list[float]], wanted: float
    ) -> list[Estimate]:
        deadline, rows, blocks = clock.seconds() + _SECONDS, [], self._blocks()
        with _untraced():
            while True:
                rows.append(values_of(next(blocks)))
                if len(rows) >= _FEWEST_BLOCKS:
                    found = [estimate(column) for column in zip(*rows, strict=True)]
                    is_precise = all(one.margin(_ALPHA) < wanted for one in found)
                    if clock.seconds() > deadline or (is_precise and len(rows) >= _USUAL_BLOCKS):
                        return found

    def _blocks(self) -> Iterator[list[float]]:
        """Each call's mean time over a few rounds, without its waits for a core."""
        paces = [*map(_pace, self._subjects())]
        rounds = min(max(int(_BLOCK / sum(took for _, took in paces)), 1), _ROUNDS)
        # The test may have seeded the shared generator, and may rely on what comes next from it.
        order, rng = [*range(len(paces))], random.Random()
        while True:
            subjects, times = self._subjects(), [0.0] * len(paces)
            for _ in range(rounds):
                for index in rng.sample(order, len(order)):
                    turn = subjects[index].batch(paces[index][0])
                    running = max(1 - turn.queued / max(turn.elapsed, 1), 0.05)
                    times[index] += turn.times[WHOLE] * running / rounds
            yield times

    def _subjects(self) -> list[RepeatedCall]:
        """With new timing loops, so that no call keeps the luck of one."""
        return [
            RepeatedCall("", replace(call, _timer=None), self.recorder, run)
            for call, run in zip(self.calls, self.run_coroutine, strict=True)
        ]


def _pace(subject: RepeatedCall) -> tuple[int, float]:
    return calibrate(lambda count: subject.batch(count).elapsed, _TURN)


def _range(found: Estimate, allowance: float) -> tuple[float, float, float]:
    margin = min(found.margin(_ALPHA) + allowance, 50)
    return found.centre, found.centre - margin, found.centre + margin


@contextmanager
def _untraced() -> Iterator[None]:
    """Coverage would slow Python code, and not the C that it is being compared with."""
    tracer = sys.gettrace()
    sys.settrace(None)
    try:
        yield
    finally:
        sys.settrace(tracer)
