"""Reading QEMU's log: the blocks that ran, the libraries that were mapped, and any exec."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from pytest_armprof.emulation.blocks import Block, Execution

# "op" lists a block's instructions whether or not QEMU has a disassembler that knows them.
ITEMS_TO_COUNT = "op,exec,nochain"

_INSTRUCTION = re.compile(rb" ---- ([0-9a-f]+)")
# A system call is logged in pieces, so another thread's entry can begin in the middle of a line.
_TRACE = re.compile(rb"Trace \d+: (\S+) \[\w+/(\w+)/")
_STOPPED = re.compile(rb"Stopped execution of TB chain before (\S+) ")
_OPEN = re.compile(rb'\d open(?:at)?\([^"]*"(.*)".*\) = (\d+)$')
_MAP_CODE = re.compile(rb"\d mmap2?\(.*PROT_EXEC.*,(\d+),\w+\) = (0x\w+)$")
_EXEC = re.compile(rb"\d execve(at)?\(")


def read_log(lines: Iterable[bytes]) -> Execution:
    reader = _Reader()
    runs, last_run = reader.runs, b""
    for line in lines:
        # Nearly every line says that a known block ran again.
        if line in runs:
            runs[line] += 1
            last_run = line
        elif reader.read_new(line):
            last_run = line
    return reader.execution(last_run)


class _Reader:
    def __init__(self) -> None:
        # By the line that says that it ran: each block's address and length, and its runs.
        self._blocks: dict[bytes, tuple[int, int]] = {}
        self.runs: dict[bytes, int] = {}
        # The length of the latest translation at each address, and the address of the last one.
        self._lengths: dict[int, int] = {}
        self._translating: int | None = None
        # One of each block's lines, by the address of its translation in the host.
        self._line_of: dict[bytes, bytes] = {}
        self._open_files: dict[bytes, bytes] = {}
        self._libraries: dict[int, str] = {}
        self._started_another_program = False

    def read_new(self, line: bytes) -> bool:
        """Whether the line says that a block ran."""
        if b"execve" in line and _EXEC.search(line):
            self._started_another_program = True
        if trace := _TRACE.search(line):
            address = int(trace[2], 16)
            self._blocks[line] = address, self._lengths.get(address, 0)
            self.runs[line], self._line_of[trace[1]] = 1, line
            return True
        if instruction := _INSTRUCTION.match(line):
            if self._translating is None:
                self._translating = int(instruction[1], 16)
                self._lengths[self._translating] = 0
            self._lengths[self._translating] += 1
        elif line.rstrip().endswith(b"OP:"):
            self._translating = None
        elif (stopped := _STOPPED.search(line)) and stopped[1] in self._line_of:
            # An interrupt came first, so the block that was announced did not run.
            self.runs[self._line_of[stopped[1]]] -= 1
        elif opened := _OPEN.search(line):
            self._open_files[opened[2]] = opened[1]
        elif mapped := _MAP_CODE.search(line):
            self._libraries[int(mapped[2], 16)] = os.fsdecode(self._open_files.get(mapped[1], b""))
        return False

    def execution(self, last_run: bytes) -> Execution:
        blocks = tuple(Block(*self._blocks[line], runs) for line, runs in self.runs.items())
        last_address = self._blocks[last_run][0] if last_run else 0
        return Execution(blocks, last_address, self._libraries, self._started_another_program)
