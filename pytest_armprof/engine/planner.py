"""Making each test's plan, from the options, its baseline and the old code."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

from pytest_armprof.baselines.store import Store
from pytest_armprof.sides.finder import Finder, OldCode
from pytest_armprof.sides.project import Project
from pytest_armprof.sides.questions import Question, Reader
from pytest_armprof.sides.trees import NoPairingError, Side
from pytest_armprof.sides.worlds import World, Worlds
from pytest_armprof.engine.orphans import find_orphans, is_gone
from pytest_armprof.engine.plan import Matchup, Pairing, Plan
from pytest_armprof.engine.settings import Settings
from pytest_armprof.gate import matching
from pytest_armprof.gate.checks import Problem
from pytest_armprof.gate.paired import Noise
from pytest_armprof.model import Baseline, Machine, TestName
from pytest_armprof.worker.messages import Collection, CollectedTest
from pytest_armprof.worker.protocol import Spawner, WorkerError, collect

_UPDATE_PROCESSES = 5
_NOISE_PROCESSES = 8

ADDED = Problem("the old code has no such benchmark", "", "nothing")
_SWITCHED_OFF = Problem("pairing is switched off", "leave out --armprof-no-pairing", "waived")
_IN_PROCESS = Problem(
    "an in_process test cannot be paired",
    "it is held only to its baseline, which pytest --armprof-update records",
    "waived",
)
EDITED = Problem(
    "the benchmark was edited since its baseline, so the stored times say nothing about it",
    "let it be paired with the baseline's code, or if the edit is intended, update the baseline",
)


@dataclass(frozen=True)
class _OldTests:
    """The tests of the old code's edited files, beside those of the working tree."""

    of: dict[str, CollectedTest]
    gone: tuple[str, ...]
    collection: Collection


