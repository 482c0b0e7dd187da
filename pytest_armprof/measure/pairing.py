"""One fresh process pair, which samples each test that shares its old code."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import replace
from typing import Self

from pytest_armprof.measure import attribution
from pytest_armprof.measure.code.provenance import Provenance
from pytest_armprof.measure.code.trees import Tree
from pytest_armprof.measure.evidence import Evidence, Unit
from pytest_armprof.measure.launch import Side
from pytest_armprof.measure.messages import FIRST_CALL, Finished, Waiting
from pytest_armprof.measure.processes import available_memory
from pytest_armprof.measure.samples import Sample
from pytest_armprof.measure.turns import Turns, function_passes
from pytest_armprof.measure.workers import Launcher, TestEndedError, Worker, WorkerError

Event = Waiting | Finished
Visit = Callable[[Unit, list[Worker]], None]

_REPEATED = (
    "\n  That was when it was repeated. If it changes its input, give each call its own with "
    "profiler.run(..., setup=...)"
)
_SKIPPED = (
    "\n  Workers pose as pytest-xdist's. If it must skip there, mark it armprof(in_process=True)"
)


class ProcessPair:
    """The new side and, if there is old code, the old. A side that is lost is started again."""

    def __init__(
        self,
        launcher: Launcher,
        provenance: Provenance,
        new: Side,
        old: tuple[Side, Tree] | None,
        rng: random.Random,
    ) -> None:
        self._launcher = launcher
        self._provenance = provenance
        self._sides = {"new": new} | ({"old": old[0]} if old else {})
        self._tree = old[1] if old else None
        self._rng = rng
        self._seed = rng.randrange(1, 2**32)
        self._workers: dict[str, Worker] = {}
        self._start_failures: dict[str, WorkerError] = {}
        self._old_event: Event | None = None
        # The name of each call that the old side has reached in this test, by its key.
        self._old_calls: dict[str, str] = {}
        self.old_tests: dict[str, str | None] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        try:
            if kind is None:
                self._stop("new", "old")
        finally:
            for worker in self._workers.values():
                worker.kill()

    def sample(self, evidence: Evidence, current_ids: set[str]) -> None:
        """Add one sample, or one pair of them, to each unit of the test that wants it."""
        taken: list[tuple[Unit, Sample, Sample | None]] = []
        self._old_calls = {}

        def take(unit: Unit, workers: list[Worker]) -> None:
            *old, new = self._take(unit, workers)
            taken.append((unit, new, old[0] if old else None))

        self._guarded(evidence, lambda: self._walk(evidence, current_ids, evidence.wants, take))
        if evidence.one_at_a_time and evidence.old and not evidence.error:
            self._guarded(evidence, lambda: self._old_side_alone(evidence, current_ids, taken))
        mismatched = evidence.follow_first_call(self._old_calls)
        for unit, new, old in taken:
            evidence.add(unit, new, None if mismatched and unit.key == FIRST_CALL else old)

    def attribute(self, evidence: Evidence, current_ids: set[str]) -> None:
        """Find the functions that made the test slower. Failing to changes no verdict."""
        assert self._tree
        roots = self._tree.root, self._launcher.project.root

        def profile(unit: Unit, workers: list[Worker]) -> None:
            if len(workers) == 2:
                old, new = function_passes(workers, [*map(str, roots)], unit.pace)
                unit.functions = attribution.compare(old, new, unit.pace.iterations, *roots)

        units = evidence.slower_units
        copies = {unit.key: replace(unit, pairs=[]) for unit in units}
        spare = replace(evidence, units=copies, notes={}, _paired={})
        self._guarded(
            spare, lambda: self._walk(spare, current_ids, lambda u: bool(u.samples), profile)
        )
        for unit in units:
            unit.functions = spare.units[unit.key].functions

    def _take(self, unit: Unit, workers: list[Worker]) -> list[Sample]:
        earlier = unit.samples[0] if unit.samples else None
        samples = Turns(workers, unit.pace, self._rng).sample(earlier)
        if workers[-1].processes.has_children:
            # Waiting for a child's work is not idle time: a slower machine stretches it too.
            samples[-1].cpu_shares = {}
            for sample in samples:  # Nor is waiting behind one for a core a neighbour's doing.
                sample.turns = [replace(turn, queued=0) for turn in sample.turns]
        return samples

    def _guarded(self, evidence: Evidence, step: Callable[[], None]) -> None:
        """Lay a lost worker at the door of this test alone."""
        try:
            step()
        except (WorkerError, TestEndedError) as error:
            if error.worker is self._workers.get("old"):
                evidence.stop_pairing(f"the old code no longer runs: {error}")
                evidence.rounds -= 1
            else:
                evidence.error = str(error) + _REPEATED * isinstance(error, TestEndedError)
                had_started = "new" not in self._start_failures
                evidence.fatal = had_started and isinstance(error, WorkerError)
            # The other side is still in the middle of the test.
            others = [name for name, worker in self._workers.items() if worker is not error.worker]
            self._stop(*others)

    def _walk(
        self,
        evidence: Evidence,
        current_ids: set[str],
        wanted: Callable[[Unit], bool],
        visit: Visit,
    ) -> None:
        """Run the test on the new side, bringing the old side to each of its measurements."""
        together = evidence.old is not None and not evidence.one_at_a_time
        if evidence.one_at_a_time:
            self._stop("old")
        self._start("new", *["old"] * together)
        new, self._old_event, reached = self._worker("new"), None, set()
        # The new side goes first, so that a port or lock that only one can have is its own.
        event = new.run(evidence.test.id)
        while isinstance(event, Waiting):
            unit = evidence.unit(event)
            reached.add(unit.key)
            if wanted(unit) and not evidence.error:
                together = together and self._both_fit(evidence, new)
                old = self._old_at(evidence, event.key, current_ids) if together else None
                visit(unit, [old, new] if old else [new])
            event = new.proceed()
        self._finish_old(evidence)
        self._provenance.note_new_side(event.files, new.loaded)
        evidence.environment, evidence.imported = event.environment, new.loaded.project_files
        evidence.worker_failure = event.reason
        # An assertion after the last measurement is for the ordinary run to judge.
        if event.outcome != "passed" and (not reached or evidence.units.keys() - reached):
            evidence.error = f"in a worker the test {event.outcome}: {event.reason}"
            evidence.error += _SKIPPED * (event.outcome == "skipped")
        elif new.loaded.problem and evidence.old:
            evidence.stop_pairing(new.loaded.problem)
        if event.left_busy_threads:
            self._stop("new", "old")

    def _both_fit(self, evidence: Evidence, new: Worker) -> bool:
        if self._old_event is None and not evidence.rounds:
            new.processes.survey()
            if new.processes.memory() > 0.8 * available_memory():
                evidence.one_at_a_time = True
                evidence.note("Two copies would not fit in memory, so the sides ran one at a time.")
        return not evidence.one_at_a_time

    def _old_side_alone(
        self,
        evidence: Evidence,
        current_ids: set[str],
        taken: list[tuple[Unit, Sample, Sample | None]],
    ) -> None:
        self._stop("new")
        self._start("old")
        self._old_event = None
        for index, (unit, new, _) in enumerate(taken):
            if old := self._old_at(evidence, unit.key, current_ids):
                taken[index] = unit, new, self._take(unit, [old])[0]
        self._finish_old(evidence)
        self._stop("old")

    def _old_at(self, evidence: Evidence, key: str, current_ids: set[str]) -> Worker | None:
        """The old worker, waiting at the same measurement; None if it has none such."""
        if evidence.old is None:
            return None
        old, key = self._worker("old"), key or evidence.old_first_call
        if not isinstance(self._old_event, Waiting):
            if not self._find_old_test(evidence, old, current_ids):
                return None
            self._old_event = self._noted(old.run(evidence.old_id))
        while isinstance(self._old_event, Waiting) and self._old_event.key != key:
            self._old_event = self._noted(old.proceed())
        if isinstance(self._old_event, Waiting):
            return old
        if self._old_event.outcome == "failed":
            evidence.stop_pairing(
                f"the old code no longer runs: {self._old_event.reason}; if the test's fixtures "
                "cannot exist twice, mark it armprof(in_process=True)"
            )
        self._finish_old(evidence)
        return None

    def _noted(self, event: Event) -> Event:
        if isinstance(event, Waiting):
            self._old_calls[event.key] = event.name
        return event

    def _find_old_test(self, evidence: Evidence, old: Worker, current_ids: set[str]) -> bool:
        test = evidence.test
        self.old_tests = bodies = {found.id: found.body for found in old.collection.tests}
        if evidence.old_id not in bodies:
            same = [
                id_ for id_, body in bodies.items() if body == test.body and id_ not in current_ids
            ]
            if test.body and len(same) == 1:
                evidence.old_id = same[0]
                evidence.note(f"It was matched with {same[0]}, which has the same body.")
            else:
                if error := old.collection.errors.get(evidence.old_id.partition("::")[0]):
                    evidence.stop_pairing(f"the old code no longer runs: {error}")
                elif not evidence.settings.against:
                    evidence.stop_pairing("the baseline's code does not have this test")
                return False
        if bodies[evidence.old_id] != test.body:
            evidence.note("The test's body was edited, so the two sides may do different work.")
        return True

    def _finish_old(self, evidence: Evidence) -> None:
        """Let the old side's test end, and check that it ran the old code."""
        event, self._old_event = self._old_event, None
        if event is None or self._tree is None:
            return
        old = self._workers["old"]
        while isinstance(event, Waiting):
            event = self._noted(old.proceed())
        self._provenance.note_old_side(event.files, self._tree, old.loaded)
        evidence.old_environment = event.environment
        problem = old.loaded.problem
        if command := old.escaped_child():
            problem = (
                f"a child process runs Python in isolation and may import the new code: {command}"
            )
        if problem:
            evidence.stop_pairing(problem)
        elif old.loaded.shared:
            evidence.note(f"Both sides share {', '.join(sorted(old.loaded.shared)[:5])}.")
        if event.left_busy_threads:
            self._stop("old")

    def _start(self, *names: str) -> None:
        """Start the sides that are not running, together."""
        running = {name for name, worker in self._workers.items() if worker.alive}
        starting = [name for name in names if name not in running | self._start_failures.keys()]
        for name in self._rng.sample(starting, len(starting)):
            self._workers[name] = self._launcher.start(self._sides[name], self._seed)
        for name in starting:
            try:
                self._workers[name].wait_until_ready()
            except WorkerError as error:
                self._start_failures[name] = error

    def _worker(self, name: str) -> Worker:
        self._start(name)
        if name in self._start_failures:
            raise self._start_failures[name]
        return self._workers[name]

    def _stop(self, *names: str) -> None:
        stopping = [self._workers[name] for name in names if name in self._workers]
        for worker in stopping:
            worker.ask_to_stop()
        for worker in stopping:
            worker.wait_to_stop()
