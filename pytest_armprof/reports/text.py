"""Wording and layout that the reports share."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from pytest_armprof.escaping import one_line
from pytest_armprof.estimates import slope
from pytest_armprof.gate.policy import decided_anything
from pytest_armprof.model import VERDICT_ORDER, Benchmark, Report
from pytest_armprof.units import percent, plural, quantity


def table(rows: Sequence[Sequence[str]], align: str) -> list[str]:
    """Columns, each aligned by its letter in ``align``: l or r."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    # One very long name should not push every other row's numbers off the screen.
    widths = [min(max(map(_width, column)), 90) for column in zip(*cells, strict=True)]

    def padded(cell: str, width: int, side: str) -> str:
        space = " " * (width - _width(cell))
        return cell + space if side == "l" else space + cell

    return ["  ".join(map(padded, row, widths, align)).rstrip() for row in cells]


def _width(text: str) -> int:
    return len(text) + sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)


def worst_first(benchmarks: Iterable[Benchmark]) -> list[Benchmark]:
    return sorted(benchmarks, key=lambda b: (VERDICT_ORDER.index(b.verdict), b.id))


def tally(benchmarks: Iterable[Benchmark]) -> str:
    counts = Counter(benchmark.verdict for benchmark in benchmarks)
    words = [f"{counts[verdict]} {verdict}" for verdict in VERDICT_ORDER if counts[verdict]]
    return ", ".join(words) or "no benchmarks"


def headline(report: Report) -> str:
    prefix = "" if decided_anything(report.benchmarks) else "nothing was compared; "
    return prefix + tally(report.benchmarks)


def amount(value: float | None, unit: str) -> str:
    return "" if value is None else quantity(value, unit)


def growth(old: float, new: float) -> str:
    if old and new:
        return percent(new / old - 1, signed=True)
    if new:
        return "new"
    return "gone" if old else ""


def added(old: float, new: float, unit: str) -> str:
    return f"{'+' if new > old else ''}{quantity(new - old, unit)}"


def change(benchmark: Benchmark) -> str:
    return "" if benchmark.ratio is None else percent(benchmark.ratio - 1, signed=True)


def interval(bounds: tuple[float, float] | None) -> str:
    return " to ".join(percent(bound - 1, signed=True) for bound in bounds or ())


def confidence(benchmark: Benchmark) -> tuple[float, float] | None:
    """The 95% interval. In format 1, a stored check used that field for its noise allowance."""
    return benchmark.interval if benchmark.method != "stored" else None


def remarks(benchmark: Benchmark) -> list[str]:
    """Why it is uncompared and what to do, then its caveats, then its notes."""
    why = [f"UNCOMPARED: {benchmark.reason}.", f"Remedy: {benchmark.remedy}."]
    caveats = (f"Caveat: {caveat}" for caveat in benchmark.caveats)
    return [*(why if benchmark.reason else ()), *caveats, *benchmark.notes, *scaling(benchmark)]


def scaling(benchmark: Benchmark) -> list[str]:
    """How its time grows with the size of its input, if that was measured."""
    if not (curve := benchmark.curve):
        return []
    was = f"; it was {slope(curve.sizes, curve.old):.2f}" if curve.old else ""
    return [f"Its time grows as the size to the power {slope(curve.sizes, curve.new):.2f}{was}."]


def verdict(benchmark: Benchmark) -> str:
    if benchmark.accepted:
        return f"{benchmark.verdict} (accepted)"
    return f"{benchmark.verdict} (caveat)" if benchmark.caveats else benchmark.verdict


def check(benchmark: Benchmark) -> str:
    """Which check decided, and the smallest slowdown that it could detect."""
    if benchmark.method == "paired":
        return f"paired, {plural(benchmark.pairs, 'pair')}"
    if benchmark.method == "stored" and benchmark.detectable is not None:
        return f"stored, sees {percent(benchmark.detectable, signed=True)}"
    if benchmark.method == "direct" and benchmark.budget is not None:
        return f"budget {quantity(benchmark.budget, benchmark.unit)}"
    return benchmark.method or ""
