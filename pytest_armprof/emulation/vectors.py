"""Telling NEON, SVE, SME and Helium instructions from the rest, by their encodings."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from itertools import islice
from typing import Literal

InstructionSet = Literal["A64", "A32", "T32"]

# An instruction is a vector instruction if, for some pair, its bits under the mask are the value.
_MASKS_AND_VALUES: dict[InstructionSet, tuple[tuple[int, int], ...]] = {
    "A64": (
        (0x9E000000, 0x0E000000),  # NEON arithmetic
        (0xBE000000, 0x0C000000),  # NEON loads and stores of structures
        (0xFE800000, 0x3C800000),  # Loads and stores of a Q register
        (0xFE000000, 0xAC000000),  # Loads and stores of two Q registers
        (0x1E000000, 0x04000000),  # SVE
        (0x9E000000, 0x80000000),  # SME
    ),
    "A32": (
        (0xFE000000, 0xF2000000),  # NEON arithmetic
        (0xFF100000, 0xF4000000),  # NEON loads and stores
        (0xFC000E00, 0xFC000C00),  # NEON dot products and matrix products
    ),
    "T32": (
        (0xEF000000, 0xEF000000),  # NEON and Helium arithmetic
        (0xFF100000, 0xF9000000),  # NEON loads and stores
        (0xFC000E00, 0xFC000C00),  # NEON dot products and matrix products
        (0xEC000E00, 0xEC000E00),  # The rest of Helium, in the space of coprocessors 14 and 15
    ),
}
# The first halfword of a Thumb instruction is at least this if a second one follows.
_FIRST_WIDE_HALFWORD = 0xE800


def count_vector_instructions(code: bytes, length: int, instruction_set: InstructionSet) -> int:
    """How many of the first ``length`` instructions in ``code`` are vector instructions."""
    patterns = _MASKS_AND_VALUES[instruction_set]
    encodings = islice(_encodings(code, instruction_set), length)
    return sum(any(word & mask == value for mask, value in patterns) for word in encodings)


def _encodings(code: bytes, instruction_set: InstructionSet) -> Iterator[int]:
    if instruction_set != "T32":
        yield from struct.unpack_from(f"<{len(code) // 4}I", code)
        return
    halfwords = iter(struct.unpack_from(f"<{len(code) // 2}H", code))
    for first in halfwords:
        yield first << 16 | next(halfwords, 0) if first >= _FIRST_WIDE_HALFWORD else first
