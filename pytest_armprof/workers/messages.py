"""What the controller and its workers say to each other, as lines of JSON."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from pytest_armprof.formats.codec import encode
from pytest_armprof.gate.budget import Limit
from pytest_armprof.model import Signature, TestName

# Anything else on the pipe was printed before the worker could move its output away.
PREFIX = b"\x1earmprof "

# Out of reach of the tests that patch the json module.
_dumps, _loads = json.JSONEncoder().encode, json.JSONDecoder().decode


@dataclass(frozen=True)
class CollectedTest:
    """A performance test, and what its marker asks for."""

    id: str
    file: str | None
    body: str | None = None
    threshold: float | None = None
    budget: tuple[Limit, ...] = ()
    gate: tuple[str, ...] = ()
    instruments: tuple[str, ...] = ()
    gate_on: dict[str, float | None] = field(default_factory=dict)
    in_process: bool = False
    exclusive: bool = False
    skipped: bool = False
    # Digests of its parameters' values, and of the plain data among them.
    values: str | None = None
    inputs: str | None = None
    # The file and dotted name of its function, which may be inherited or imported.
    source: str | None = None
    function: str = ""
    # The name in its module or class that it was collected from.
    attribute: str = ""
    # A plugin's reason why running it on the old side would show nothing, and the remedy.
    cannot_pair: tuple[str, str] | None = None

    @property
    def name(self) -> TestName:
        return TestName(self.id, self.body, self.values)


@dataclass(frozen=True)
class Collection:
    """The selected performance tests, and enough about the rest to tell which are gone."""

    tests: tuple[CollectedTest, ...] = ()
    known: frozenset[str] = frozenset()
    whole_files: frozenset[str] = frozenset()
    # Why a file or folder could not be collected, or skipped itself.
    errors: dict[str, str] = field(default_factory=dict)
    # Those that hold performance tests, selected or not.
    benchmark_files: tuple[str, ...] = ()
    # The heavy packages that a worker imported meanwhile, and that a parent could have for it.
    preloadable: tuple[str, ...] = ()

    def error_of(self, test: str) -> str | None:
        file = test.partition("::")[0]
        places = (place for place in self.errors if f"{file}/".startswith(f"{place}/"))
        return next(map(self.errors.get, places), self.errors.get(".") or self.errors.get(""))


@dataclass(frozen=True)
class Job:
    """A worker's orders. With no ``files`` it collects what the user's arguments select."""

    arguments: tuple[str, ...]
    search_path: tuple[str, ...]
    files: tuple[str, ...] | None
    name: str
    seed: int
    root: str
    functions: tuple[str, ...] | None = None
    is_simulated: bool = False
    # Where its children are to leave samples of their stacks, if they are.
    samples_in: str | None = None


@dataclass(frozen=True)
class Holdings:
    """What a parent has loaded: files, and top-level modules from outside the standard library."""

    files: tuple[str, ...]
    modules: tuple[str, ...]
    is_forkable: bool


@dataclass(frozen=True)
class Birth:
    """What a fork must take on, where a fresh worker would be started with it."""

    folder: str
    environment: dict[str, str]
    site: str


@dataclass(frozen=True)
class ReachedCall:
    """The test has reached something to measure, and is taking requests."""

    call: Signature
    # What the test's own results call it.
    name: str
    first_call: float
    has_parts: bool
    unavailable: dict[str, str] = field(default_factory=dict)
    repeats_first_call: bool = False
    # The top-level scopes and kernels of a test that is gated by those, and not as a whole.
    scopes: tuple[str, ...] = ()
    # How many modules the first call imported.
    imports: int = 0
    # How many rounds it has, if it may not be repeated. It has then had no first call.
    rounds: int = 0
    # In each of those rounds.
    calls: int = 1
    is_command: bool = False
    # Where it is one of a call's sizes: that call's name, and the size.
    family: str = ""
    size: float = 0


@dataclass(frozen=True)
class Finished:
    """The test is over. ``files`` are the modules and libraries loaded since the last report."""

    outcome: Literal["passed", "failed", "skipped"]
    reason: str = ""
    files: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)
    left_busy_threads: bool = False
    # What its children loaded, and one that ran Python out of the import redirect's reach.
    child_files: tuple[str, ...] = ()
    escaped_child: str | None = None
    # By their keys, the calls that returned something lazy, and those answered from a cache.
    lazy: dict[str, str] = field(default_factory=dict)
    cached: tuple[str, ...] = ()


def pack(kind: str, value: object) -> bytes:
    return PREFIX + _dumps([kind, encode(value)]).encode() + b"\n"


def unpack(line: bytes) -> tuple[str, Any] | None:
    _, found, text = line.partition(PREFIX)
    try:
        return tuple(_loads(text.decode())) if found else None
    except ValueError:
        return None
