"""What one run of pytest knows about its measuring: settings, baselines, tests and outcomes."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import filterfalse

import pytest

from pytest_armprof.baselines.fingerprint import this_machine
from pytest_armprof.baselines.store import Store
from pytest_armprof.sides.lending import Lending
from pytest_armprof.sides.project import Project
from pytest_armprof.sides.provenance import Provenance
from pytest_armprof.sides.stillness import Stillness
from pytest_armprof.engine.boards import Printed
from pytest_armprof.engine.orphans import find_orphans
from pytest_armprof.engine.outcomes import Outcome
from pytest_armprof.engine.session import Engine
from pytest_armprof.engine.trial import Trial
from pytest_armprof.errors import ArmprofError
from pytest_armprof.gate.tails import is_tail
from pytest_armprof.model import Baseline
from pytest_armprof.plugin import BEFORE_IMPORTS, NOTES, configuration
from pytest_armprof.plugin.extensions import instrument_named, why_unavailable
from pytest_armprof.plugin.progress import Progress
from pytest_armprof.processes.commands import Tool
from pytest_armprof.processes.trees import Scratch
from pytest_armprof.units import plural
from pytest_armprof.worker.forks import ForkSpawner
from pytest_armprof.worker.fresh import FreshSpawner
from pytest_armprof.worker.launch import Invocation
from pytest_armprof.worker.messages import Collection, CollectedTest
from pytest_armprof.worker.protocol import Spawner, WorkerError


class Run:
    """Not a plugin itself: older pytests read every property of one as soon as it is registered."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.resources, self.progress = ExitStack(), Progress(config)
        self.settings = configuration.read_settings(config)
        self.machine = this_machine(self.settings.machine)
        self.store = Store(self.settings.baselines)
        self.project = Project(config.rootpath, self.settings.baselines)
        self._stillness = Stillness(self.project)
        self.lending = Lending(self.project, self.store.cache, self.settings.provisions.shared)
        self.collection = Collection()
        self.outcomes: dict[str, Outcome] = {}
        self.notes = config.stash.setdefault(NOTES, [])
        self.has_measured = False
        self.store.load()
        if self.settings.mode == "update" and not hasattr(config, "workerinput"):
            self.store.prepare()

    @cached_property
    def engine(self) -> Engine:
        with system_errors():
            scratch, settings = self.resources.enter_context(Scratch()), self.settings

            def spawner(provenance: Provenance) -> Spawner:
                about = self._invocation(), self.project, provenance.copies
                fresh = FreshSpawner(*about, scratch, settings.timeout, self.lending.is_shared)
                # Elsewhere fork is missing, or the system's own libraries do not survive it.
                if not settings.fork or sys.platform != "linux":
                    return fresh
                return self.resources.enter_context(closing(ForkSpawner(fresh, provenance)))

            about = settings, self.project, self._stillness, self.store, self.machine
            engine = Engine(*about, self.lending, scratch, spawner, self.progress)
            self.resources.callback(engine.provenance.watcher.close)
            return engine

    @cached_property
    def orphans(self) -> list[Baseline]:
        root = self._config.rootpath
        return find_orphans(self.store.baselines, self.collection, self.machine, root)

    @cached_property
    def tests(self) -> dict[str, CollectedTest]:
        return {test.id: test for test in self.collection.tests}

    def trial(self, test: CollectedTest) -> Trial:
        self.engine.collection = self.collection
        return self.engine.trial(test)

    def run_on_board(self, test: CollectedTest, tool: Tool) -> Printed:
        self.engine.collection = self.collection
        with system_errors():
            return self.engine.run_on_board(test, tool)

    def discover(self) -> None:
        """Collect in a worker, for a controller that does not collect."""
        try:
            with system_errors():
                self.collection = self.engine.discover()
        except WorkerError as error:
            raise ArmprofError(f"could not collect the performance tests: {error}") from None

    def measure(self, selected: tuple[CollectedTest, ...], other_suspects: int = 0) -> None:
        self._check_instruments()
        self.engine.collection = self.collection
        tests = [self._with_objection(t) for t in selected if not t.in_process and not t.skipped]
        if tests:
            with self.progress.ticking(), system_errors():
                self.progress.say(f"measuring {plural(len(tests), 'test')} in worker processes")
                self.outcomes |= self.engine.measure(tests, other_suspects)

    def left_over(self) -> tuple[list[str], list[str]]:
        self.engine.collection = self.collection
        with system_errors():
            return self.engine.left_over()

    def _with_objection(self, test: CollectedTest) -> CollectedTest:
        if test.file is None:
            return test
        path = self._config.rootpath / test.file
        return replace(test, cannot_pair=self._config.hook.pytest_armprof_cannot_pair(path=path))

    def _check_instruments(self) -> None:
        for name in filterfalse(is_tail, self.settings.instruments):
            instrument_named(self._config, name)
        for name in filterfalse(is_tail, self.settings.gate_on):
            if reason := why_unavailable(instrument_named(self._config, name)):
                raise ArmprofError(f"{reason}, so it cannot be gated; gate on something else here")

    def _invocation(self) -> Invocation:
        config, overrides = self._config, []
        if hasattr(config.option, "no_cov"):
            overrides.append("--no-cov")
        if isinstance(seed := getattr(config.option, "randomly_seed", None), int):
            overrides.append(f"--randomly-seed={seed}")
        if config.pluginmanager.has_plugin("faulthandler"):
            overrides += ["-o", "faulthandler_timeout=0"]
        arguments = tuple(map(os.fspath, config.invocation_params.args))
        folder = config.invocation_params.dir
        threads, has_cache = self.settings.threads, config.pluginmanager.has_plugin("cacheprovider")
        variables = {**os.environ, **config.stash.get(BEFORE_IMPORTS, {})}
        environment = {name: value for name, value in variables.items() if value is not None}
        about = arguments, folder, config.inipath, environment
        return Invocation(*about, tuple(overrides), threads, has_cache)


@contextmanager
def system_errors() -> Iterator[None]:
    """Laying out code and starting workers takes disk space, file handles and processes."""
    try:
        yield
    except OSError as error:
        raise ArmprofError(
            f"cannot measure: {error}. If the temporary folder is short of room, free some or "
            "point TMPDIR at another. No baseline was changed."
        ) from None
