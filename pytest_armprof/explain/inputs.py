"""The input for explaining one slower call: both sides' profiles, and what differs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pytest_armprof.explain.edits import Edits
from pytest_armprof.explain.profiles import FrameResolver, Place, TimeProfile, growth
from pytest_armprof.units import percent, quantity
from pytest_armprof.worker.profilers.raw_profiles import RawProfile

# The share of the increase that a cause needs to be named, and to be called sure.
NOTABLE, MOST = 0.3, 0.5


@dataclass(frozen=True)
class ExplanationInput:
    """Each pair has the old side first."""

    raw_profiles: tuple[Sequence[RawProfile], Sequence[RawProfile]]
    resolvers: tuple[FrameResolver, FrameResolver]
    edits: Edits
    # By top-level module, each changed package with its old and new version.
    packages: Mapping[str, str]
    # The changed build inputs, and the changed data files.
    inputs: Sequence[str]
    data: Sequence[str]

    def of_kind(self, *kinds: str) -> list[list[RawProfile]]:
        return [[raw for raw in side if raw.kind in kinds] for side in self.raw_profiles]


@dataclass(frozen=True)
class ProfileDiff:
    old: TimeProfile
    new: TimeProfile

    @property
    def increase(self) -> float:
        return max(self.new.whole - self.old.whole, 1e-9)

    def grown(self, place: Place) -> float:
        return self.new.total.get(place, 0) - self.old.total.get(place, 0)

    def attributed(self, among: set[Place]) -> dict[Place, float]:
        """The notable growth of each place, giving each stack to the innermost of ``among``."""
        old, new = self.old.attributed(among), self.new.attributed(among)
        return {
            place: amount
            for place, amount in growth(old, new).items()
            if place and self.is_notable(old[place], new[place])
        }

    def is_notable(self, before: float, after: float) -> bool:
        """Whether the growth is a large part of the increase, and more than sampling error."""
        errors = (
            math.sqrt(max(time * (side.whole - time), 0) / side.samples)
            for time, side in ((before, self.old), (after, self.new))
            if side.samples
        )
        return after - before > max(NOTABLE * self.increase, 2.5 * math.hypot(*errors))

    def share(self, amount: float) -> float:
        return round(min(max(amount / self.increase, 0), 1), 2)

    def in_words(self, amount: float) -> str:
        amount = min(amount, self.increase)
        return f"{quantity(amount)}, {percent(self.share(amount))} of the increase"
