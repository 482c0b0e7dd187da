"""What the sampler brings back, and how it piles up for one test."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import median_low

from pytest_armprof.checkouts.provenance import Loaded
from pytest_armprof.engine.plan import Matchup
from pytest_armprof.engine.planner import ADDED
from pytest_armprof.engine.samples import Sample, pair_of
from pytest_armprof.engine.turns import Pace
from pytest_armprof.gate import matching
from pytest_armprof.gate.checks import NotCompared, Pair
from pytest_armprof.gate.paired import FEWEST_PAIRS, SCREENING_PAIRS
from pytest_armprof.model import FIRST_TIME, Signature
from pytest_armprof.profiling.subjects import WHOLE
from pytest_armprof.workers.messages import Finished, PerfTest, Waiting

_MOST_READINGS = 60
# A call that only some processes reach must not keep its test open for ever.
_MOST_MISSED = 3
# A first call is slower for innocent reasons too, but seldom by this much.
_UNLIKE_THE_REST = 10
_NOTICEABLE = 5e5
# An import explains a slow first call, unless the later ones do next to nothing.
_NEXT_TO_NOTHING = 3000
_UNMATCHED = NotCompared(
    "the test's calls changed, and nothing says which of the old ones this is",
    "give each call a name=",
)


@dataclass(frozen=True)
class Reading:
    """One process's sample of one call or whole test, and the old side's if it had one."""

    waiting: Waiting
    pace: Pace
    new: Sample
    old: Sample | None = None
    old_call: Signature | None = None
    # How many modules the old side's first call imported.
    old_imports: int = 0

    @cached_property
    def whole(self) -> Pair | None:
        return pair_of(self.old, self.new, WHOLE) if self.old else None


@dataclass(frozen=True)
class Visit:
    """One run of one test, by one worker or one pair of them."""

    calls: tuple[Signature, ...] = ()
    readings: tuple[Reading, ...] = ()
    # The old side's calls that the new side does not make, and why it did not make the rest.
    gone: tuple[Signature, ...] = ()
    refusal: NotCompared | None = None
    # The name of each call or top-level scope that the old side measured.
    old_names: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    # Why the new side could not be measured, and whether that would kill the ordinary run too.
    error: str | None = None
    fatal: bool = False
    # The test as the new side's worker collected it.
    test: PerfTest | None = None
    ending: Finished = field(default_factory=lambda: Finished("passed"))
    old_environment: dict[str, str] = field(default_factory=dict)
    loaded: Loaded = field(default_factory=Loaded)
    # Why the sides were not alive together, if they were not.
    one_at_a_time: str = ""


@dataclass(eq=False)
class Track:
    """Every reading of one call, or of a test that is repeated whole."""

    readings: list[Reading]
    # Why it gets no more pairs. Those that it has are kept.
    refusal: NotCompared | None = None
    wanted: bool = True
    missed: int = 0

    @property
    def call(self) -> Signature:
        return self.readings[0].waiting.call

    @property
    def pace(self) -> Pace:
        pace = self.readings[-1].pace
        gaps = [r.whole.summed - r.whole.typical for r in self.readings if r.whole]
        # Calls that are too slow for a long run can show a rare cost only in this way.
        is_uneven = pace.is_uneven or (len(gaps) > 1 and median_low(gaps) > pace.threshold / 2)
        is_suspect = len(gaps) >= SCREENING_PAIRS
        return replace(pace, is_first=False, is_uneven=is_uneven, is_suspect=is_suspect)

    @property
    def samples(self) -> list[Sample]:
        return [reading.new for reading in self.readings]

    @property
    def first_call_stands_out(self) -> bool:
        """One slow first call may be an interruption, so it must be so in every process."""
        return all(_stands_out(r.new, r.waiting.imports) for r in self.readings)

    @property
    def is_gated_on_first_call(self) -> bool:
        """On both sides: a cache that the change adds, or an import that it defers, is no loss."""
        paired = [(reading, reading.old) for reading in self.readings if reading.old]
        return bool(paired) and all(
            _stands_out(old, reading.old_imports)
            and _stands_out(reading.new, reading.waiting.imports)
            and reading.waiting.imports <= reading.old_imports
            for reading, old in paired
        )

    @property
    def needs_screening(self) -> bool:
        """Whether more is read from its samples than the paired check would ask for."""
        is_of_sizes = bool(self.readings[0].waiting.family)
        return bool(len(self.pairs) < FEWEST_PAIRS or self.refusal or is_of_sizes) or (
            self.first_call_stands_out
        )

    @property
    def is_crowded(self) -> bool:
        return 2 * sum(sample.crowded for sample in self.samples) >= len(self.readings)

    @property
    def pairs(self) -> list[tuple[Sample, Sample]]:
        return [(reading.old, reading.new) for reading in self.readings if reading.old]


@dataclass(eq=False)
class Record:
    """A test's tracks under one matchup, or with None, by itself."""

    matchup: Matchup | None
    tracks: list[Track] = field(default_factory=list)
    visits: list[Visit] = field(default_factory=list)
    # Why the old side is of no more use at all.
    refusal: NotCompared | None = None

    @property
    def wanted(self) -> list[Track]:
        return [
            track
            for track in self.tracks
            if track.wanted
            and track.missed < _MOST_MISSED
            and len(track.readings) <= _MOST_READINGS
        ]

    @property
    def is_open(self) -> bool:
        return not self.visits or (bool(self.wanted or self._was_cut_short))

    @property
    def next_matchup(self) -> Matchup | None:
        """The matchup, for as long as the old side has anything to add."""
        pairable = not self.visits or any(track.refusal is None for track in self.wanted)
        return self.matchup if pairable and not self.refusal else None

    @property
    def _was_cut_short(self) -> bool:
        """The old side was lost, and took the visit with it."""
        last = self.visits[-1]
        is_ours = not self.matchup or self.matchup.tests != "old"
        return is_ours and bool(last.refusal) and last.test is None

    def track_of(self, call: Signature, among: tuple[Signature, ...]) -> Track | None:
        """Another process may have made the same calls in another order."""
        tracks = {track.call: track for track in self.tracks}
        earlier = matching.calls([*tracks], among, same_code=True).old_of.get(call)
        return tracks[earlier] if earlier else None

    def add(self, visit: Visit, *, paired: bool) -> None:
        known = [self.track_of(reading.waiting.call, visit.calls) for reading in visit.readings]
        waiting_for = set(self.wanted)
        for reading, track in zip(visit.readings, known, strict=True):
            if track is None:
                self.tracks.append(track := Track([], self.refusal))
            track.readings.append(reading)
            waiting_for.discard(track)
            if paired and not reading.old and not track.refusal:
                track.refusal = visit.refusal or (_UNMATCHED if visit.gone else ADDED)
        for track in waiting_for:
            track.missed += 1
        if visit.refusal and not any(reading.old for reading in visit.readings):
            self.refusal = visit.refusal
            for track in self.tracks:
                track.refusal = track.refusal or visit.refusal
        self.visits.append(visit)


def _stands_out(sample: Sample, imports: int) -> bool:
    first, rest = sample.value(WHOLE, FIRST_TIME), sample.value(WHOLE)
    is_excused = imports and rest > _NEXT_TO_NOTHING
    return first > max(_UNLIKE_THE_REST * rest, _NOTICEABLE) and not is_excused
