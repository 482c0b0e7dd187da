"""The end of a run: storing baselines, writing reports, the summary and the exit status."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import pytest

from pytest_armprof.baselines.store import timestamp
from pytest_armprof.errors import ArmprofError
from pytest_armprof.escaping import one_line, printable
from pytest_armprof.formats import native
from pytest_armprof.formats.codec import decode
from pytest_armprof.formats.files import cannot_write, check_writable, write_text
from pytest_armprof.gate.judge import TestResult
from pytest_armprof.gate.policy import decided_anything
from pytest_armprof.measure.jobs.update import UpdateJob
from pytest_armprof.model import Report
from pytest_armprof.plugin.configuration import report_paths
from pytest_armprof.plugin.run import Run
from pytest_armprof.reports import github, terminal
from pytest_armprof.units import listed, plural

_MOST_LISTED = 20


class Reporting:
    def __init__(self, config: pytest.Config, run: Run) -> None:
        self._config = config
        self._run = run
        self._settings = run.settings
        self._paths = report_paths(config)
        for path in self._paths.values():
            check_writable(path)
        self._results: dict[str, tuple[str, TestResult]] = {}
        self._failed: set[str] = set()
        self._skipped: set[str] = set()
        self._report: Report | None = None
        self._closing: list[tuple[str, str]] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.skipped and hasattr(report, "context"):
            return  # A subtest's. The test itself has gone on.
        if carried := getattr(report, "armprof", None):
            self._results[report.nodeid] = carried[0], decode(TestResult, carried[1])
        if report.failed or (report.skipped and report.when == "call"):
            self._failed.add(report.nodeid)
        if report.skipped and report.nodeid not in self._results:
            self._skipped.add(report.nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._run.has_measured:
            return
        finished = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        self._report = report = self._build_report()
        steps = [self._store_baselines] * (self._settings.mode == "update") + [self._write_reports]
        for step in steps:
            try:
                step(report)
            except ArmprofError as error:
                self._closing.append((f"ERROR: {error}", "red"))
                session.exitstatus = pytest.ExitCode.USAGE_ERROR
        if finished and self._is_empty_handed(report) and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._report is None:
            return
        terminalreporter.section("armprof")
        summarise = {"gate": terminal.summary, "update": terminal.update, "noise": terminal.noise}
        for text, colour in (*summarise[self._settings.mode](self._report), *self._closing):
            terminalreporter.write_line(printable(text), **({colour: True} if colour else {}))
        for line in github.lines(self._report) if os.environ.get("GITHUB_ACTIONS") else ():
            terminalreporter.write_line(line)

    def _build_report(self) -> Report:
        results = [result for _, result in sorted(self._results.values(), key=lambda o: o[0])]
        benchmarks = {b.id: b for result in results for b in result.benchmarks}
        notes = list(self._run.notes)
        tests = self._results.values()
        notes += (one_line(f"{test}: {text}.") for test, o in tests for text in o.remarks)
        if idle := [test for test, o in tests if not (o.benchmarks or o.remarks)]:
            notes.append(f"Nothing to measure in: {_listed(idle)}")
        if skipped := self._skipped_benchmarks():
            notes.append(f"Skipped, so not compared: {_listed(sorted(skipped))}")
        gone, orphans = self._run.left_over()
        if gone := [*gone, *(name for result in results for name in result.gone)]:
            notes.append(f"No longer there, so not compared: {_listed(gone)}")
        if orphans and not self._config.option.armprof_prune:
            notes.append(f"Orphaned baselines (--armprof-prune deletes them): {_listed(orphans)}")
        return Report(
            tuple(benchmarks.values()),
            created=timestamp(),
            machine=self._run.machine,
            commit=self._run.project.head,
            environment={k: v for result in results for k, v in result.environment.items()},
            notes=tuple(notes),
        )

    def _skipped_benchmarks(self) -> set[str]:
        # xdist adds a test's group to its id.
        names = {name for test in self._skipped for name in (test, test.rpartition("@")[0])}
        return names & self._run.tests.keys()

    def _has_only_own_comparisons(self) -> bool:
        """One test's profiler.compare is no excuse for others that measured nothing."""
        results = [result for _, result in self._results.values()]
        all_compare = bool(results) and all(o.remarks and not o.benchmarks for o in results)
        return all_compare and not self._skipped_benchmarks()

    def _is_empty_handed(self, report: Report) -> bool:
        """Say so if nothing was decided, and return whether that fails the run."""
        gating = self._settings.mode == "gate"
        if self._has_only_own_comparisons():
            return False
        accepted = any(benchmark.accepted for benchmark in report.benchmarks)
        if (accepted or decided_anything(report.benchmarks)) if gating else report.benchmarks:
            return False
        fails = self._settings.policy.strict or self._settings.against is not None
        what = "compared" if gating and report.benchmarks else "measured"
        advice = {
            "compared": "Record a baseline with pytest --armprof-update, or see the notes above.",
            "measured": "Select a test that uses the profiler fixture, or add --armprof-workload.",
        }
        if self._settings.against or any(b.verdict != "new" for b in report.benchmarks):
            advice["compared"] = "The lines above say why."
        ending = ", so this run fails" if fails else ""
        self._closing.append(
            (f"Nothing was {what}{ending}. {advice[what]}", "red" if fails else "yellow")
        )
        return fails

    def _store_baselines(self, report: Report) -> None:
        run, store = self._run, self._run.store
        measured = {nodeid: o.baseline for nodeid, (_, o) in self._results.items() if o.baseline}
        baselines = [
            baseline for nodeid, baseline in measured.items() if nodeid not in self._failed
        ]
        pruned = run.orphans if self._config.option.armprof_prune else []
        assert isinstance(run.job, UpdateJob)
        run.job.keep_old_code_for(baselines)
        store.update(baselines, pruned)
        self._closing.append((f"Stored {plural(len(baselines), 'baseline')} in {store.folder}", ""))
        if pruned:
            self._closing.append((f"Pruned: {_listed(sorted({b.test for b in pruned}))}", ""))
        if failed := sorted(self._failed & run.tests.keys()):
            self._closing.append((f"Not stored, as they did not pass: {_listed(failed)}", "yellow"))

    def _write_reports(self, report: Report) -> None:
        for kind, path in self._paths.items():
            write_text(path, self._render(kind, report))
            self._closing.append((f"Wrote {path}", ""))
        if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
            try:
                with open(summary, "a", encoding="utf-8", errors="backslashreplace") as file:
                    file.write(self._render("markdown", report))
            except OSError as error:
                self._closing.append((str(cannot_write(Path(summary), error)), "yellow"))

    def _render(self, kind: str, report: Report) -> str:
        if kind == "json":
            return native.dumps(report)
        from pytest_armprof.reports import html, markdown, trace

        if kind == "trace":
            return trace.render({test: result.timeline for test, result in self._results.values()})
        return html.render(report) if kind == "html" else markdown.render(report)


def _listed(tests: list[str]) -> str:
    return one_line(listed(tests, _MOST_LISTED))
