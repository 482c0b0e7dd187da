"""A worker as the controller sees it, whichever way it was started."""

from __future__ import annotations

import contextlib
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pytest_armprof.formats.codec import decode
from pytest_armprof.model import Profile
from pytest_armprof.processes.trees import ProcessTree
from pytest_armprof.profiling import clock
from pytest_armprof.profiling.subjects import Batch
from pytest_armprof.worker.connection import EXIT_SECONDS, Connection
from pytest_armprof.worker.crowding import ThreadTimes
from pytest_armprof.worker.launch import Home
from pytest_armprof.worker.lenses.raw_profiles import RawProfile
from pytest_armprof.worker.messages import Collection, Finished, Job, ReachedCall
from pytest_armprof.worker.protocol import StalledError, TestEndedError, WorkerError

# For session fixtures to be torn down.
_TEARDOWN_SECONDS = 60
# Of CPU time in a second, which is enough to poll a lock.
_IDLE_SECONDS = 0.1


class WorkerProcess:
    def __init__(self, processes: ProcessTree, job: Job, home: Home, timeout: float) -> None:
        self._home, self._processes = home, processes
        self._connection = Connection(
            processes, home.folder, timeout, lambda what: WorkerError(self, f"the worker {what}")
        )
        self.collection = Collection()
        self._connection.send("job", job)

    @property
    def alive(self) -> bool:
        return self._connection.alive

    def wait_until_ready(self) -> None:
        self.collection = decode(Collection, self._connection.receive()[1])
        self._processes.survey()
        self._processes.suspend()

    def run(self, test: str, patience: float | None) -> ReachedCall | Finished:
        return self._step("run", test, patience)

    def proceed(self, patience: float | None) -> ReachedCall | Finished:
        return self._step("proceed", None, patience)

    def settle(self, one_thread: bool) -> bool:
        self._processes.survey()
        return bool(self._ask("settle", one_thread))

    def thread_times(self) -> ThreadTimes:
        return ThreadTimes(**self._ask("thread_times"))

    def batch(self, iterations: int, core: int | None) -> Batch:
        return Batch(**self._ask("turn", iterations, core))

    def long_run(self, turns: int, iterations: int) -> list[Batch]:
        return [Batch(**turn) for turn in self._ask("long_run", turns, iterations)]

    def singles(self, calls: int, core: int | None) -> list[Batch]:
        return [Batch(**turn) for turn in self._ask("singles", calls, core)]

    def probe(self) -> dict[str, float]:
        return dict(self._ask("probe"))

    def inspect(self, iterations: int, instrument: str | None, timeline: bool) -> Profile:
        return decode(Profile, self._ask("inspect", iterations, instrument, timeline))

    def look(self, iterations: int, lenses: Sequence[str]) -> tuple[RawProfile, ...]:
        return tuple(map(RawProfile.from_json, self._ask("look", iterations, lenses)))

    def has_children(self) -> bool:
        return self._processes.has_children

    def memory(self) -> int:
        self._processes.survey()
        return self._processes.memory()

    def ask_to_stop(self) -> None:
        if self.alive:
            self._connection.send("stop", None)

    def wait_to_stop(self) -> None:
        patience = min(_TEARDOWN_SECONDS, self._connection.timeout)
        with contextlib.suppress(WorkerError, subprocess.TimeoutExpired):
            while self.alive and self._connection.receive(patience)[0] != "bye":
                pass
            self._processes.leader.wait(EXIT_SECONDS)
        self.kill()

    def kill(self) -> None:
        self._connection.kill()

    def _step(self, request: str, test: str | None, patience: float | None) -> ReachedCall | Finished:
        started, used = clock.seconds(), list[float]()

        def check_progress() -> None:
            used.append(self._processes.cpu_seconds())
            is_idle = len(used) > 2 and used[-1] - used[-3] < _IDLE_SECONDS
            if patience and is_idle and clock.seconds() - started > patience:
                self.kill()
                raise StalledError(self, f"the worker sat idle for {patience:.0f} s")

        kind, value = self._connection.request(request, test, check_progress if patience else None)
        return decode(ReachedCall, value) if kind == "waiting" else self._finished(value)

    def _finished(self, value: Any) -> Finished:
        """Add what the import redirect has logged since the last test."""
        finished = decode(Finished, value)
        own, children, escaped = list(finished.files), set[str](), None
        for process, event, text in self._home.logged():
            if event == "escaped":
                escaped = text
            else:
                (own.append if process == self._processes.leader.pid else children.add)(text)
        return replace(finished, files=(*own,), child_files=(*children,), escaped_child=escaped)

    def _ask(self, request: str, *arguments: object) -> Any:
        kind, value = self._connection.request(request, arguments)
        if kind == "finished":
            raise TestEndedError(self, decode(Finished, value))
        return value
