"""Taking one sample from one station, or from two in short alternating turns."""

from __future__ import annotations

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from pytest_armprof.engine.samples import Sample, log_ratios, sum_error
from pytest_armprof.estimates import median_error
from pytest_armprof.gate import tails
from pytest_armprof.model import TIME
from pytest_armprof.profiling.calls import calibrate
from pytest_armprof.profiling.instruments import Busy
from pytest_armprof.profiling.subjects import WHOLE, Batch
from pytest_armprof.worker.stations import Station

# The shorter the turns, the less the machine changes between the two sides' turns.
_TURN = 4e5
# A turn shorter than the interpreter's switch interval would end before a busy thread got in.
_TURN_BESIDE_BUSY_THREADS = 25e6
# By how long one takes: how many turns the first pair starts with, and how many the later ones.
_TURNS = ((5e6, 10, 8), (2e8, 8, 6), (1e9, 4, 2), (float("inf"), 1, 1))
_SLOW = 2e8
# A cost of twice the usual limit that is paid more seldom than this makes one call stand out.
_FEWEST_CALLS = 16
# Turns are added while the error of the median, the sum, or an uneven call's sum is over so much
# of the limit: for up to so long a side, or so many slow turns, which cost less than another pair.
_WANTED_ERROR, _WANTED_SUM_ERROR, _WANTED_UNEVEN_ERROR = 0.4, 0.8, 0.5
_MOST_TURNS, _MOST_TIME, _MOST_SLOW_TURNS = 120, 4e8, 8
_MOST_INSPECTED = 100
_PASSES_OF_A_LOOK = 4
_FEWEST_COUNTED = 2e6
#: A cost that is paid once in so many calls is looked for, in calls that take up to so long.
LONG_RUN, _LONGEST_WATCHED = 100, 5e6
_SHORTEST_WATCH = 2e7
_RUN_OF_SINGLES, _SHORTEST_TAIL_RUN, _MOST_SINGLES = 1e7, 1e8, 3000


@dataclass(frozen=True)
class Pace:
    """How a call or test is measured. The first pair calibrates it for the later ones."""

    threshold: float
    first_call: float
    has_parts: bool = False
    by_scopes: bool = False
    # A pass over a whole test runs it once, however many runs make a turn.
    is_whole_test: bool = False
    instruments: tuple[str, ...] = ()
    timeline: bool = False
    # How long a side may spend on the single calls that percentiles are read from.
    tail_time: float = 1e10
    # How many rounds there are to take, of a call that may not be repeated.
    rounds: int = 0
    iterations: int = 0
    turn_time: float = 0.0
    # Whether BLAS and OpenMP are held to one thread, because they were short of cores.
    one_thread: bool = False
    threads_are_pinned: bool = False
    beside_busy_threads: bool = False
    is_first: bool = True
    # Whether screening left it. A round for a few costs more than their turns, so they take more.
    is_suspect: bool = False
    # Whether a few calls hold a good part of the time, so that only long runs measure it.
    is_uneven: bool = False

    @property
    def turns(self) -> int:
        first, later = next(counts for longest, *counts in _TURNS if self.turn_time <= longest)
        if self.long_run:
            first = max(first, math.ceil(_FEWEST_CALLS / self.iterations))
        return max(first, self.long_run) if self.is_uneven else first if self.is_first else later

    @property
    def long_run(self) -> int:
        """How many turns hold enough calls to show a rare cost, or none if they are too slow."""
        if not 0 < self.turn_time <= _LONGEST_WATCHED * self.iterations:
            return 0
        return math.ceil(max(LONG_RUN / self.iterations, _SHORTEST_WATCH / self.turn_time))

    @property
    def most_time(self) -> float:
        """For one side's turns in one pair."""
        return max(_MOST_TIME, min(_MOST_SLOW_TURNS * self.turn_time, self.tail_time / 2))

    @property
    def tails(self) -> list[str]:
        return [*filter(tails.is_tail, self.instruments)]

    @property
    def is_slow(self) -> bool:
        return self.turn_time > _SLOW


