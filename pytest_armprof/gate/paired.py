"""The paired check: a verdict from process pairs that ran old and new code in turns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from pytest_armprof.gate.decision import Decision, is_acceptable, is_improvement, is_regression
from pytest_armprof.gate.statistics import Estimate, estimate
from pytest_armprof.model import Verdict

SCREENING_PAIRS = 3
CONFIRMING_PAIRS = 3

# Of the 1% chance that a run is red for nothing, this much is the paired check's.
RUN_ALPHA = 0.008


@dataclass(frozen=True)
class Pair:
    """One process pair's sample, as two log ratios of new to old.

    ``typical`` shrugs off interruptions, and so would miss a cost paid on every tenth call.
    ``summed`` counts every call.
    """

    typical: float
    summed: float


def pair_from(old: Sequence[float], new: Sequence[float], old_sum: float, new_sum: float) -> Pair:
    return Pair(median(log_ratios(old, new)), math.log(new_sum / old_sum))


def log_ratios(old: Sequence[float], new: Sequence[float]) -> list[float]:
    return [math.log(after / before) for before, after in zip(old, new, strict=False)]


def judge(pairs: Sequence[Pair], threshold: float, suspects: int) -> Decision:
    """The verdict so far; ``inconclusive`` means that more pairs are needed.

    The first pairs only screen. A regression must show again in the later ones, so the error
    budget is shared among the ``suspects`` that screening left, not among the whole suite.
    """
    typical, summed = _estimates(pairs)
    fresh, limit = pairs[SCREENING_PAIRS:], math.log1p(threshold)
    if len(fresh) >= CONFIRMING_PAIRS:
        # Every further pair is another look at the same data. These shares add up to one.
        look = (CONFIRMING_PAIRS - 1) / (len(fresh) * (len(fresh) - 1))
        alpha = RUN_ALPHA * look / max(suspects, 1) / 2
        for overall, confirming in zip((typical, summed), _estimates(fresh), strict=True):
            if overall.centre > limit and is_regression(confirming, threshold, alpha):
                intermittent = overall is summed and typical.centre <= limit
                return _decision("regressed", overall, intermittent=intermittent)
    if is_acceptable(typical, threshold) and summed.centre <= limit:
        faster = is_improvement(typical, threshold) and summed.centre < 0
        return _decision("improved" if faster else "ok", typical)
    # Not simply the higher of the two, which on a noisy machine would always look slower.
    surely_grew = summed.centre > summed.margin(RUN_ALPHA / 2 / max(suspects, 1))
    only_the_sum_grew = surely_grew and typical.centre <= limit < summed.centre
    return _decision("inconclusive", summed if only_the_sum_grew else typical)


def smallest_detectable(pairs: Sequence[Pair]) -> float:
    """The lowest threshold at which this many pairs could confirm a slowdown of that size."""
    return math.expm1(min(2 * _estimates(pairs)[0].margin(RUN_ALPHA / 2), 50))


def _estimates(pairs: Sequence[Pair]) -> tuple[Estimate, Estimate]:
    return estimate([pair.typical for pair in pairs]), estimate([pair.summed for pair in pairs])


def _decision(verdict: Verdict, log_ratio: Estimate, *, intermittent: bool = False) -> Decision:
    note = "Most calls are as fast as before: the extra time is spent in a few of them."
    notes = (note,) if intermittent else ()
    ratio = math.exp(log_ratio.centre)
    return Decision(verdict, "paired", ratio, log_ratio.ratio_interval(), None, notes, intermittent)
