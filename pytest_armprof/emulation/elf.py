"""The parts of an Arm ELF file that counting needs: its segments and its functions."""

from __future__ import annotations

import mmap
import os
import struct
from bisect import bisect_right
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from pytest_armprof.errors import ArmprofError

_ARM, _AARCH64 = 40, 183
_PT_LOAD, _PT_INTERP = 1, 3
_SHT_SYMTAB, _SHT_DYNSYM, _SHT_ARM_ATTRIBUTES = 2, 11, 0x70000003
_STB_WEAK = 2
_PF_X, _SHF_EXECINSTR = 1, 4
_STT_NOTYPE, _STT_FUNC, _STT_GNU_IFUNC = 0, 2, 10
# The attribute Tag_CPU_arch_profile, with the value for microcontrollers.
_M_PROFILE = b"\x07M"


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    size: int


class Section(NamedTuple):
    name_at: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int


class Symbol(NamedTuple):
    name: str
    start: int
    end: int
    is_thumb: bool


def read_arm_elf(path: Path) -> Elf | None:
    """None if the file is missing, or is not an ELF file for Arm."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return None
    with path.open("rb") as file:
        start = file.read(20)
        machine = int.from_bytes(start[18:], "big" if start[5:6] == b"\x02" else "little")
        if not start.startswith(b"\x7fELF") or machine not in (_ARM, _AARCH64):
            return None
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        return Elf(path, data, is_aarch64=machine == _AARCH64)
    except struct.error:
        raise ArmprofError(f"{path} is cut short or damaged; build it again") from None


class Elf:
    def __init__(self, path: Path, data: mmap.mmap, *, is_aarch64: bool) -> None:
        self.path, self.is_aarch64 = path, is_aarch64
        self._data, self._is_64_bit = data, data[4] == 2
        header = self._format("24xIII6x5H", "24xQQQ6x5H").unpack_from(data)
        self.entry, segments_at, sections_at, _, segments, _, sections, self._names = header
        rows = self._table(self._format("III4xI4xI4x", "IIQQ8xQ16x"), segments_at, segments)
        if not self._is_64_bit:
            rows = [(kind, flags, *place) for kind, *place, flags in rows]
        self._segments = [Segment(*row) for row in rows]
        rows = self._table(self._format("7I12x", "II4QI20x"), sections_at, sections)
        self._sections = [Section(*row) for row in rows]

    @property
    def interpreter(self) -> str | None:
        """The dynamic loader that it asks for. A static program has none."""
        for segment in self._segments:
            if segment.kind == _PT_INTERP:
                return self._text_at(segment.offset)
        return None

    @property
    def init_address(self) -> int | None:
        """Of the code that a C library calls when it is set up, before any constructor."""
        names_at = self._sections[self._names].offset if self._names < len(self._sections) else 0
        found = (s for s in self._sections if self._text_at(names_at + s.name_at) == ".init")
        return next((section.address for section in found), None)

    @property
    def is_for_microcontroller(self) -> bool:
        attributes = (s for s in self._sections if s.kind == _SHT_ARM_ATTRIBUTES)
        return any(_M_PROFILE in self._data[s.offset : s.offset + s.size] for s in attributes)

    @cached_property
    def code_segments(self) -> list[Segment]:
        return [s for s in self._segments if s.kind == _PT_LOAD and s.flags & _PF_X]

    def code_at(self, address: int, size: int) -> bytes:
        for segment in self.code_segments:
            if segment.address <= address < segment.address + segment.size:
                start = segment.offset + address - segment.address
                return self._data[start : start + size]
        return b""

    def function_at(self, address: int) -> Symbol | None:
        index = bisect_right(self._functions, address, key=attrgetter("start")) - 1
        if index >= 0 and address < self._functions[index].end:
            return self._functions[index]
        return None

    @cached_property
    def _functions(self) -> list[Symbol]:
        """In order of address. A label with no size lasts until the next symbol."""
        functions: list[Symbol] = []
        covered_until = 0
        for start, has_no_size, _, name, end, is_thumb in sorted(self._code_symbols()):
            is_alias = bool(functions) and functions[-1].start == start
            if is_alias or (has_no_size and start < covered_until):
                continue
            functions.append(Symbol(name, start, end, is_thumb))
            if not has_no_size:
                covered_until = end
        return functions

    def _code_symbols(self) -> list[tuple[int, bool, tuple[int, bool], str, int, bool]]:
        """Rows that sort by address, with the plainest of a function's names first."""
        rows = []
        code = {i: s for i, s in enumerate(self._sections) if s.flags & _SHF_EXECINSTR}
        layout = self._format("IIIBxH", "IBxHQQ")
        for table in (s for s in self._sections if s.kind in (_SHT_SYMTAB, _SHT_DYNSYM)):
            names_at = self._sections[table.link].offset
            for row in self._table(layout, table.offset, table.size // layout.size):
                if self._is_64_bit:
                    name_at, info, index, value, size = row
                else:
                    name_at, value, size, info, index = row
                if index not in code or info & 15 not in (_STT_NOTYPE, _STT_FUNC, _STT_GNU_IFUNC):
                    continue
                section, name = code[index], self._text_at(names_at + name_at)
                # Names such as $t and $d only mark where code and data begin.
                if name and not name.startswith("$"):
                    start, underscores = value & ~1, len(name) - len(name.lstrip("_"))
                    rank = underscores, info >> 4 == _STB_WEAK
                    end = start + size if size else section.address + section.size
                    rows.append((start, not size, rank, name, end, bool(value & 1)))
        return rows

    def _format(self, for_32_bits: str, for_64_bits: str) -> struct.Struct:
        order = ">" if self._data[5] == 2 else "<"
        return struct.Struct(order + (for_64_bits if self._is_64_bit else for_32_bits))

    def _table(self, row: struct.Struct, offset: int, count: int) -> list[tuple[int, ...]]:
        return [row.unpack_from(self._data, offset + index * row.size) for index in range(count)]

    def _text_at(self, offset: int) -> str:
        return self._data[offset : self._data.find(b"\0", offset)].decode("utf-8", "replace")