class Turns:
    """Runs stations in turn. The old one comes first in the list, and the new one last."""

    def __init__(self, stations: Sequence[Station], pace: Pace, rng: random.Random) -> None:
        self._stations = stations
        self.sides = len(stations)
        #: As calibrated so far.
        self.pace = pace
        self._rng = rng
        self._core: int | None = None

    def sample(self, earlier: Sample | None) -> list[Sample]:
        """One sample a station. ``earlier`` spares a slow benchmark its extra passes."""
        if self.pace.rounds:
            return self._counted_rounds()
        is_presumed = self._warm_up()
        # A pair needs no probes. They are for the stored check that stands behind it.
        probes = [self._stations[0].probe()] if self.sides == 1 else []
        samples = self._timed_turns()
        if samples is None:
            self.pace = replace(self.pace, one_thread=True, iterations=0)
            return self.sample(earlier)
        if is_presumed:
            # The first call may have imported or compiled something that the rest find ready.
            took = max(fmean(turn.elapsed for turn in sample.turns) for sample in samples)
            self.pace = replace(self.pace, turn_time=took, iterations=int(took > _SLOW))
            if not self.pace.is_slow:
                return self.sample(earlier)
        samples[-1] = replace(samples[-1], probes=(*probes, self._stations[-1].probe()))
        samples = self._single_calls(self._passes(samples, earlier))
        if self.sides == 2 and self.pace.is_first:
            samples = self._watch_for_rare_costs(*samples)
        elif self.pace.is_uneven:
            self.pace = replace(self.pace, is_uneven=self._is_spiky(samples[-1]))
        return samples

    def look(self, lenses: Mapping[str, float]) -> list[Sample]:
        """Only passes under the lenses, each for about the time given, or else for one turn."""
        for station in self._stations:
            station.settle(self.pace.one_thread)
        pace, passes = self.pace, list[tuple[int, list[str]]]()
        each = (pace.turn_time or pace.first_call) / max(pace.iterations, 1) or _SLOW
        for lens, time in lenses.items():
            calls = max(round(time / each), pace.iterations, 1)
            # The sides alternate, so that neither has a bad moment of the machine to itself.
            count = min(_PASSES_OF_A_LOOK, calls) if time and lens == next(iter(lenses)) else 1
            passes += [(calls // count, [lens])] * count
        if 0 < pace.rounds < sum(calls for calls, _ in passes):
            first, *others = ([lens] for lens in [*lenses][: pace.rounds])
            passes = [(pace.rounds - len(others), first), *((1, lens) for lens in others)]
        seen = [[station.look(*orders) for station in self._stations] for orders in passes]
        return [Sample(raw_profiles=sum(side, ())) for side in zip(*seen, strict=True)]

    def read_rounds(self, instrument: str) -> list[Sample]:
        """One pass under the instrument, over all of a counted call's rounds."""
        rounds = self.pace.rounds
        if tails.is_tail(instrument):
            each = (station.singles(rounds, None) for station in self._stations)
            return [Sample(rounds).with_tails([instrument], calls) for calls in each]
        found = [station.inspect(rounds, instrument, False) for station in self._stations]
        return [Sample(rounds).with_pass(instrument, profile, rounds) for profile in found]

    def simulate(self, instrument: str) -> list[Sample]:
        """Only passes under an instrument that simulates. A quick call gets one to warm up."""
        calls = 1 if self.pace.is_whole_test else self.pace.iterations or 1
        # Each entry to a scope costs a dump of the counts.
        calls = min(calls, 10) if self.pace.has_parts else calls

        def passes(count: int) -> list[Sample]:
            samples = [Sample(calls)] * self.sides
            for index, station in [*enumerate(self._stations)] * count:
                profile = station.inspect(calls, instrument, False)
                samples[index] = samples[index].with_pass(instrument, profile, calls)
            return samples

        # A pass over no calls takes the measuring's own first steps.
        for station in () if self.pace.is_whole_test else self._stations:
            station.inspect(0, instrument, False)
        samples = passes(1)
        if self.pace.turn_time > _SLOW / 10:
            return samples
        if not self.pace.has_parts:
            # A call that mostly waits must be repeated, or the count would be of the reading.
            counted = max(sample.value(WHOLE, instrument) for sample in samples) * calls
            calls *= math.ceil(min(_FEWEST_COUNTED / max(counted, 1), _SLOW / self.pace.turn_time))
        return passes(3)

    def _counted_rounds(self) -> list[Sample]:
        """They are all to be run anyway, so all are samples, and none is left for other passes."""
        for station in self._stations:
            station.settle(False)
        batch = max(self.pace.rounds // _MOST_TURNS, 1)
        count = self.pace.rounds // batch
        order = self._rng.sample([False, True] * ((count + 1) // 2), count)
        rounds = [self._round(batch, backwards=backwards) for backwards in order]
        samples = [
            Sample(batch, turns).with_share_of_turns() for turns in zip(*rounds, strict=True)
        ]
        took = max(fmean(turn.elapsed for turn in sample.turns) for sample in samples)
        self.pace = replace(self.pace, iterations=batch, turn_time=took)
        return [*samples[:-1], replace(samples[-1], probes=(self._stations[-1].probe(),))]

    def _round(self, iterations: int, *, backwards: bool = False) -> list[Batch]:
        turns = []
        for station in self._stations[:: -1 if backwards else 1]:
            turns.append(station.batch(iterations, self._core))
            self._core = turns[-1].core
        return turns[:: -1 if backwards else 1]

    def _warm_up(self) -> bool:
        """Whether the pace is only presumed from the first call, which was too slow to repeat."""
        busy = [station.settle(self.pace.one_thread) for station in self._stations]
        if any(busy) and not self.pace.beside_busy_threads:
            self.pace = replace(self.pace, beside_busy_threads=True, iterations=0)
        pace = self.pace
        expected = pace.turn_time or pace.first_call
        if not pace.iterations and expected > 5 * _SLOW:
            self.pace = replace(pace, iterations=1, turn_time=expected)
            return True
        if not pace.iterations:
            self._round(1)
            target = _TURN_BESIDE_BUSY_THREADS if pace.beside_busy_threads else _TURN
            iterations, took = calibrate(self._time_round, target)
            self.pace = replace(pace, iterations=iterations, turn_time=took)
        elif not pace.is_slow:
            for backwards in (False, True)[: 1 + (pace.turn_time < _LONGEST_WATCHED)]:
                self._round(pace.iterations, backwards=backwards)
        return False

    def _time_round(self, iterations: int) -> float:
        times = [turn.elapsed - turn.queued for turn in self._round(iterations)]
        # Busy threads may have stretched one side. The other shows how long the calls hold on.
        return min(times) if self.pace.beside_busy_threads and max(times) < _SLOW else max(times)

    def _timed_turns(self) -> list[Sample] | None:
        """None if they were abandoned, because native threads were short of cores."""
        pace, block, rounds = self.pace, self.pace.turns, list[list[Batch]]()
        is_held = pace.one_thread or pace.threads_are_pinned
        before = [station.thread_times() for station in self._stations]
        while True:
            # Each side goes first equally often, in an order that no periodic noise can follow.
            for backwards in self._rng.sample([False, True] * ((block + 1) // 2), block):
                rounds.append(self._round(pace.iterations, backwards=backwards))
            samples, longest = [], 0.0
            for station, start, *turns in zip(self._stations, before, *rounds, strict=True):
                elapsed = sum(turn.elapsed for turn in turns)
                longest = max(longest, elapsed)
                crowded = station.thread_times().crowded_since(start, elapsed)
                sample = Sample(pace.iterations, (*turns,), by_scopes=pace.by_scopes)
                samples.append(replace(sample, crowded=crowded))
            # On both sides: new code that starts too many threads must not be excused.
            if len(samples) == 2 and not is_held and all(sample.crowded for sample in samples):
                return None
            out_of_time = longest > pace.most_time - pace.turn_time or len(rounds) >= _MOST_TURNS
            if out_of_time or len(samples) == 1 or self._is_precise(*samples):
                return samples
            block = min(block, max(len(rounds) // 4 * 2, 4))

    def _single_calls(self, samples: list[Sample]) -> list[Sample]:
        """The sides alternate in short runs, so that a bad moment of the machine falls on both."""
        pace, calls = self.pace, [list[Batch]() for _ in self._stations]
        if not pace.tails:
            return samples
        each = pace.turn_time / pace.iterations
        affordable = int(pace.tail_time / each)
        within_reach = [name for name in pace.tails if tails.fewest_calls(name) <= affordable]
        count = min(max(map(tails.wanted_calls, within_reach), default=0), affordable)
        # Quick calls are cheap, and the more there are, the steadier the percentile.
        count = max(count, min(int(_SHORTEST_TAIL_RUN / each), 10 * count, _MOST_SINGLES))
        run = max(1, min(int(_RUN_OF_SINGLES / each), count // 10))
        for number in range(math.ceil(count / run)):
            for index, station in [*enumerate(self._stations)][:: -1 if number % 2 else 1]:
                calls[index] += station.singles(run, self._core)
        found = (s.with_tails(pace.tails, c) for s, c in zip(samples, calls, strict=True))
        return [replace(sample, single_calls=count or affordable) for sample in found]

    def _watch_for_rare_costs(self, old: Sample, new: Sample) -> list[Sample]:
        """A long run of the new side alone. Only if some calls stand out do both sides take one."""
        pace, stations = self.pace, self._stations
        watched, turns = list[Batch](), new.turns
        # An interruption looks like a rare cost, but seldom twice running.
        for _ in range(2):
            more = stations[1].long_run(max(pace.long_run - len(turns), 0), pace.iterations)
            watched += more
            if not (pace.long_run and self._is_spiky(replace(new, turns=(*turns, *more)))):
                return [old, replace(new, calls_watched=len(watched) * pace.iterations)]
            turns = ()
        # A call may grow slower with each one before it, so the old side catches up.
        stations[0].long_run(len(watched), pace.iterations)
        self.pace = replace(pace, is_uneven=True)
        if (again := self._timed_turns()) is None:
            return [old, new]
        self.pace = replace(pace, is_uneven=self._is_spiky(again[1]))
        return [replace(old, turns=again[0].turns), replace(new, turns=again[1].turns)]

    def _is_spiky(self, sample: Sample) -> bool:
        return any(sample.spikes(path) > self.pace.threshold / 2 for path in self._paths(sample))

    def _paths(self, sample: Sample) -> list[str]:
        """Those whose precision is worth more turns."""
        if not self.pace.by_scopes:
            return [WHOLE]
        return sorted((p for p in sample.timed if p and "/" not in p), key=sample.value)[-20:]

    def _is_precise(self, old: Sample, new: Sample) -> bool:
        pace = self.pace
        median_share = _WANTED_ERROR / (2 if pace.is_suspect else 1)
        sum_share = _WANTED_UNEVEN_ERROR if pace.is_uneven else _WANTED_SUM_ERROR
        return all(
            median_error(ratios) < median_share * pace.threshold
            and sum_error(*(s.series(path, less_queueing=True) for s in (old, new)))
            < sum_share * pace.threshold
            for path in self._paths(new)
            if (ratios := log_ratios(old.series(path), new.series(path)))
        )

    def _passes(self, samples: list[Sample], earlier: Sample | None) -> list[Sample]:
        """Everything that would disturb the gated time, each in a pass of its own."""
        pace = self.pace
        repeats = 1 if pace.is_slow else 5
        calls = 1 if pace.is_whole_test else pace.iterations
        passes = [(name, repeats, calls) for name in pace.instruments if name not in pace.tails]
        if pace.is_slow and earlier:
            shares, profile = earlier.cpu_shares, earlier.profile
            samples = [replace(sample, cpu_shares=shares, profile=profile) for sample in samples]
        elif pace.is_slow or (not pace.has_parts and samples[-1].is_all_timed):
            samples = [sample.with_share_of_turns() for sample in samples]
        else:
            passes.append((Busy.name, 1, min(calls, _MOST_INSPECTED)))
        # Kernels that an adapter reports appear in no turn, so only these passes compare them.
        hidden = earlier is None or any(path not in earlier.timed for path in earlier.paths())
        if (pace.has_parts or pace.instruments or pace.timeline) and (hidden or not pace.is_slow):
            count = repeats if hidden and pace.has_parts else 1
            passes.append((TIME, count, min(calls, _MOST_INSPECTED)))
        sides = list(enumerate(self._stations))
        for metric, count, iterations in passes:
            instrument = None if metric == TIME else metric
            for repeat in range(count):
                for index, station in sides[:: 1 if repeat % 2 else -1]:
                    if metric == TIME and index < self.sides - 1 and self._is_spared(samples[-1]):
                        continue
                    found = station.inspect(
                        iterations, instrument, pace.timeline and not instrument
                    )
                    samples[index] = samples[index].with_pass(metric, found, iterations)
        return samples

    def _is_spared(self, new: Sample) -> bool:
        """Whether a slow old side's pass would add nothing to its turns."""
        shows_more = self.pace.by_scopes or any(path not in new.timed for path in new.paths())
        return self.pace.is_slow and not shows_more
