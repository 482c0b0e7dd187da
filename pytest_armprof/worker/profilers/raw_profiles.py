"""What a profiler records in a worker, and the interface of those profilers."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

# The file, the function's or symbol's own name, the line, and the module if it is known.
Frame = tuple[str, str, int, str]
Frames = tuple[Frame, ...]


@dataclass(frozen=True)
class Traced:
    """One function's calls and time under cProfile, per call of the benchmark."""

    frame: Frame
    calls: float
    total: float


@dataclass(frozen=True)
class RawProfile:
    """Each of the ``stacks`` has its outermost frame first, and a weight."""

    kind: str
    stacks: tuple[tuple[Frames, float], ...] = ()
    # How many samples the weights come from. With none they are exact.
    samples: int = 0
    functions: tuple[Traced, ...] = ()
    # If it recorded nothing, what the user can do about that.
    problem: str = ""
    # The kind and shapes of each operator, by its name.
    details: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def from_json(cls, found: Mapping[str, Any]) -> RawProfile:
        stacks = (((*map(tuple, frames),), weight) for frames, weight in found.get("stacks", ()))
        traced = (Traced(**f | {"frame": tuple(f["frame"])}) for f in found.get("functions", ()))
        return cls(**{**found, "stacks": tuple(stacks), "functions": tuple(traced)})


class ProfileCollector(Protocol):
    def recording(self) -> AbstractContextManager[None]:
        """Entered around the calls, and not around their set-up."""

    def result(self, timed: float, calls: int) -> RawProfile: ...

    def close(self) -> None: ...
