"""The check for measurements that were taken elsewhere, and cannot be taken again."""

from __future__ import annotations

import math

from pytest_armprof.gate import stored
from pytest_armprof.gate.decision import Decision, is_acceptable, is_improvement, is_regression
from pytest_armprof.gate.statistics import difference, estimate
from pytest_armprof.model import Measurement, Verdict
from pytest_armprof.units import plural

FEWEST_SAMPLES = 5
_RUN_ALPHA = 0.01


def judge(old: Measurement, new: Measurement, threshold: float, comparisons: int) -> Decision:
    if old.probes and new.probes:
        return stored.judge(old, [new], threshold)
    fewest = min(len(old.samples), len(new.samples))
    if fewest < FEWEST_SAMPLES or not all(old.samples + new.samples):
        return _directly(
            old, new, threshold, f"With {plural(max(fewest, 1), 'sample')} on one side"
        )
    if len({*old.samples}) == len({*new.samples}) == 1:
        return _directly(old, new, threshold, "As the samples do not vary")
    change = difference(*(estimate([math.log(s) for s in side.samples]) for side in (old, new)))
    verdict: Verdict = "inconclusive"
    alpha = _RUN_ALPHA / max(comparisons, 1)
    if is_regression(change, threshold, alpha):
        verdict = "regressed"
    elif is_acceptable(change, threshold):
        verdict = "improved" if is_improvement(change, threshold) else "ok"
    detectable = max(threshold, (1 + threshold / 2) * math.exp(min(change.margin(alpha), 50)) - 1)
    return Decision(verdict, "stored", math.exp(change.centre), change.ratio_interval(), detectable)


def _directly(old: Measurement, new: Measurement, threshold: float, because: str) -> Decision:
    # A count of zero has no ratio, so it is taken as one.
    ratio = (new.value or 1) / (old.value or 1)
    verdict: Verdict = "ok"
    if ratio > (1 + threshold) * (1 + 1e-12):
        verdict = "regressed"
    elif ratio < 1 / (1 + threshold):
        verdict = "improved"
    note = f"{because}, the threshold was applied directly."
    if old.value and not new.value:
        verdict, note = "inconclusive", "It now reads 0; check that its counter is running."
    elif new.value and not old.value:
        note = "It read 0 before, which was taken as 1."
    return Decision(verdict, "direct", ratio, None, threshold, (note,))
