"""Measuring before the ordinary run, whether or not pytest-xdist shares that run out."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from pytest_armprof.baselines.fingerprint import this_machine
from pytest_armprof.baselines.store import Store
from pytest_armprof.errors import ArmprofError
from pytest_armprof.formats.codec import decode, encode
from pytest_armprof.measure.campaign import Campaign
from pytest_armprof.measure.code import snapshots
from pytest_armprof.measure.code.project import Project
from pytest_armprof.measure.evidence import Evidence
from pytest_armprof.measure.launch import Invocation
from pytest_armprof.measure.messages import Collection, PerfTest
from pytest_armprof.measure.orphans import find_orphans
from pytest_armprof.measure.outcomes import Outcome
from pytest_armprof.measure.processes import Scratch
from pytest_armprof.measure.workers import WorkerError
from pytest_armprof.model import Baseline
from pytest_armprof.names import short_hash
from pytest_armprof.plugin import configuration
from pytest_armprof.plugin.configuration import usage_errors
from pytest_armprof.plugin.extensions import instrument_named, why_unavailable
from pytest_armprof.plugin.progress import Progress
from pytest_armprof.plugin.selection import Census, identity
from pytest_armprof.units import plural

_PEER_OPTIONS = "benchmark_json", "benchmark_save", "benchmark_autosave", "benchmark_compare"
_PEER_IS_IDLE = "pytest-benchmark saves and compares nothing here; use --armprof-json."


class Measuring:
    def __init__(self, config: pytest.Config, census: Census) -> None:
        self._config = config
        self._census = census
        self._resources = ExitStack()
        self._xdist_input: dict[str, Any] | None = getattr(config, "workerinput", None)
        self.settings = configuration.read_settings(config)
        self.machine = this_machine(self.settings.machine)
        self.store = Store(self.settings.baselines)
        self.project = Project(config.rootpath, self.settings.baselines)
        self.collection = Collection()
        self.outcomes: dict[str, Outcome] = {}
        self.notes: list[str] = []
        if any(getattr(config.option, name, None) for name in _PEER_OPTIONS):
            self.notes.append(_PEER_IS_IDLE)
        self.ran = False
        self.store.load()
        if self.settings.mode == "update" and self._xdist_input is None:
            self.store.prepare()

    @cached_property
    def _scratch(self) -> Scratch:
        return self._resources.enter_context(Scratch())

    @cached_property
    def campaign(self) -> Campaign:
        campaign = Campaign(
            self.settings, self._invocation(), self.project, self.store, self.machine, self._scratch
        )
        if self.settings.mode == "update":
            campaign.snapshot = snapshots.take(self.project, self._scratch.new_folder("snapshot"))
        return campaign

    @cached_property
    def orphans(self) -> list[Baseline]:
        root = self._config.rootpath
        return find_orphans(self.store.baselines, self.collection, self.machine, root)

    @cached_property
    def tests(self) -> dict[str, PerfTest]:
        return {test.id: test for test in self.collection.tests}

    def evidence_for(self, test: PerfTest) -> Evidence:
        return self.campaign.evidence_for(test, self.orphans)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        """xdist's controller collects nothing, and must measure before it starts its workers."""
        if not self._config.pluginmanager.has_plugin("dsession"):
            return
        with usage_errors(), _system_errors():
            try:
                self.collection = self.campaign.discover()
            except WorkerError as error:
                raise ArmprofError(f"could not collect the performance tests: {error}") from None
            self.ran = True
            if not self._config.option.armprof_distribute:
                self._measure(self.collection.tests)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["armprof"] = encode(self.outcomes)
        self._resources.callback(_remove_lock, node.workerinput)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if self._xdist_input is not None:
            self.collection = self._census.collection(session)
            self.outcomes = decode(dict[str, Outcome], self._xdist_input.get("armprof", {}))
            self.settings = replace(self.settings, sharing_the_budget=len(self.tests) - 1)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        option = self._config.option
        stops = session.testsfailed and not option.continue_on_collection_errors
        dry = option.collectonly or option.setuponly or option.setupplan
        if not (self.ran or stops or dry or self._xdist_input is not None):
            with usage_errors(), _system_errors():
                self.collection = self._census.collection(session)
                self._measure(self.collection.tests)
            self.ran = True
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        """When each xdist worker measures for itself, those on one host take turns."""
        if self._xdist_input is None or not self._config.option.armprof_distribute:
            return (yield)
        from filelock import FileLock

        with FileLock(_lock_of_run(self._xdist_input)):
            if test := self.tests.get(identity(item)):
                with _system_errors():
                    self._measure((test,))
            return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        self._resources.close()

    def _measure(self, selected: tuple[PerfTest, ...]) -> None:
        self._check_instruments()
        tests = [self.evidence_for(t) for t in selected if not t.in_process and not t.skipped]
        if not tests:
            return
        known, whole = set(self.collection.known), set(self.collection.whole_files)
        with Progress(self._config) as progress:
            progress(f"measuring {plural(len(tests), 'test')} in fresh processes", True)
            self.outcomes |= self.campaign.measure(tests, known, progress)
        if self.settings.against and (removed := self.campaign.removed_tests(known, whole)):
            self.notes.append(f"No longer there, so not compared: {', '.join(removed)}")

    def _check_instruments(self) -> None:
        for name in self.settings.instruments:
            instrument_named(self._config, name)
        for name in self.settings.gate_on:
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
        return Invocation(arguments, folder, config.inipath, tuple(overrides), threads, has_cache)


@contextmanager
def _system_errors() -> Iterator[None]:
    """Laying out code and starting workers takes disk space, file handles and processes."""
    try:
        yield
    except OSError as error:
        raise ArmprofError(
            f"cannot measure: {error}. If the temporary folder is short of room, free some or "
            "point TMPDIR at another. No baseline was changed."
        ) from None


def _lock_of_run(xdist_input: dict[str, Any]) -> Path:
    return Path(tempfile.gettempdir(), f"armprof-{short_hash(xdist_input['testrunuid'])}.lock")


def _remove_lock(xdist_input: dict[str, Any]) -> None:
    with suppress(OSError):
        _lock_of_run(xdist_input).unlink()
