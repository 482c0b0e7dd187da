"""A worker process, as the controller sees it."""

from __future__ import annotations

import contextlib
import queue
import shutil
import signal
import subprocess
import threading
from pathlib import Path
from typing import Any

from pytest_armprof.formats.codec import decode
from pytest_armprof.measure.code.project import Project
from pytest_armprof.measure.code.provenance import Loaded
from pytest_armprof.measure.code.redirect import ESCAPES_FILE
from pytest_armprof.measure.crowding import ThreadTimes
from pytest_armprof.measure.functions import FunctionTime
from pytest_armprof.measure.launch import Invocation, Launch, Side, prepare
from pytest_armprof.measure.messages import Collection, Finished, Waiting, pack, unpack
from pytest_armprof.measure.processes import ProcessTree, Scratch
from pytest_armprof.model import Profile
from pytest_armprof.profiling import clock
from pytest_armprof.profiling.subjects import Turn

# For session fixtures to be torn down, and then for threads that a test left running.
_TEARDOWN_SECONDS = 60
_EXIT_SECONDS = 1


class WorkerError(Exception):
    """The worker died or hung, and has been killed."""

    def __init__(self, worker: Worker, message: str) -> None:
        super().__init__(message)
        self.worker = worker


class TestEndedError(Exception):
    """The test ended while it was being measured."""

    def __init__(self, worker: Worker, finished: Finished) -> None:
        super().__init__(finished.reason)
        self.worker = worker
        self.finished = finished


class Launcher:
    """Starts workers, each in a home of its own."""

    def __init__(
        self, invocation: Invocation, project: Project, scratch: Scratch, timeout: float
    ) -> None:
        self._invocation = invocation
        self._scratch = scratch
        self._timeout = timeout
        self.project = project

    def start(self, side: Side, seed: int) -> Worker:
        home = self._scratch.new_folder("worker")
        launch = prepare(side, self._invocation, self.project, home, seed)
        return Worker(self._scratch, launch, home, self._timeout)


class Worker:
    """Runs only while it has a request to answer. It is also the Station of its current test."""

    def __init__(self, scratch: Scratch, launch: Launch, home: Path, timeout: float) -> None:
        self._home = home
        self._timeout = timeout
        self._replies: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        with (home / "log").open("wb") as log:
            self.processes = ProcessTree(
                scratch,
                launch.command,
                cwd=launch.folder,
                env=launch.environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        self.alive = True
        self.loaded = Loaded()
        self.collection = Collection()
        threading.Thread(target=self._read, name="armprof-reader", daemon=True).start()
        self._send("job", launch.job)

    def wait_until_ready(self) -> None:
        self.collection = decode(Collection, self._receive()[1])
        self.processes.survey()
        self.processes.suspend()

    def run(self, test: str) -> Waiting | Finished:
        return self._event(*self._request("run", test))

    def proceed(self) -> Waiting | Finished:
        """Let the test go on to its next measurement, or its end."""
        return self._event(*self._request("proceed", None))

    def settle(self, one_thread: bool) -> bool:
        self.processes.survey()
        return bool(self._ask("settle", one_thread))

    def thread_times(self) -> ThreadTimes:
        return ThreadTimes(**self._ask("thread_times"))

    def turn(self, iterations: int, core: int | None) -> Turn:
        return Turn(**self._ask("turn", iterations, core))

    def probe(self) -> dict[str, float]:
        return dict(self._ask("probe"))

    def inspect(self, iterations: int, instrument: str | None, timeline: bool) -> Profile:
        return decode(Profile, self._ask("inspect", iterations, instrument, timeline))

    def functions(self, iterations: int, root: str) -> tuple[FunctionTime, ...]:
        return tuple(decode(FunctionTime, f) for f in self._ask("functions", iterations, root))

    def escaped_child(self) -> str | None:
        """A Python child, started since the last look, that ignored the import redirect."""
        path = self._home / "site" / ESCAPES_FILE
        if not path.exists():
            return None
        command = path.read_text(encoding="utf-8").partition("\n")[0]
        path.unlink()
        return command

    def ask_to_stop(self) -> None:
        if self.alive:
            self.processes.resume()
            self._send("stop", None)

    def wait_to_stop(self) -> None:
        with contextlib.suppress(WorkerError, subprocess.TimeoutExpired):
            while self.alive and self._receive(min(_TEARDOWN_SECONDS, self._timeout))[0] != "bye":
                pass
            self.processes.leader.wait(_EXIT_SECONDS)
        self.kill()

    def kill(self) -> None:
        if self.alive:
            self.alive = False
            self.processes.kill()
            assert self.processes.leader.stdin
            with contextlib.suppress(OSError):
                self.processes.leader.stdin.close()
            shutil.rmtree(self._home, ignore_errors=True)

    def _event(self, kind: str, value: Any) -> Waiting | Finished:
        return decode(Waiting, value) if kind == "waiting" else decode(Finished, value)

    def _ask(self, request: str, *arguments: object) -> Any:
        kind, value = self._request(request, arguments)
        if kind == "finished":
            raise TestEndedError(self, decode(Finished, value))
        return value

    def _request(self, kind: str, value: object) -> tuple[str, Any]:
        # An idle worker is suspended, or a background thread in it would slow both sides alike.
        self.processes.resume()
        self._send(kind, value)
        reply = self._receive()
        self.processes.suspend()
        return reply

    def _send(self, kind: str, value: object) -> None:
        pipe = self.processes.leader.stdin
        assert pipe
        with contextlib.suppress(OSError):  # A dead worker shows in the reply that never comes.
            pipe.write(pack(kind, value))
            pipe.flush()

    def _receive(self, timeout: float | None = None) -> tuple[str, Any]:
        deadline = clock.seconds() + (timeout or self._timeout)
        while clock.seconds() < deadline:
            try:
                reply = self._replies.get(timeout=0.2)
            except queue.Empty:
                # A child may hold the pipe open after the worker has gone.
                reply = ("closed" if self.processes.leader.poll() is not None else "", None)
            if reply[0] == "closed":
                raise self._lost(self._cause_of_death())
            if reply[0]:
                return reply
        raise self._lost(
            f"gave no answer for {self._timeout:g} s and was killed; if the test needs longer, "
            "raise armprof_timeout"
        )

    def _cause_of_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.processes.leader.wait(_EXIT_SECONDS)
        code = self.processes.leader.returncode or 0
        name = next((known.name for known in signal.Signals if known == -code), None)
        lines = (self._home / "log").read_text(errors="replace").strip().splitlines()
        crash = next((n for n, line in enumerate(lines) if line.startswith("Fatal Python")), None)
        shown = lines[-8:] if crash is None else lines[crash : crash + 6]
        output = "".join(f"\n    {line[:200]}" for line in shown if line.strip())
        return (f"crashed with {name}" if name else f"exited with status {code}") + output

    def _lost(self, what: str) -> WorkerError:
        self.kill()
        return WorkerError(self, f"the worker {what}")

    def _read(self) -> None:
        assert self.processes.leader.stdout
        with self.processes.leader.stdout as pipe:
            for line in pipe:
                if message := unpack(line):
                    self._replies.put(message)
        self._replies.put(("closed", None))
