"""What a check concludes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from pytest_armprof.gate.statistics import Estimate
from pytest_armprof.model import Benchmark, Method, Verdict

# One side of a 95% interval.
USUAL_ALPHA = 0.025


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    method: Method
    ratio: float
    interval: tuple[float, float] | None
    detectable: float | None = None
    notes: tuple[str, ...] = ()
    # The ratio is of summed times, because the typical call did not change.
    summed: bool = False
    # What brings a stored value to the machine's present speed. The ratio is against that.
    old_scale: float = 1.0

    def applied_to(self, benchmark: Benchmark) -> Benchmark:
        return replace(
            benchmark,
            verdict=self.verdict,
            method=self.method,
            ratio=self.ratio,
            interval=self.interval,
            detectable=self.detectable,
            notes=(*benchmark.notes, *self.notes),
        )


def is_regression(log_ratio: Estimate, threshold: float, alpha: float) -> bool:
    """The estimate is over the threshold, and its interval starts above half of it."""
    low = log_ratio.centre - log_ratio.margin(alpha)
    return log_ratio.centre > math.log1p(threshold) and low > math.log1p(threshold / 2)


def is_acceptable(log_ratio: Estimate, threshold: float) -> bool:
    """The estimate is under the threshold, and its interval ends under twice the threshold."""
    high = log_ratio.centre + log_ratio.margin(USUAL_ALPHA)
    return log_ratio.centre <= math.log1p(threshold) and high < math.log1p(2 * threshold)


def is_improvement(log_ratio: Estimate, threshold: float) -> bool:
    mirrored = Estimate(-log_ratio.centre, log_ratio.error, log_ratio.freedom)
    return is_regression(mirrored, threshold, USUAL_ALPHA)
