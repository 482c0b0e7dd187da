"""The paired check: process pairs that ran the old and the new code in turns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median

from pytest_armprof.estimates import TRIM, Estimate, estimate
from pytest_armprof.gate.checks import (
    ENOUGH_TO_FAIL,
    Decision,
    Finding,
    More,
    NotCompared,
    Pair,
    Result,
    Samples,
    is_acceptable,
    is_improvement,
    is_regression,
    settled,
)

SCREENING_PAIRS = 3
# So many can pass a benchmark, if each shows next to no change.
FEWEST_PAIRS = 2
# However wide normal noise is, a reading lands within 1/c of the true change from zero with a
# chance of at most 0.484/c. For both of two readings, at this c, that is under 2%.
_REACH_OF_TWO = 3.5
# About how many turns stand behind the error of a sum, where they are what shows it.
_FREEDOM_OF_TURNS = 15

# Of the 1% chance that a run is red for nothing, this much is the paired check's.
RUN_ALPHA = 0.008

# After how many fresh pairs a suspect is looked at, and each look's share of its error budget.
# Trimming costs degrees of freedom, so it starts late, and the counts are those at which there
# are more than at any look before. Every look is then easier to pass than the last.
LOOKS = {3: 0.25, 4: 0.2, 5: 0.12, 6: 0.08, 9: 0.08, 12: 0.06, 14: 0.05, 19: 0.04}
LOOKS |= dict.fromkeys((24, 34, 44, 54), 0.03)
_FEWEST_TO_TRIM = 9

_TOO_FEW = NotCompared(
    "too few process pairs reached it",
    "make the test measure the same calls and scopes in every run",
)
_UNTOUCHED = "It used nothing that changed, so one pair was enough."
_INTERMITTENT = "Most calls are as fast as before: the extra time is spent in a few of them."


@dataclass(frozen=True)
class Paired:
    """The first pairs only screen, and a regression must show again in the later ones.

    So the error budget is shared among the ``suspects`` that screening left, not among the whole
    suite. That number must not fall as they are cleared, or the last would get the budget again.
    """

    threshold: float
    suspects: int = 1

    def judge(self, samples: Samples) -> Result:
        pairs = samples.pairs
        if samples.exact and pairs:
            return self._counted([pair.typical for pair in pairs])
        if self._passes_at_once(samples):
            return Decision("same", "paired", math.exp(pairs[0].typical), notes=(_UNTOUCHED,))
        if len(pairs) < SCREENING_PAIRS:
            return self._both_unchanged(pairs) or More(_TOO_FEW, needed=True)
        # The first decision stands, though pairs go on coming for the test's other benchmarks.
        for count in range(SCREENING_PAIRS, len(pairs) + 1):
            if decision := self._slower(pairs[:count]) or self._cleared(pairs[:count]):
                return decision
        typical, summed = _estimates(pairs)
        # Not simply the higher of the two, which on a noisy machine would always look slower.
        surely_grew = summed.centre > summed.margin(self._alpha)
        only_the_sum_grew = surely_grew and typical.centre <= self._limit < summed.centre
        doubt = _decision("unsure", summed if only_the_sum_grew else typical)
        # So plain a slowdown is only waiting for its confirmation, and must not end in doubt.
        is_plain = doubt.interval is not None and doubt.interval[0] > 1 + 2 * self.threshold
        return More(doubt, needed=len(pairs) < ENOUGH_TO_FAIL or is_plain)

    def is_suspect(self, samples: Samples) -> bool:
        """Whether screening left it, or may yet."""
        if len(samples.pairs) < SCREENING_PAIRS:
            return isinstance(self.judge(samples), More) and not samples.exact
        return not self._cleared(samples.pairs[:SCREENING_PAIRS])

    def _counted(self, changes: Sequence[float]) -> Decision:
        """The passes agree, unless the work itself varies."""
        change, limit = median(changes), self._limit
        finding: Finding = "unsure"
        if change > limit and min(changes) > limit / 2:
            finding = "slower"
        elif change < -limit and max(changes) < -limit / 2:
            finding = "faster"
        elif change <= limit and max(changes) < 2 * limit:
            finding = "same"
        return Decision(finding, "paired", math.exp(change))

    def _passes_at_once(self, samples: Samples) -> bool:
        """The pair is there for a change that reached it in some way that was not seen."""
        if not (samples.untouched and 0 < len(samples.pairs) < SCREENING_PAIRS):
            return False
        return all(abs(p.typical) < self._limit > p.summed for p in samples.pairs)

    def _both_unchanged(self, pairs: Sequence[Pair]) -> Decision | None:
        """Two readings say little of the noise, so this bound holds whatever its size."""
        if len(pairs) != FEWEST_PAIRS:
            return None
        summed = _sum_by_turns(pairs)
        readings = [r for p in pairs for r in (p.typical, p.typical if summed else p.summed)]
        reach = _REACH_OF_TWO * max(map(abs, readings))
        if reach >= math.log1p(2 * self.threshold):
            return None
        if summed and not is_acceptable(summed, self.threshold):
            return None
        ends = (math.exp(-reach), math.exp(reach), *(summed.ratio_interval() if summed else ()))
        ratio = math.exp(fmean(pair.typical for pair in pairs))
        return Decision("same", "paired", ratio, (min(ends), max(ends)))

    @property
    def _limit(self) -> float:
        return math.log1p(self.threshold)

    @property
    def _alpha(self) -> float:
        """The share of one of this benchmark's two ratios."""
        return RUN_ALPHA / max(self.suspects, 1) / 2

    def _slower(self, pairs: Sequence[Pair]) -> Decision | None:
        fresh = pairs[SCREENING_PAIRS:]
        if len(fresh) not in LOOKS:
            return None
        typical, summed = _estimates(pairs)
        confirming = _estimates(fresh, TRIM if len(fresh) >= _FEWEST_TO_TRIM else 0)
        alpha = self._alpha * LOOKS[len(fresh)]
        for overall, again in zip((typical, summed), confirming, strict=True):
            if overall.centre > self._limit and is_regression(again, self.threshold, alpha):
                decision = _decision("slower", overall)
                if typical.centre <= self._limit:
                    return replace(decision, notes=(_INTERMITTENT,), summed=True)
                return decision
        return None

    def _cleared(self, pairs: Sequence[Pair]) -> Decision | None:
        typical, summed = _estimates(pairs)
        summed = _sum_by_turns(pairs) or summed
        if not (is_acceptable(typical, self.threshold) and is_acceptable(summed, self.threshold)):
            return None
        faster = is_improvement(typical, self.threshold) and summed.centre < 0
        decision = _decision("faster" if faster else "same", typical)
        # A user would measure the sum, so the interval must cover that too.
        ends = (*typical.ratio_interval(), *summed.ratio_interval())
        return decision if faster else replace(decision, interval=(min(ends), max(ends)))


