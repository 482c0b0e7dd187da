"""Giving each test in the main process its timings and verdict, and failing it if needed."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import replace
from functools import partial

import pytest

from pytest_armprof.engine.outcomes import Outcome
from pytest_armprof.engine.trial import Trial
from pytest_armprof.errors import ArmprofError
from pytest_armprof.escaping import one_line, printable
from pytest_armprof.formats.codec import encode
from pytest_armprof.gate import matching, verdict
from pytest_armprof.model import TIME, Benchmark
from pytest_armprof.plugin import in_process
from pytest_armprof.plugin.boards import outcome_of_board
from pytest_armprof.plugin.fixtures import PROFILER, FixtureProfiler
from pytest_armprof.plugin.ingestion import Ingested, Ingestion
from pytest_armprof.plugin.run import Run
from pytest_armprof.plugin.selection import describe, identity
from pytest_armprof.processes.commands import Tool
from pytest_armprof.profiling.details import plain
from pytest_armprof.profiling.subjects import Timings
from pytest_armprof.reports.failure import explain
from pytest_armprof.worker.messages import ReachedCall
from pytest_armprof.worker.stations import Subject

_OUTCOME = pytest.StashKey[Outcome]()
_NOT_RUN = pytest.StashKey[bool]()


class Verdicts:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.root = str(run.project.root)
        self._in_process_trial: Trial | None = None
        # A rerun reuses the first verdict, so that it cannot erase a regression.
        self._board_outcomes: dict[str, Outcome] = {}

    def measure(self, item: pytest.Item, waiting: ReachedCall, subject: Subject) -> Timings | None:
        if trial := self._trial_in_process(item):
            in_process.measure_here(item, trial, self._run.engine.provenance, waiting, subject)
            return None
        results = self._run.outcomes.get(identity(item), Outcome()).calls
        timings = {result.call: result.timings for result in results}
        by_key = next((call for call in timings if call.key == waiting.call.key), None)
        call = matching.surely(waiting.call, [*timings]) or by_key
        return timings[call] if call else None

    def before_ingesting(self) -> None:
        """Nothing to do: unlike a worker, the main process may use a board."""

    def run_on_board(self, item: pytest.Item, tool: Tool, board: str | None) -> Ingested | None:
        settings = self._run.settings
        if not (settings.against or settings.provisions.build):
            return None
        test = describe(item, self.root)
        run = partial(self._run.run_on_board, test, tool)
        ingestion = Ingestion(item.config, board)
        return ingestion.in_pairs(run, test.threshold or settings.threshold, settings.max_time)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._in_process_trial = None
        outcome = self._run.outcomes.get(identity(item))
        if outcome and outcome.fatal:
            # It crashed or hung a worker, so running it here would end the whole run.
            item.stash[_NOT_RUN] = True
            self._conclude(item, _unmeasured(item, outcome.error))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        yield
        if profiler := item.stash.get(PROFILER, None):
            self._conclude(item, _labelled(self._outcome(item, profiler), profiler))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if item.stash.get(_NOT_RUN, False):
            item.stash[_NOT_RUN], report.when = False, "call"
        if outcome := item.stash.get(_OUTCOME, None):
            del item.stash[_OUTCOME]
            # xdist sends only the report back to its controller, so the outcome is stored on it.
            vars(report)["armprof"] = identity(item), encode(outcome)
        return report

    def _trial_in_process(self, item: pytest.Item) -> Trial | None:
        test = self._run.tests.get(identity(item))
        if test is None or not test.in_process or test.id in self._run.outcomes:
            return None
        self._in_process_trial = self._in_process_trial or self._run.trial(test)
        return self._in_process_trial

    def _outcome(self, item: pytest.Item, profiler: FixtureProfiler) -> Outcome:
        run, test = self._run, identity(item)
        if profiler._ingested:
            if profiler._calls:
                return _unmeasured(
                    item, "it both ingests a log and measures a call; split it in two"
                )
            if test not in self._board_outcomes:
                try:
                    self._board_outcomes[test] = outcome_of_board(
                        describe(item, self.root), profiler._ingested, run.store, run.settings
                    )
                except ArmprofError as error:
                    return _unmeasured(item, str(error))
            return self._board_outcomes[test]
        if trial := self._trial_in_process(item):
            if not profiler._calls:
                in_process.measure_whole_test(item, trial, run.engine.provenance, profiler)
            run.outcomes[test] = run.engine.outcome(trial)
        outcome = run.outcomes.get(test)
        if outcome is None:
            return _unmeasured(
                item,
                "it asks for the profiler fixture only while it runs, so it was not collected as a "
                "benchmark; add @pytest.mark.armprof",
            )
        if outcome.error:
            return _unmeasured(item, outcome.error)
        if len(profiler._calls) > len(outcome.calls):
            reason = "one of its calls raises; measure a function that catches the exception"
            if outcome.worker_failure:
                reason = f"once its calls are repeated it fails early: {outcome.worker_failure}"
            return _unmeasured(item, reason)
        gating = run.settings.mode == "gate"
        if gating and not outcome.benchmarks and run.store.find(test, run.machine):
            return _unmeasured(item, "it has a baseline, but now has no call, scope or kernel")
        return outcome

    def _conclude(self, item: pytest.Item, outcome: Outcome) -> None:
        item.stash[_OUTCOME] = outcome
        item.user_properties[:] = [
            p for p in item.user_properties if not p[0].startswith("armprof_")
        ]
        for benchmark in outcome.benchmarks:
            suffix = one_line(benchmark.id.removeprefix(identity(item)))
            properties = {
                "verdict": benchmark.verdict,
                "ratio": benchmark.ratio and round(benchmark.ratio, 4),
                "accepted": benchmark.accepted,
                "reason": one_line(benchmark.reason or ""),
                "remedy": one_line(benchmark.remedy or ""),
                "caveats": one_line(" ".join(benchmark.caveats)),
            }
            item.user_properties += [
                (f"armprof_{name}{suffix}", value) for name, value in properties.items() if value
            ]
        against = self._run.settings.against is not None
        if failures := [explain(b, against_ref=against) for b in outcome.benchmarks if b.failed]:
            raise pytest.fail.Exception(printable("\n\n".join(failures)), pytrace=False)


def _unmeasured(item: pytest.Item, reason: str | None) -> Outcome:
    return Outcome((verdict.unmeasured(identity(item), identity(item), reason or ""),))


def _labelled(outcome: Outcome, profiler: FixtureProfiler) -> Outcome:
    """Add what only the main process knows: the test's group and information."""
    group, extra_info = profiler._labels()
    info = plain({**extra_info, **profiler.info})

    def labelled(benchmark: Benchmark) -> Benchmark:
        extra = {}
        is_whole_time = benchmark.metric == TIME and benchmark.id == benchmark.test
        if is_whole_time and benchmark.new and profiler._real_time:
            factor = benchmark.new / 1e9 / profiler._real_time
            extra["real_time_factor"] = float(f"{factor:.3g}")
        return replace(benchmark, group=group, info=benchmark.info | info | extra)

    benchmarks = tuple(map(labelled, outcome.benchmarks))
    return replace(outcome, benchmarks=benchmarks, remarks=(*profiler._remarks,))
