"""Summaries for a terminal, as lines with their colours."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_armprof.escaping import one_line
from pytest_armprof.model import Benchmark, Report, changes_of, parent_in, walk
from pytest_armprof.profiling.results import readings
from pytest_armprof.reports import text
from pytest_armprof.units import percent

Lines = list[tuple[str, str]]

_COLOURS = dict.fromkeys(("regressed", "error"), "red")
_COLOURS |= dict.fromkeys(("uncompared", "inconclusive", "new"), "yellow")
_MOST_NAMED = 3


def summary(report: Report, *, parts: bool = False) -> Lines:
    """With ``parts``, each benchmark's scopes and kernels are listed under it."""
    rows = [["verdict", "benchmark", "old", "new", "change", "interval", "check"]]
    colours = ["bold"]
    for b in text.worst_first(report.benchmarks):
        values = text.amount(b.old, b.unit), text.amount(b.new, b.unit)
        results = text.change(b), text.interval(text.confidence(b)), text.check(b)
        rows.append([text.verdict(b), b.id, *values, *results])
        colours.append(_colour(b))
        for row in _parts(b) if parts else ():
            rows.append(row)
            colours.append("")
    lines = zip(text.table(rows, "llrrrrl"), colours, strict=True) if report.benchmarks else ()
    return [*lines, *_notes(report, advise=not parts), (text.tally(report.benchmarks), "bold")]


def _colour(benchmark: Benchmark) -> str:
    if benchmark.accepted:
        return "yellow"
    return _COLOURS.get(benchmark.verdict, "yellow" if benchmark.caveats else "")


def _parts(b: Benchmark) -> Iterator[list[str]]:
    changes = changes_of(b)
    depths = dict.fromkeys((change.path for change in changes), 1) | {"": 0}
    for part in changes:
        parent = parent_in(depths, part.path)
        depths[part.path] = depths[parent] + 1
        name = "  " * depths[part.path] + (part.path[len(parent) + 1 :] if parent else part.path)
        old, growth = text.amount(part.old or None, b.unit), text.growth(part.old, part.new)
        yield ["", name, old, text.amount(part.new, b.unit), growth if b.changes else "", "", ""]


def update(report: Report) -> Lines:
    rows = [["benchmark", "old", "new", "change"]]
    for b in report.benchmarks:
        old = text.amount(b.old, b.unit) or "none"
        rows.append([b.id, old, text.amount(b.new, b.unit) or "error", text.change(b)])
    lines = text.table(rows, "lrrr") if report.benchmarks else []
    return [*((line, "") for line in lines), *_notes(report, advise=False)]


def noise(report: Report) -> Lines:
    rows = [["benchmark", "time", "against itself", "smallest detectable slowdown"]]
    for b in report.benchmarks:
        seen = "unknown" if b.detectable is None else percent(b.detectable)
        rows.append([b.id, text.amount(b.new, b.unit), text.interval(b.interval), seen])
    return [*((line, "") for line in text.table(rows, "lrrr")), *_notes(report, advise=False)]


def notes_by_text(report: Report, *, advise: bool) -> dict[str, list[str]]:
    """Each distinct note, with the benchmarks that it is about."""
    about: dict[str, list[str]] = {}
    for benchmark in text.worst_first(report.benchmarks):
        advice = _advice(benchmark) if advise else []
        for note in (*text.remarks(benchmark), *_readings(benchmark), *advice):
            about.setdefault(note, []).append(benchmark.id)
    return about


def benchmark_names(ids: list[str], total: int) -> str:
    if len(ids) == total > 1:
        return "All benchmarks"
    more = f" and {len(ids) - _MOST_NAMED} more" if len(ids) > _MOST_NAMED else ""
    return ", ".join(ids[:_MOST_NAMED]) + more


def _notes(report: Report, *, advise: bool) -> Lines:
    notes = notes_by_text(report, advise=advise).items()
    lines = [
        f"{one_line(benchmark_names(ids, len(report.benchmarks)))}: {note}" for note, ids in notes
    ]
    if lines:
        lines.insert(0, "")
    return [(line, "") for line in (*lines, *report.notes)]


def _readings(benchmark: Benchmark) -> list[str]:
    remarks = []
    if any(node.dropped for _, node in walk(benchmark.tree)):
        remarks.append("There were too many events to keep each one; the totals are exact.")
    facts = readings(benchmark.tree[0]) if benchmark.tree and benchmark.metric == "time" else []
    if isinstance(factor := benchmark.info.get("real_time_factor"), float) and factor > 0:
        facts.append(f"real-time factor {factor:.3g} ({1 / factor:.0f}x faster than real time)")
    if heard := benchmark.info.get("heard"):
        facts.append(f"heard {heard!r}")
    return remarks + ([", ".join(facts)] if facts else [])


def _advice(benchmark: Benchmark) -> list[str]:
    if benchmark.verdict == "inconclusive" and benchmark.interval:
        if benchmark.interval[0] > 1 + (benchmark.threshold or 0):
            return ["INCONCLUSIVE: it is over the limit, but fresh samples did not confirm that."]
        return [
            "INCONCLUSIVE: too noisy to decide in time. Raise --armprof-max-time or the threshold."
        ]
    if benchmark.verdict == "new":
        return ["NOT COMPARED with anything. To record a baseline: pytest --armprof-update"]
    return []
