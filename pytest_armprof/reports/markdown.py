"""The summary for a pull request or a CI job."""

from __future__ import annotations

import re

from pytest_armprof.escaping import one_line
from pytest_armprof.model import Benchmark, Report
from pytest_armprof.reports import failure, terminal, text

# GitHub refuses a comment of more than 65,536 characters.
_MOST_CHARACTERS = 60_000
_MOST_EXPLAINED = 10
_MOST_NOTES = 20


def render(report: Report) -> str:
    benchmarks = text.worst_first(report.benchmarks)
    lines = [f"## Performance: {text.headline(report)}", ""]
    for benchmark in [b for b in benchmarks if b.failed][:_MOST_EXPLAINED]:
        lines += _fenced(failure.explain(benchmark, advise=False)[:3000])
    notes = [
        f"{terminal.benchmark_names(ids, len(benchmarks))}: {note}"
        for note, ids in terminal.notes_by_text(report, advise=False).items()
    ]
    closing = [f"- {_code(note[:600])}" for note in (*report.notes, *notes)[:_MOST_NOTES]]
    room = _MOST_CHARACTERS - sum(map(len, (*lines, *closing)))
    if benchmarks:
        lines += ["| Verdict | Benchmark | Old | New | Change | Interval | Check |"]
        lines += ["|---|---|--:|--:|--:|--:|---|"]
    for shown, row in enumerate(map(_row, benchmarks)):
        if (room := room - len(row) - 1) < 0:
            lines += ["", f"{len(benchmarks) - shown} more are in the JSON and HTML reports."]
            break
        lines.append(row)
    return "\n".join([*lines, "", *closing, ""])


def _row(b: Benchmark) -> str:
    is_clean = b.verdict in ("ok", "improved") and not b.caveats
    verdict = text.verdict(b) if is_clean else f"**{text.verdict(b)}**"
    amounts = (text.amount(value, b.unit) for value in (b.old, b.new))
    cells = [
        verdict,
        _code(b.id),
        *(a if re.fullmatch(r"[\w. ]*", a) else _code(a) for a in amounts),
    ]
    cells += [text.change(b), text.interval(text.confidence(b)), text.check(b)]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _code(words: str) -> str:
    """A code span, in which markup, links and @mentions all stay text."""
    ticks = _longer_than_any_in(words, 1)
    space = " " if "`" in words else ""
    return f"{ticks}{space}{one_line(words)}{space}{ticks}"


def _fenced(words: str) -> list[str]:
    ticks = _longer_than_any_in(words, 3)
    return [f"{ticks}text", words, ticks, ""]


def _longer_than_any_in(words: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", words))])
