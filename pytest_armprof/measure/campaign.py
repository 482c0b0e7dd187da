"""Measuring a set of tests in rounds of fresh processes, until each is decided or out of time."""

from __future__ import annotations

import random
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from pytest_armprof.baselines.store import Store
from pytest_armprof.gate.paired import SCREENING_PAIRS
from pytest_armprof.measure.code import trees
from pytest_armprof.measure.code.digests import sources_of
from pytest_armprof.measure.code.finder import Finder, OldCode
from pytest_armprof.measure.code.project import Project
from pytest_armprof.measure.code.provenance import Provenance
from pytest_armprof.measure.code.trees import NoPairingError, Tree
from pytest_armprof.measure.evidence import Evidence
from pytest_armprof.measure.launch import Invocation, Side
from pytest_armprof.measure.messages import Collection, PerfTest
from pytest_armprof.measure.outcomes import Outcome, outcome_of
from pytest_armprof.measure.pairing import ProcessPair
from pytest_armprof.measure.processes import Scratch
from pytest_armprof.measure.settings import Settings
from pytest_armprof.measure.workers import Launcher
from pytest_armprof.model import Baseline, Code, Machine
from pytest_armprof.profiling import clock
from pytest_armprof.units import plural

# Named as xdist names its workers, because fixtures build ports and database names from these.
_NEW_WORKER, _OLD_WORKER = "gw90", "gw91"
# Before measuring a stored suspect again, so that a slow spell of the machine can pass.
_PAUSE_SECONDS = 0.4

# Gets a line of text, and whether it is worth keeping in a log.
Progress = Callable[[str, bool], None]


