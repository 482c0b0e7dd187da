"""The requests that can be made of something to measure, in a worker or in this process."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from pytest_armprof.model import Profile
from pytest_armprof.profiling.instruments import Busy, Instrument
from pytest_armprof.profiling.subjects import Batch
from pytest_armprof.worker import crowding, environment
from pytest_armprof.worker.crowding import ThreadTimes
from pytest_armprof.worker.lenses import look
from pytest_armprof.worker.lenses.raw_profiles import RawProfile
from pytest_armprof.worker.probes import buffers, recent_probes


class Subject(Protocol):
    """A call, or a whole test, that can be repeated."""

    def batch(self, iterations: int) -> Batch: ...

    def singles(self, calls: int) -> list[Batch]: ...

    def inspect(
        self, iterations: int, instruments: Sequence[Instrument], *, timeline: bool = False
    ) -> Profile: ...

    def under(self, iterations: int, around: Callable[[], Any]) -> float: ...


class Station(Protocol):
    def settle(self, one_thread: bool) -> bool:
        """Collect garbage, hold native pools back if asked, and say whether threads are busy."""

    def thread_times(self) -> ThreadTimes: ...

    def batch(self, iterations: int, core: int | None) -> Batch: ...

    def long_run(self, turns: int, iterations: int) -> list[Batch]:
        """So many turns with no pause between them."""

    def singles(self, calls: int, core: int | None) -> list[Batch]:
        """So many turns of one call each."""

    def probe(self) -> dict[str, float]: ...

    def inspect(self, iterations: int, instrument: str | None, timeline: bool) -> Profile: ...

    def look(self, iterations: int, lenses: Sequence[str]) -> tuple[RawProfile, ...]: ...


class LocalStation:
    def __init__(self, subject: Subject, instrument_named: Callable[[str], Instrument]) -> None:
        self._subject = subject
        self._instrument_named = instrument_named
        self._limits = ExitStack()
        # Only one side of a pair is probed, but both must have the same heap.
        buffers()

    def close(self) -> None:
        self._limits.close()

    def thread_times(self) -> ThreadTimes:
        return crowding.thread_times()

    def settle(self, one_thread: bool) -> bool:
        if one_thread:
            self._limits.enter_context(crowding.one_thread())
        # Both sides then reach their next full collection after the same number of calls.
        gc.collect()
        return environment.has_busy_threads()

    def batch(self, iterations: int, core: int | None) -> Batch:
        # Two cores of one virtual machine can differ in speed for seconds at a time.
        environment.move_to_core(core)
        return replace(self._subject.batch(iterations), core=environment.current_core())

    def long_run(self, turns: int, iterations: int) -> list[Batch]:
        return [self._subject.batch(iterations) for _ in range(turns)]

    def singles(self, calls: int, core: int | None) -> list[Batch]:
        environment.move_to_core(core)
        return self._subject.singles(calls)

    def probe(self) -> dict[str, float]:
        return recent_probes()

    def inspect(self, iterations: int, instrument: str | None, timeline: bool) -> Profile:
        instruments = []
        if instrument:
            instruments = [
                Busy() if instrument == Busy.name else self._instrument_named(instrument)
            ]
        return self._subject.inspect(iterations, instruments, timeline=timeline)

    def look(self, iterations: int, lenses: Sequence[str]) -> tuple[RawProfile, ...]:
        return look(partial(self._subject.under, iterations), lenses, iterations)