@dataclass(frozen=True)
class Noise(Paired):
    """The code against itself, for the smallest slowdown that so many pairs could confirm."""

    def judge(self, samples: Samples) -> Result:
        result = settled(super().judge(replace(samples, untouched=False)))
        if isinstance(result, NotCompared) or samples.exact:
            return result
        typical = _estimates(samples.pairs)[0]
        smallest = math.expm1(min(2 * typical.margin(RUN_ALPHA / 2), 50))
        return replace(_decision(result.finding, typical), detectable=smallest)


def _estimates(pairs: Sequence[Pair], trim: float = TRIM) -> tuple[Estimate, Estimate]:
    typical, summed = [pair.typical for pair in pairs], [pair.summed for pair in pairs]
    return estimate(typical, trim), estimate(summed, trim)


def _sum_by_turns(pairs: Sequence[Pair]) -> Estimate | None:
    """Only for passing, beside the typical ratio, which answers for each process's luck.

    What the sum adds is noise from turn to turn, and the turns measure that far better than a few
    pairs do. The scatter of the pairs still counts, where it is the larger.
    """
    squares = [pair.sum_error**2 for pair in pairs if pair.sum_error is not None]
    if len(squares) < len(pairs):
        return None
    summed, within = _estimates(pairs)[1], math.sqrt(estimate(squares).centre / len(pairs))
    return Estimate(summed.centre, max(summed.error, within), _FREEDOM_OF_TURNS)


def _decision(finding: Finding, log_ratio: Estimate) -> Decision:
    return Decision(finding, "paired", math.exp(log_ratio.centre), log_ratio.ratio_interval())