class Campaign:
    def __init__(
        self,
        settings: Settings,
        invocation: Invocation,
        project: Project,
        store: Store,
        machine: Machine,
        scratch: Scratch,
    ) -> None:
        self._settings = settings
        self._project = project
        self._store = store
        self._machine = machine
        self._scratch = scratch
        self._launcher = Launcher(invocation, project, scratch, settings.timeout)
        self._finder = Finder(project, store, scratch)
        self._rng = random.Random()
        self._against: OldCode | None = None
        if settings.against:
            self._against = self._finder.named(settings.against, invocation.folder)
        self._old_tests: set[str] = set()
        #: The snapshot that an update took, for the baselines to refer to.
        self.snapshot: Path | None = None

    @cached_property
    def _provenance(self) -> Provenance:
        return Provenance(self._project, self._scratch.folder)

    def discover(self) -> Collection:
        """Collect in a worker, for a controller that does not collect."""
        worker = self._launcher.start(Side(_NEW_WORKER, self._project.root, None), 1)
        try:
            worker.wait_until_ready()
            worker.ask_to_stop()
            worker.wait_to_stop()
        finally:
            worker.kill()
        return worker.collection

    def evidence_for(self, test: PerfTest, gone: Sequence[Baseline]) -> Evidence:
        """A blank record for the test, with its baseline. ``gone`` are baselines without a test."""
        evidence = Evidence(test, self._settings, self._machine, old_id=test.id)
        evidence.baseline = self._store.find(test.id, self._machine)
        renamed = {baseline.test for baseline in gone if test.body and baseline.body == test.body}
        if evidence.baseline is None and len(renamed) == 1:
            evidence.baseline = self._store.find(renamed.pop(), self._machine)
            assert evidence.baseline
            evidence.note(f"It was matched with {evidence.baseline.test}, which has the same body.")
        if evidence.baseline and not self._against:
            evidence.old_id = evidence.baseline.test
            if evidence.baseline.body != test.body and self._settings.mode == "gate":
                evidence.note("The test's body was edited, so the two sides may do different work.")
        return evidence

    def measure(
        self, tests: Sequence[Evidence], known: set[str], progress: Progress
    ) -> dict[str, Outcome]:
        for evidence in tests:
            self._find_old_code(evidence)
        number = 0
        while pending := [evidence for evidence in tests if evidence.is_open]:
            number += 1
            started = clock.seconds()
            self._round(number, pending, known, progress)
            suspects = sum(e.suspects for e in tests) + self._settings.sharing_the_budget
            for evidence in pending:
                evidence.judge(suspects)
            if number == 1:
                rounds = 5 if self._settings.mode == "update" else SCREENING_PAIRS
                expected = (clock.seconds() - started) * rounds
                progress(f"expect about {expected:.0f} s in all, more if one looks slower", True)
            if number >= SCREENING_PAIRS and self._settings.mode == "gate":
                suspected = [evidence for evidence in pending if evidence.is_open]
                if suspected and number == SCREENING_PAIRS:
                    progress(f"measuring {plural(len(suspected), 'test')} again to be sure", True)
                if not all(evidence.suspects for evidence in suspected):
                    time.sleep(_PAUSE_SECONDS)
        if self._settings.mode == "gate":
            self._attribute(tests, known, progress)
        return {evidence.test.id: self.outcome(evidence) for evidence in tests}

    def outcome(self, evidence: Evidence) -> Outcome:
        wanted = self._settings.mode == "update" and not evidence.test.in_process
        return outcome_of(evidence, self._code(evidence) if wanted else None)

    def removed_tests(self, known: set[str], whole_files: set[str]) -> list[str]:
        """The performance tests of the ref that the current code no longer has."""
        files = {test: test.partition("::")[0] for test in self._old_tests - known}
        exists = {file: (self._project.rootdir / file).exists() for file in files.values()}
        return sorted(t for t, file in files.items() if file in whole_files or not exists[file])

    def _find_old_code(self, evidence: Evidence) -> None:
        settings = self._settings
        try:
            if settings.mode == "noise":
                evidence.old = self._finder.copy_of_current()
            elif settings.mode == "gate" and self._against:
                evidence.old = self._against
            elif settings.mode == "gate" and evidence.baseline:
                if not settings.pairing:
                    raise NoPairingError("pairing is switched off")
                evidence.old = self._finder.of_baseline(evidence.baseline)
            if evidence.old:
                trees.make_ready(evidence.old.tree, self._project, self._scratch, settings.build)
                if evidence.old.note:
                    evidence.note(evidence.old.note)
        except NoPairingError as error:
            evidence.stop_pairing(str(error))

    def _round(
        self, number: int, tests: list[Evidence], known: set[str], progress: Progress
    ) -> None:
        done = 0
        for group in _by_old_tree(tests):
            started = clock.seconds()
            with self._pair(group) as pair:
                spent = {}
                for evidence in group:
                    done += 1
                    progress(f"round {number}: {done}/{len(tests)} {evidence.test.id}", False)
                    before = clock.seconds()
                    pair.sample(evidence, known)
                    spent[evidence] = clock.seconds() - before
                    evidence.rounds += 1
            # The first test paid for the start-up that all of them used.
            typical = sorted(spent.values())[(len(group) - 1) // 2]
            spent[group[0]] = min(spent[group[0]], typical)
            shared = (clock.seconds() - started - sum(spent.values())) / len(group)
            for evidence in group:
                evidence.seconds += spent[evidence] + shared
            self._old_tests |= pair.old_tests.keys() - {evidence.old_id for evidence in group}

    def _attribute(self, tests: Sequence[Evidence], known: set[str], progress: Progress) -> None:
        slower = [e for e in tests if e.slower_units and not e.error and not e.one_at_a_time]
        for group in _by_old_tree(slower):
            with self._pair(group) as pair:
                for evidence in group:
                    progress(f"looking for the cause in {evidence.test.id}", False)
                    pair.attribute(evidence, known)

    def _pair(self, group: list[Evidence]) -> ProcessPair:
        files = tuple(dict.fromkeys(e.test.file for e in group if e.test.file))
        new, old = Side(_NEW_WORKER, self._project.root, files), None
        if code := group[0].old:
            wanted = [e.old_id.partition("::")[0] for e in group if e.old_id != e.test.id]
            old_files = tuple(dict.fromkeys([*files, *wanted, *self._deleted_tests(code.tree)]))
            python = self._settings.old_python or sys.executable
            side = Side(_OLD_WORKER, code.tree.root, old_files, python, self._provenance.copies)
            old = side, code.tree
        return ProcessPair(self._launcher, self._provenance, new, old, self._rng)

    def _deleted_tests(self, tree: Tree) -> list[str]:
        """Test files that only the ref has, where a moved test may be found under its old name."""
        below = self._project.rootdir.relative_to(self._project.root)
        deleted = map(Path, tree.files - self._project.files) if self._against else []
        return [
            file.relative_to(below).as_posix()
            for file in sorted(deleted)
            if file.is_relative_to(below) and _is_test_file(file.name)
        ]

    def _code(self, evidence: Evidence) -> Code:
        project, own = self._project, evidence.test.file
        own_file = project.relative(project.rootdir / own) if own else None
        imported = {f for f in evidence.imported if f == own_file or not _is_test_file(f)}
        sources = sources_of(imported, project.files)
        snapshot = self.snapshot.stem if self.snapshot else None
        digests = self._finder.current.digests(sources)
        return Code(sources, *digests, project.head, project.is_dirty, snapshot)


def _is_test_file(file: str) -> bool:
    name = file.rpartition("/")[2]
    return name.endswith("_test.py") or (name.startswith("test_") and name.endswith(".py"))


def _by_old_tree(tests: list[Evidence]) -> list[list[Evidence]]:
    groups: dict[Tree | None, list[Evidence]] = defaultdict(list)
    for evidence in tests:
        groups[evidence.old.tree if evidence.old else None].append(evidence)
    return list(groups.values())
