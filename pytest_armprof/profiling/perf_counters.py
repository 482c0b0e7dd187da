"""Linux performance counters, through perf_event_open."""

from __future__ import annotations

import ctypes
import errno
import os
import platform
import struct
import sys
import threading

from pytest_armprof.errors import UnavailableError
from pytest_armprof.profiling.instruments import CpuTime, Instrument, PeakMemory

_HARDWARE, _SOFTWARE = 0, 1
_EVENTS = {
    "cycles": (_HARDWARE, 0, "cycles"),
    "instructions": (_HARDWARE, 1, "instructions"),
    "cache_misses": (_HARDWARE, 3, "misses"),
    "branch_misses": (_HARDWARE, 5, "misses"),
    "page_faults": (_SOFTWARE, 2, "faults"),
}
_SYSCALLS = {"x86_64": 298, "aarch64": 241}
_TIMES_ENABLED_AND_RUNNING = 0b11
_INHERIT, _EXCLUDE_KERNEL, _EXCLUDE_HYPERVISOR = 1 << 1, 1 << 5, 1 << 6
_CLOSE_ON_EXEC = 1 << 3
_REASONS = {
    errno.ENOENT: "this machine has no such counter, as is usual in a virtual machine",
    errno.EACCES: "the kernel forbids it; set kernel.perf_event_paranoid to 2 or lower",
    errno.EPERM: "the kernel or the container's seccomp profile forbids perf_event_open",
}


class PerfCounter(Instrument):
    """One counter per thread. The test's own thread counts them all; others, their own.

    Only user space is counted, so that readings are the same with and without root.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._type, self._config, self.unit = _EVENTS[name]
        self._all_threads: list[int] = []

    def open(self) -> None:
        if sys.platform != "linux" or platform.machine() not in _SYSCALLS:
            raise UnavailableError(
                f"{self.name} is unavailable: it needs Linux on x86-64 or aarch64"
            )
        self._owner = threading.get_native_id()
        self._all_threads = [self._open(self._owner, _INHERIT)]
        for thread in {int(task) for task in os.listdir("/proc/self/task")} - {self._owner}:
            try:
                self._all_threads.append(self._open(thread, _INHERIT))
            except UnavailableError:
                if os.path.exists(f"/proc/self/task/{thread}"):
                    self.close()
                    raise

    def close(self) -> None:
        while self._all_threads:
            os.close(self._all_threads.pop())

    def begin(self) -> tuple[int | None, float]:
        if threading.get_native_id() == self._owner:
            return None, self.read()
        descriptor = self._open(threading.get_native_id(), 0)
        return descriptor, _count(descriptor)

    def end(self, mark: tuple[int | None, float]) -> float:
        descriptor, before = mark
        if descriptor is None:
            return max(0.0, self.read() - before)
        try:
            return max(0.0, _count(descriptor) - before)
        finally:
            os.close(descriptor)

    def read(self) -> float:
        return sum(map(_count, self._all_threads))

    def _open(self, thread: int, flags: int) -> int:
        flags |= _EXCLUDE_KERNEL | _EXCLUDE_HYPERVISOR
        # The first published layout of perf_event_attr, which every kernel accepts.
        attributes = struct.pack(
            "IIQ16xQQ16x", self._type, 64, self._config, _TIMES_ENABLED_AND_RUNNING, flags
        )
        number, *rest = map(
            ctypes.c_long, (_SYSCALLS[platform.machine()], thread, -1, -1, _CLOSE_ON_EXEC)
        )
        libc = ctypes.CDLL(None, use_errno=True)
        descriptor: int = libc.syscall(number, ctypes.create_string_buffer(attributes), *rest)
        if descriptor < 0:
            code = ctypes.get_errno()
            reason = _REASONS.get(code, os.strerror(code))
            raise UnavailableError(f"{self.name} is unavailable: {reason}")
        return descriptor


def _count(descriptor: int) -> float:
    value, enabled, running = struct.unpack("QQQ", os.read(descriptor, 24))
    # With more counters than registers the kernel takes turns, and the count must be scaled up.
    return float(value * enabled / running if running else value)


def bundled_instruments() -> list[Instrument]:
    return [CpuTime(), PeakMemory(), *map(PerfCounter, _EVENTS)]
