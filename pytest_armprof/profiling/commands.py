"""Calls that are other processes: any command, and an import in a fresh interpreter."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from pytest_armprof.errors import ArmprofError
from pytest_armprof.profiling.calls import Call
from pytest_armprof.profiling.resident import watched
from pytest_armprof.redaction import redacted

Words = Sequence[str | os.PathLike[str]]

_LINES_SHOWN = 12
# It imports nothing of its own, which the module would then find ready.
_TIMED_IMPORT = """
import sys, time
name, sys.path[:] = sys.argv[1], sys.argv[2:]
del sys.argv[1:]
if name in sys.modules:
    sys.exit(f"{name} is imported as Python starts, so there is nothing to time")
start = time.perf_counter_ns()
__import__(name)
sys.__stdout__.write(f"\\narmprof {time.perf_counter_ns() - start}\\n")
"""


_launchers: list[Callable[[list[str]], list[str]]] = []


@contextmanager
def launched_by(launcher: Callable[[list[str]], list[str]]) -> Iterator[None]:
    """Meanwhile each measured command is replaced with what ``launcher`` makes of it."""
    _launchers.append(launcher)
    try:
        yield
    finally:
        _launchers.pop()


def words_of(command: Words) -> list[str]:
    if isinstance(command, str | bytes | os.PathLike) or not command:
        raise ArmprofError("give the command as a list, as in ['./build/bench', '--int8']")
    return [os.fspath(word) if isinstance(word, os.PathLike) else str(word) for word in command]


def run_checked(
    words: list[str],
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    label: str | None = None,
) -> subprocess.CompletedProcess[str]:
    __tracebackhide__ = True
    label = label or redacted(shlex.join(words), env)
    try:
        with watched(_launchers[-1](words) if _launchers else words) as command:
            done = subprocess.run(
                command,
                cwd=cwd,
                env={**os.environ, **env} if env else None,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
            )
    except OSError as error:
        raise ArmprofError(f"cannot run {label}: {error}; check that it is built") from None
    if done.returncode:
        printed = (redacted(text, env) for text in (done.stdout, done.stderr))
        streams = (text.strip().splitlines()[-_LINES_SHOWN:] for text in printed)
        lines = (line[:300] for stream in streams for line in stream)
        raise ArmprofError("\n    ".join([f"{label} exited with status {done.returncode}", *lines]))
    return done


def import_afresh(name: str) -> int:
    """How long the import took, by the child's own clock, so that start-up does not dilute it."""
    __tracebackhide__ = True
    command = [sys.executable, "-c", _TIMED_IMPORT, name, *map(os.path.abspath, sys.path)]
    printed = run_checked(command, label=f"import {name}").stdout
    if "\narmprof " not in printed:
        raise ArmprofError(f"importing {name} ends the interpreter, so it cannot be timed")
    return int(printed.rpartition("\narmprof ")[2].split()[0])


class SelfTimedCall(Call):
    """A call that returns its own time."""

    def time(self, iterations: int, around: Callable[[], Any] | None = None) -> int:
        total = 0
        for _ in range(iterations):
            with (around or nullcontext)():
                total += self.function(*self.arguments[0])
        return total
