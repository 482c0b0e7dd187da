"""What a lens sees."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

# The file, the function's or symbol's own name, the line, and the module if it is known.
Frame = tuple[str, str, int, str]
Frames = tuple[Frame, ...]


@dataclass(frozen=True)
class Traced:
    """One function under a tracer, for each call of the benchmark."""

    frame: Frame
    calls: float
    total: float


@dataclass(frozen=True)
class RawProfile:
    """Each of the ``stacks`` has its outermost frame first, and a weight."""

    lens: str
    stacks: tuple[tuple[Frames, float], ...] = ()
    # How many samples the weights come from. With none they are exact.
    samples: int = 0
    functions: tuple[Traced, ...] = ()
    # Why it saw nothing, and what would help.
    problem: str = ""

    @classmethod
    def from_json(cls, found: Mapping[str, Any]) -> RawProfile:
        stacks = (((*map(tuple, frames),), weight) for frames, weight in found.get("stacks", ()))
        traced = (Traced(**f | {"frame": tuple(f["frame"])}) for f in found.get("functions", ()))
        return cls(**{**found, "stacks": tuple(stacks), "functions": tuple(traced)})


class ProfileCollector(Protocol):
    def window(self) -> AbstractContextManager[None]:
        """Held over the calls, but not their set-up."""

    def sighting(self, timed: float, calls: int) -> RawProfile: ...

    def close(self) -> None: ...
