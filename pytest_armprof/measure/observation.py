"""Untimed runs of tests, to see which code they run."""

from __future__ import annotations

import random
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

from pytest_armprof.gate.values.changes import EditedCode, Usage, names_of
from pytest_armprof.gate.values.rounds import Finished, SideRun
from pytest_armprof.gate.values.tests import CollectedTest, Pairing
from pytest_armprof.measure.workers import WorkerPair
from pytest_armprof.model import WHOLE_TEST
from pytest_armprof.sides.digests import definitions
from pytest_armprof.sides.kinds import PROSE_OR_SETTINGS, is_model
from pytest_armprof.sides.side import Side, Sides
from pytest_armprof.sides.test_files import TestFileRule
from pytest_armprof.sides.usage import UsageRecorder
from pytest_armprof.worker.protocol import Launcher, LaunchOptions, WorkerError, WorkerSpec


@dataclass(frozen=True)
class Observation:
    run: SideRun
    # What the test may have used.
    used: Usage
    # The files among those that its worker did not import: data, and the code of its children.
    opened: frozenset[str]

    def times_project(self, test_files: TestFileRule, differing: frozenset[str]) -> bool:
        """False if all of the timed code is in test files."""
        if self.run.finished.outcome != "passed" and not self.run.calls:
            return True  # Nothing was seen.
        if any(file not in test_files for file, _ in self.run.finished.trace.timed):
            return True
        # A trace sees neither machine code, nor a model, nor the code of a child process.
        if names_of(self.used, "machine code"):
            return True
        files = (
            f for f in self.opened if f not in test_files and not PROSE_OR_SETTINGS.fullmatch(f)
        )
        return any(file.endswith(".py") or is_model(file) or file in differing for file in files)

    def with_untimed_edits(self, pairing: Pairing, ignored_files: Container[str]) -> Pairing:
        """Add the edited code that the test runs, but that its repeated calls do not."""
        trace, first_calls, gated = self.run.finished.trace, set[str](), set[tuple[str, ...]]()
        for key, functions in trace.edited_in_first_call.items():
            # The first run of a whole test includes its fixtures, so it cannot be gated.
            if key != WHOLE_TEST and any(file not in ignored_files for file, _ in functions):
                first_calls.add(key)
                gated.update(functions)
        others = sorted(set(trace.edited_but_not_repeated) - gated)
        untimed = tuple(f"{name} ({file})" for file, name in others if file not in ignored_files)
        return replace(
            pairing, edited_first_calls=frozenset(first_calls), edited_but_not_timed=untimed
        )

    def edited_helpers(self, sides: Sides) -> tuple[str, ...]:
        """The timed functions that are in test files, and that the old side has in another form."""
        assert sides.old
        assert sides.changes
        own_name = self.run.collected.function if self.run.collected else ""
        edited = []
        for file, function in sorted(self.run.finished.trace.timed):
            if file in sides.changes.test_files and function != own_name:
                old, new = definitions(sides.old.root / file), definitions(sides.new.root / file)
                name = function.rpartition(".")[2]
                if name in old and old[name] != new.get(name):
                    edited.append(f"{function} ({file})")
        return tuple(edited)


def observe(
    launcher: Launcher,
    side: Side,
    recorder: UsageRecorder,
    tests: Sequence[CollectedTest],
    edited: EditedCode | None,
) -> Mapping[str, Observation]:
    """Run each test once on that side, with the test files that it has now."""
    if not tests:
        return {}
    spec = WorkerSpec(side, files=tuple(dict.fromkeys(test.file for test in tests if test.file)))
    options, found = LaunchOptions(is_traced=True, edited=edited), {}
    with WorkerPair(launcher, {spec: tests}, options, recorder, random.Random()) as workers:
        for test in tests:
            try:
                run = workers.run_test(test).finish()
            except WorkerError as error:
                run = SideRun(finished=Finished("failed", str(error)))
            opened = recorder.opened() if recorder.sees_opened_files else frozenset()
            imported = recorder.loaded(run.finished.files)
            _, maybe_used = workers.take_usage()
            # Models and data are often read once, for many tests. A child's modules are not.
            data = (
                name for name in names_of(maybe_used | opened, "file") if not name.endswith(".py")
            )
            of_children = names_of(opened - imported, "file")
            found[test.id] = Observation(run, maybe_used | opened, frozenset({*data, *of_children}))
    return found
