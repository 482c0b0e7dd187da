"""What was seen of one slower call, and what differs between its two sides."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pytest_armprof.explain.edits import Edits
from pytest_armprof.explain.profiles import FrameResolver, Place, Tally, growth
from pytest_armprof.units import percent, quantity
from pytest_armprof.worker.lenses.raw_profiles import RawProfile

#: Nothing is named for less than so much of the increase, nor called sure for less than so much.
NOTABLE, MOST = 0.3, 0.5


@dataclass(frozen=True)
class ExplanationInput:
    """Each pair has the old side first."""

    raw_profiles: tuple[Sequence[RawProfile], Sequence[RawProfile]]
    resolvers: tuple[FrameResolver, FrameResolver]
    edits: Edits
    # What else changed: by top-level module, a package and its versions; build inputs; data.
    packages: Mapping[str, str]
    inputs: Sequence[str]
    data: Sequence[str]

    def through(self, *lenses: str) -> list[list[RawProfile]]:
        return [[seen for seen in side if seen.lens in lenses] for side in self.raw_profiles]


@dataclass(frozen=True)
class Contrast:
    old: Tally
    new: Tally

    @property
    def increase(self) -> float:
        return max(self.new.whole - self.old.whole, 1e-9)

    def grown(self, place: Place) -> float:
        return self.new.total.get(place, 0) - self.old.total.get(place, 0)

    def credited(self, among: set[Place]) -> dict[Place, float]:
        """The growth that is more than chance, for the innermost of those places in each stack."""
        old, new = self.old.credited(among), self.new.credited(among)
        return {
            place: amount
            for place, amount in growth(old, new).items()
            if place and self.is_notable(old[place], new[place])
        }

    def is_notable(self, before: float, after: float) -> bool:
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