class Planner:
    def __init__(
        self,
        settings: Settings,
        project: Project,
        store: Store,
        machine: Machine,
        collection: Collection,
        spawner: Spawner,
        finder: Finder,
        worlds: Worlds,
        against: OldCode | None,
    ) -> None:
        self._settings, self._project, self._store = settings, project, store
        self._machine, self._collection = machine, collection
        self._spawner, self._against = spawner, against
        self._finder, self._worlds = finder, worlds
        self._named_worlds: set[World] = set()
        self._old_tests = cache(self._list_old_tests)
        self.orphans = find_orphans(store.baselines, collection, machine, project.rootdir)

    def plan(self, test: CollectedTest) -> Plan:
        return self._with_side(self._checks(test))

    def plan_for_board(self, test: CollectedTest) -> Plan:
        """A board's baseline names no code, so only named code is run beside it."""
        plan = Plan(test, self._settings, self.question(test), self.path(test.file))
        pairing = self._pairing(plan, self._against) if self._against else Pairing()
        return self._with_side(replace(plan, pairing=pairing))

    def plan_within(self, world: World, test: CollectedTest) -> Plan:
        """Both sides already have the working tree's test code."""
        question, old = self.question(test), OldCode(world.difference.old)
        pairing = Pairing((Matchup("new", world, test, test),), old=old, world=world, named=True)
        about = test, self._settings, question, self.path(test.file), world.new
        return Plan(*about, pairing=pairing, explains=True)

    def _with_side(self, plan: Plan) -> Plan:
        if plan.pairing.world:
            return replace(plan, side=plan.pairing.world.new)
        try:
            return replace(plan, side=Side() if plan.test.in_process else self._worlds.alone())
        except NoPairingError as error:
            return replace(plan, unbuilt=error.refusal)

    def _checks(self, test: CollectedTest) -> Plan:
        settings, baseline = self._settings, self._baselines.get(test.id)
        plan = Plan(test, settings, self.question(test), self.path(test.file))
        plan = replace(plan, baseline=baseline)
        if baseline and baseline.machine.name != self._machine.name:
            elsewhere = Problem(
                f"the stored times are from another class of machine, {baseline.machine.name}",
                "let it be paired with the baseline's code, or update the baseline on this class",
            )
            plan = replace(plan, unusable=elsewhere)
        if settings.mode == "update":
            ours = None if plan.unusable else baseline
            return replace(
                plan, baseline=ours, unusable=None, processes=_UPDATE_PROCESSES, stores=True
            )
        if settings.mode == "noise":
            itself = self._pairing(plan, self._finder.copy_of_current())
            pairing = replace(itself, check=Noise, named=True)
            return replace(plan, pairing=pairing, baseline=None, processes=_NOISE_PROCESSES)
        plan = replace(plan, pairing=self._gating(plan), explains=True)
        return replace(plan, unusable=plan.unusable or (EDITED if _was_edited(plan) else None))

    def left_over(self, also_seen: set[str]) -> tuple[list[str], list[str]]:
        """The named old code's tests that are gone, and the baselines that no test has taken."""
        orphans = {baseline.test for baseline in self.orphans}
        if self._settings.mode != "update":
            orphans -= {baseline.test for baseline in self._baselines.values()}
        gone = set[str]()
        for world in self._named_worlds:
            old = self._old_tests(world)
            gone = {*old.gone, *also_seen} - {test.id for test in old.of.values()}
            gone = {test for test in gone if is_gone(test, self._collection, self._project.rootdir)}
        return sorted(gone - orphans), sorted(orphans)

    @cached_property
    def _baselines(self) -> dict[str, Baseline]:
        """Each test's baseline, which may be stored under a name that it used to have."""
        stored = {b.test for b in self._store.baselines}
        found = filter(None, (self._store.find(test, self._machine) for test in sorted(stored)))
        by_name = {TestName(b.test, b.body, b.values): b for b in found}
        still_there = stored - {baseline.test for baseline in self.orphans}
        names = [test.name for test in self._collection.tests]
        matched = matching.moved_tests([*by_name], names, still_there)
        return {new.id: by_name[old] for new, old in matched.old_of.items()}

    @cached_property
    def reader(self) -> Reader:
        project, is_ours = (
            self._project,
            self._worlds.test_code.__contains__,
        )
        return Reader(project.root, project.files, project.ignored, is_ours)

    def _gating(self, plan: Plan) -> Pairing:
        named, baseline = self._against is not None, plan.baseline
        if plan.test.in_process:
            return Pairing(refusal=_IN_PROCESS if named or baseline else None, named=named)
        if plan.test.cannot_pair:
            refusal = Problem(*plan.test.cannot_pair, "fault" if named else "waived")
            return Pairing(refusal=refusal if named or baseline else None, named=named)
        if self._against:
            pairing = self._pairing(plan, self._against)
            self._named_worlds |= {pairing.world} if pairing.world else set()
            return replace(pairing, named=True)
        if not self._settings.pairing:
            return Pairing(refusal=_SWITCHED_OFF if baseline else None)
        if baseline is None:
            return self._without_baseline(plan)
        try:
            return self._pairing(plan, self._finder.of_baseline(baseline))
        except NoPairingError as error:
            return Pairing(refusal=error.refusal)

    def _without_baseline(self, plan: Plan) -> Pairing:
        """A benchmark that is newer than the other baselines can still be put to their code."""
        file = plan.test.id.partition("::")[0]
        nearest = max(
            (baseline for baseline in self._store.baselines if baseline.code),
            key=lambda baseline: (baseline.test.startswith(f"{file}::"), baseline.recorded),
            default=None,
        )
        try:
            pairing = nearest and self._pairing(plan, self._finder.of_baseline(nearest))
        except NoPairingError:
            return Pairing()  # It is new either way, and the tests with that baseline say why.
        if not (pairing and pairing.added and pairing.matchups):
            return Pairing()
        return replace(pairing, notes=("It has no baseline yet; --armprof-update records one.",))

    def _pairing(self, plan: Plan, old: OldCode) -> Pairing:
        lent = plan.baseline.lent if plan.baseline else {}
        try:
            world = self._worlds.between(old.tree, lent, data_only=old is self._against)
        except NoPairingError as error:
            return Pairing(refusal=error.refusal)
        return replace(self._matchups(plan, world), old=old, world=world)

    def _matchups(self, plan: Plan, world: World) -> Pairing:
        test, question, difference = plan.test, plan.question, world.difference
        matchup = partial(Matchup, world=world)
        new_on_both = matchup("new", old_test=test, new_test=test)
        if not difference.edited_tests:
            return Pairing((new_on_both,))
        before = self._old_test(world, test)
        if before is None:
            # With the test as the code, both sides would run the very same thing.
            only = (new_on_both,) if question.uses_project else ()
            return Pairing(only, None if only else ADDED, added=True)
        asked = self._question(difference.reader, before)
        matchups = (
            *[new_on_both] * question.uses_project,
            *[matchup("old", old_test=before, new_test=before)]
            * (question.uses_project and asked.uses_project),
            matchup("own", old_test=before, new_test=test),
        )
        moved = before.id.partition("[")[0] != test.id.partition("[")[0]
        notes = (f"It was matched with {before.id}.",) * moved
        edited = asked.digest != question.digest
        lost_numbers = Counter(asked.numbers) - Counter(question.numbers)
        resized = bool(lost_numbers and asked.uses_project) or before.inputs != test.inputs
        return Pairing(matchups, edited=edited, resized=resized, notes=notes)

    def _old_test(self, world: World, test: CollectedTest) -> CollectedTest | None:
        old, file, difference = self._old_tests(world), self.path(test.file), world.difference
        if test.id in old.of:
            return old.of[test.id]
        if file is None or file not in self._project.files:
            return test
        # Where the old file was not collected, or could not be, its source has to say.
        unknown = file not in difference.edited_benchmark_files or old.collection.error_of(test.id)
        source = self.path(test.source) or file
        inherits = source != file and file in difference.old.files
        defined = source not in self._project.files or difference.reader.defines(
            source, test.function
        )
        return test if unknown and defined and (inherits or source == file) else None

    def _list_old_tests(self, world: World) -> _OldTests:
        rootdir, edited = self._project.rootdir, world.difference.edited_benchmark_files
        paths = (self._project.root / file for file in edited)
        files = tuple(p.relative_to(rootdir).as_posix() for p in paths if p.is_relative_to(rootdir))
        try:
            old = collect(self._spawner, world.old, files) if files else Collection()
        except WorkerError as error:
            old = Collection(errors={"": str(error)})
        by_name = {test.name: test for test in old.tests}
        names = [test.name for test in self._collection.tests]
        matched = matching.moved_tests([*by_name], names, self._collection.known)
        of = {new.id: by_name[before] for new, before in matched.old_of.items()}
        return _OldTests(of, tuple(name.id for name in matched.gone), old)

    def question(self, test: CollectedTest) -> Question:
        return self._question(self.reader, test)

    def _question(self, reader: Reader, test: CollectedTest) -> Question:
        file, source = self.path(test.file), self.path(test.source)
        if file is None or source is None:
            return Question()
        classes = test.id.partition("[")[0].split("::")[1:-1]
        name = test.function.partition(".<locals>")[0]
        return reader.question(file, (source, name), *[(file, ".".join(classes))] * bool(classes))

    def path(self, file: str | None) -> str | None:
        """From the rootdir's point of view to the project's."""
        return self._project.relative(self._project.rootdir / file) if file else None


def _was_edited(plan: Plan) -> bool:
    """Where the test is the code, an edit of it is just what the stored times are there for."""
    baseline, pairing = plan.baseline, plan.pairing
    if baseline is None or not plan.question.uses_project:
        return False
    if baseline.question:
        return baseline.question != plan.question.digest
    # Format version 1 knows only the test's own body.
    if pairing.old and pairing.old.exact and baseline.test == plan.test.id:
        return pairing.edited
    return baseline.body != plan.test.body and plan.question.digest is not None
