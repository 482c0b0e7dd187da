"""What the controller and its workers say to each other, as lines of JSON."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from pytest_armprof.formats.codec import encode

# Anything else on the pipe was printed before the worker could move its output away.
PREFIX = b"\x1earmprof "

# Out of reach of the tests that patch the json module.
_dumps, _loads = json.JSONEncoder().encode, json.JSONDecoder().decode

# The key of a test's first unnamed call, and of a test that is repeated whole.
FIRST_CALL = ""
WHOLE_TEST = "(test)"


@dataclass(frozen=True)
class PerfTest:
    """A performance test, and what its marker asks for."""

    id: str
    file: str | None
    body: str | None = None
    threshold: float | None = None
    budget: float | None = None
    gate: tuple[str, ...] = ()
    instruments: tuple[str, ...] = ()
    gate_on: dict[str, float | None] = field(default_factory=dict)
    in_process: bool = False
    skipped: bool = False


@dataclass(frozen=True)
class Collection:
    """The selected performance tests, and enough about the rest to tell which are gone."""

    tests: tuple[PerfTest, ...] = ()
    known: tuple[str, ...] = ()
    whole_files: tuple[str, ...] = ()
    errors: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """A worker's orders. With no ``files`` it collects what the user's arguments select."""

    arguments: tuple[str, ...]
    search_path: tuple[str, ...]
    files: tuple[str, ...] | None
    name: str
    seed: int


@dataclass(frozen=True)
class Waiting:
    """The test has reached something to measure, and is taking requests."""

    key: str
    name: str
    first_call: float
    has_parts: bool
    unavailable: dict[str, str] = field(default_factory=dict)
    repeats_first_call: bool = False


@dataclass(frozen=True)
class Finished:
    """The test is over. ``files`` are the modules and libraries loaded since the last report."""

    outcome: Literal["passed", "failed", "skipped"]
    reason: str = ""
    files: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)
    left_busy_threads: bool = False


def pack(kind: str, value: object) -> bytes:
    return PREFIX + _dumps([kind, encode(value)]).encode() + b"\n"


def unpack(line: bytes) -> tuple[str, Any] | None:
    _, found, text = line.partition(PREFIX)
    try:
        return tuple(_loads(text.decode())) if found else None
    except ValueError:
        return None
