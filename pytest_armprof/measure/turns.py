"""Taking one sample from one station, or from two in short alternating turns."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from pytest_armprof.gate.paired import log_ratios
from pytest_armprof.gate.statistics import median_error
from pytest_armprof.measure.functions import FunctionTime
from pytest_armprof.measure.samples import Sample
from pytest_armprof.measure.stations import Station
from pytest_armprof.model import TIME
from pytest_armprof.profiling.calls import calibrate
from pytest_armprof.profiling.instruments import Busy
from pytest_armprof.profiling.subjects import WHOLE, Turn

_TURN = 2.5e6
# A turn shorter than the interpreter's switch interval would end before a busy thread got in.
_TURN_BESIDE_BUSY_THREADS = 25e6
# How many turns to start with, by how long one takes.
_TURNS = ((12e6, 20), (2e8, 10), (1e9, 4), (5e9, 2), (float("inf"), 1))
_SLOW = 2e8
# Turns are added while the median is less certain than this part of the threshold.
_WANTED_ERROR = 0.3
_MOST_TURNS = 120
_MOST_TIME = 1e9
_MOST_INSPECTED = 100


@dataclass
class Pace:
    """How a call or test is measured. The first pair calibrates it for the later ones."""

    threshold: float
    first_call: float
    has_parts: bool
    repeats_first_call: bool
    instruments: tuple[str, ...] = ()
    timeline: bool = False
    iterations: int = 0
    turn_time: float = 0.0
    # Whether BLAS and OpenMP are held to one thread, because they were short of cores.
    one_thread: bool = False
    threads_are_pinned: bool = False
    beside_busy_threads: bool = False

    @property
    def turns(self) -> int:
        return next(count for longest, count in _TURNS if self.turn_time <= longest)

    @property
    def is_slow(self) -> bool:
        return self.turn_time > _SLOW


class Turns:
    """Runs stations in turn. The old one comes first in the list, and the new one last."""

    def __init__(self, stations: Sequence[Station], pace: Pace, rng: random.Random) -> None:
        self._stations = stations
        self._pace = pace
        self._rng = rng
        self._core: int | None = None
        self._is_pace_presumed = False
        self._samples = [Sample() for _ in stations]

    def sample(self, earlier: Sample | None) -> list[Sample]:
        """One sample a station. ``earlier`` spares a slow benchmark its extra passes."""
        self._warm_up()
        self._probe()
        if not self._timed_turns():
            self._pace.one_thread = True
            return self._start_again(earlier)
        if self._is_pace_presumed:
            # The first call may have imported or compiled something that the rest find ready.
            self._pace.turn_time = max(fmean(t.elapsed for t in s.turns) for s in self._samples)
            if not self._pace.is_slow:
                return self._start_again(earlier)
        self._probe()
        self._passes(earlier)
        return self._samples

    def _start_again(self, earlier: Sample | None) -> list[Sample]:
        self._pace.iterations = 0
        return Turns(self._stations, self._pace, self._rng).sample(earlier)

    def _round(self, iterations: int, *, backwards: bool = False) -> list[Turn]:
        turns = []
        for station in self._stations[:: -1 if backwards else 1]:
            turns.append(station.turn(iterations, self._core))
            self._core = turns[-1].core
        return turns[:: -1 if backwards else 1]

    def _warm_up(self) -> None:
        pace = self._pace
        busy = [station.settle(pace.one_thread) for station in self._stations]
        if any(busy) and not pace.beside_busy_threads:
            pace.beside_busy_threads, pace.iterations = True, 0
        expected = pace.turn_time or pace.first_call
        if not pace.iterations and expected > 5 * _SLOW:
            pace.iterations, pace.turn_time, self._is_pace_presumed = 1, expected, True
        elif not pace.iterations:
            self._round(1)
            target = _TURN_BESIDE_BUSY_THREADS if pace.beside_busy_threads else _TURN
            pace.iterations, pace.turn_time = calibrate(self._time_round, target)
        elif not pace.is_slow:
            self._round(pace.iterations)
            self._round(pace.iterations, backwards=True)

    def _time_round(self, iterations: int) -> float:
        times = [turn.elapsed - turn.queued for turn in self._round(iterations)]
        # Busy threads may have stretched one side. The other shows how long the calls hold on.
        return min(times) if self._pace.beside_busy_threads and max(times) < _SLOW else max(times)

    def _probe(self) -> None:
        for station, sample in zip(self._stations, self._samples, strict=True):
            sample.probes.append(station.probe())

    def _timed_turns(self) -> bool:
        """False if they were abandoned, because native threads were short of cores."""
        pace = self._pace
        is_held = pace.one_thread or pace.threads_are_pinned
        may_hold_back = len(self._stations) == 2 and not is_held
        before = [station.thread_times() for station in self._stations]
        block = pace.turns
        while True:
            # Each side goes first equally often, in an order that no periodic noise can follow.
            for backwards in self._rng.sample([False, True] * ((block + 1) // 2), block):
                turns = self._round(pace.iterations, backwards=backwards)
                for sample, turn in zip(self._samples, turns, strict=True):
                    sample.iterations = pace.iterations
                    sample.turns.append(turn)
            for station, sample, start in zip(self._stations, self._samples, before, strict=True):
                elapsed = sum(turn.elapsed for turn in sample.turns)
                sample.crowded = station.thread_times().crowded_since(start, elapsed)
            # On both sides: new code that starts too many threads must not be excused.
            if may_hold_back and all(sample.crowded for sample in self._samples):
                return False
            taken = self._samples[-1].turns
            out_of_time = sum(turn.elapsed for turn in taken) > _MOST_TIME / 2
            if out_of_time or len(taken) >= _MOST_TURNS or self._is_precise():
                return True

    def _is_precise(self) -> bool:
        if len(self._samples) == 1:
            return True
        old, new = self._samples
        outermost = [path for path in new.turns[0].times if "/" not in path]
        paths = [WHOLE] if WHOLE in outermost else outermost
        return all(
            median_error(ratios) < _WANTED_ERROR * self._pace.threshold
            for path in paths
            if (ratios := log_ratios(old.series(path), new.series(path)))
        )

    def _passes(self, earlier: Sample | None) -> None:
        """Everything that would disturb the gated time, each in a pass of its own."""
        pace = self._pace
        repeats = 1 if pace.is_slow else 5
        is_call = WHOLE in self._samples[-1].turns[0].times
        iterations = min(pace.iterations, _MOST_INSPECTED) if is_call else 1
        plan = [(name, repeats, pace.iterations if is_call else 1) for name in pace.instruments]
        if pace.is_slow and earlier:
            for sample in self._samples:
                sample.cpu_shares, sample.profile = earlier.cpu_shares, earlier.profile
        else:
            plan.append((Busy.name, 1, iterations))
        # Kernels that an adapter reports appear in no turn, so only these passes compare them.
        hidden = earlier is None or any(not earlier.is_timed(path) for path in earlier.paths())
        if (pace.has_parts or pace.instruments or pace.timeline) and (hidden or not pace.is_slow):
            plan.append((TIME, repeats if hidden and pace.has_parts else 1, iterations))
        sides = list(zip(self._stations, self._samples, strict=True))
        for metric, count, calls in plan:
            for repeat in range(count):
                for station, sample in sides[:: -1 if repeat % 2 else 1]:
                    instrument = None if metric == TIME else metric
                    profile = station.inspect(calls, instrument, pace.timeline and not instrument)
                    sample.add_pass(metric, profile, calls)


def function_passes(
    stations: Sequence[Station], roots: Sequence[str], pace: Pace
) -> list[list[tuple[FunctionTime, ...]]]:
    """Alternating passes under the function profiler, for each station."""
    passes: list[list[tuple[FunctionTime, ...]]] = [[] for _ in stations]
    for station in stations:
        station.settle(pace.one_thread)
    for _ in range((pace.turns + 1) // 2):
        for station, root, taken in zip(stations, roots, passes, strict=True):
            taken.append(station.functions(pace.iterations, root))
    return passes
