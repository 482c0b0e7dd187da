"""The engine as the plugin sees it: tests in, outcomes out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from pytest_armprof.baselines.store import Store
from pytest_armprof.checkouts import digests, snapshots
from pytest_armprof.checkouts.commits import Commits
from pytest_armprof.checkouts.digests import Digester
from pytest_armprof.checkouts.finder import Finder
from pytest_armprof.checkouts.kinds import is_named_as_test
from pytest_armprof.checkouts.lending import Lending
from pytest_armprof.checkouts.project import Project
from pytest_armprof.checkouts.provenance import Provenance
from pytest_armprof.checkouts.questions import Question
from pytest_armprof.checkouts.stillness import Stillness
from pytest_armprof.checkouts.testcode import TestCode
from pytest_armprof.checkouts.trees import Side
from pytest_armprof.checkouts.worlds import World, Worlds
from pytest_armprof.engine.boards import BoardRunner, Printed
from pytest_armprof.engine.campaign import Campaign
from pytest_armprof.engine.forecast import Progress
from pytest_armprof.engine.outcomes import Outcome, outcome_of
from pytest_armprof.engine.plan import Plan
from pytest_armprof.engine.planner import Planner
from pytest_armprof.engine.settings import Settings
from pytest_armprof.engine.trial import Trial
from pytest_armprof.engine.usage import Accountant
from pytest_armprof.model import Code, Machine
from pytest_armprof.processes.commands import Tool
from pytest_armprof.processes.trees import Scratch
from pytest_armprof.workers.messages import Collection, PerfTest
from pytest_armprof.workers.protocol import Spawner, collect


class Engine:
    """``spawner_for`` gets what tells the project's code from the rest."""

    def __init__(
        self,
        settings: Settings,
        project: Project,
        stillness: Stillness,
        store: Store,
        machine: Machine,
        lending: Lending,
        scratch: Scratch,
        spawner_for: Callable[[Provenance], Spawner],
        progress: Progress,
    ) -> None:
        self._settings, self._project, self._store = settings, project, store
        self._stillness, self._machine, self._lending = stillness, machine, lending
        self._scratch, self._progress = scratch, progress
        self.provenance = Provenance(project, scratch.folder)
        self._spawner = spawner_for(self.provenance)
        self._finder = finder = Finder(project, store, scratch)
        self._against = (
            finder.named(settings.against, settings.folder) if settings.against else None
        )
        self._watched: set[object] = set()
        #: To be set before anything is planned.
        self.collection = Collection()
        #: The snapshot that an update took, for the baselines to refer to.
        self.snapshot: Path | None = None
        if settings.mode == "update":
            self.snapshot = snapshots.take(project, scratch.new_folder("snapshot"))

    def discover(self) -> Collection:
        """Collect in a worker, for a controller that does not collect."""
        return collect(self._spawner, Side(), None)

    def trial(self, test: PerfTest) -> Trial:
        plan = self._planner.plan(test)
        self._watch(plan)
        return Trial(plan)

    def measure(self, tests: Sequence[PerfTest], other_suspects: int = 0) -> dict[str, Outcome]:
        trials = [self.trial(test) for test in tests]
        self._campaign.measure(trials, self._progress, other_suspects)
        return {trial.plan.test.id: self.outcome(trial) for trial in trials}

    def commits(self, touched: set[str]) -> Commits:
        return Commits(self._project, self._scratch, self._worlds, touched)

    def question(self, test: PerfTest) -> Question:
        return self._planner.question(test)

    def measure_within(
        self, world: World, tests: Sequence[PerfTest], *, explain: bool
    ) -> list[Outcome]:
        trials = [Trial(self._planner.plan_within(world, test)) for test in tests]
        for trial in trials:
            self._watch(trial.plan)
        self._campaign.measure(trials, self._progress, explain=explain)
        return [*map(self.outcome, trials)]

    def outcome(self, trial: Trial) -> Outcome:
        if trial.plan.test.in_process:
            self._campaign.account_for(trial)
            self._campaign.check_stillness([trial])
        if trial.plan.test.in_process or not trial.plan.stores:
            return outcome_of(trial, self._machine, None, {})
        built = trial.plan.side.tree.built if trial.plan.side.tree else set()
        lent = self._lending.digests(trial.usage.files - built)
        return outcome_of(trial, self._machine, self._code(trial), lent)

    def run_on_board(self, test: PerfTest, tool: Tool) -> Printed:
        plan = self._planner.plan_for_board(test)
        self._watch(plan)
        runner = BoardRunner(self._project, self._spawner, self.provenance, self._accountant)
        return runner.run(plan, tool)

    def left_over(self) -> tuple[list[str], list[str]]:
        """The old code's tests that are gone, and the baselines that no test has taken."""
        return self._planner.left_over(self._campaign.rounds.other_old_tests)

    def _watch(self, plan: Plan) -> None:
        """What is lent, and what differs, wherever the new side would find it."""
        world, tree = plan.pairing.world, plan.side.tree
        if (world, tree) not in self._watched:
            self._watched.add((world, tree))
            changed = (*world.difference.changed, *world.difference.old.missing) if world else ()
            names = {*self._lending.entries, *(name for name in changed if name[-3:] != ".py")}
            for root in (self._project.root, *([tree.root] if tree else ())):
                self.provenance.watcher.watch(root, sorted(names))

    @cached_property
    def _worlds(self) -> Worlds:
        project = self._project
        paths = (project.relative(project.rootdir / f) for f in self.collection.benchmark_files)
        return Worlds(
            project,
            self._scratch,
            self._lending,
            self._settings.provisions,
            TestCode(project, {*filter(None, paths)}),
            self.provenance.installed,
            self._progress.say,
        )

    @cached_property
    def _planner(self) -> Planner:
        about = self._settings, self._project, self._store, self._machine, self.collection
        return Planner(*about, self._spawner, self._finder, self._worlds, self._against)

    @cached_property
    def _accountant(self) -> Accountant:
        about = self._project, self._lending, self._worlds.packages, self.provenance.watcher
        return Accountant(*about, self._planner.reader, self._worlds.test_code.benchmark_files)

    @cached_property
    def _campaign(self) -> Campaign:
        about = self._project, self._spawner, self.provenance, self._stillness
        return Campaign(*about, self._accountant)

    @cached_property
    def _digester(self) -> Digester:
        if self.snapshot:
            return snapshots.digester(self.snapshot)
        return Digester.of(self._project.root, self._project.files)

    def _code(self, trial: Trial) -> Code:
        project, own_file, loaded = self._project, trial.plan.file, trial.loaded.project_files
        imported = {f for f in loaded & project.files if f == own_file or not is_named_as_test(f)}
        sources = digests.sources_of(imported, project.files)
        return Code(
            sources,
            self._digester.digest(sources),
            commit=project.head,
            dirty=project.is_dirty,
            snapshot=self.snapshot.stem if self.snapshot else None,
            syntax=self._digester.digest(sources, digests.syntax),
        )
