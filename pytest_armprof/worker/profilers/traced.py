"""Call counts, from cProfile. Its times are inflated, and are used only where samples lack."""

from __future__ import annotations

import cProfile
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType

from pytest_armprof.worker.profilers import TRACED
from pytest_armprof.worker.profilers.raw_profiles import RawProfile, Traced


class ProfileCollector:
    def __init__(self) -> None:
        self._profile = cProfile.Profile()

    @contextmanager
    def recording(self) -> Iterator[None]:
        self._profile.enable()
        try:
            yield
        finally:
            self._profile.disable()

    def result(self, timed: float, calls: int) -> RawProfile:
        functions = (
            Traced(
                (code.co_filename, code.co_name, code.co_firstlineno, ""),
                entry.callcount / calls,
                entry.totaltime * 1e9 / calls,
            )
            for entry in self._profile.getstats()
            if isinstance(code := entry.code, CodeType)
        )
        return RawProfile(TRACED, functions=tuple(functions))

    def close(self) -> None:
        self._profile.clear()
