"""Matching the layers of two profiles across renumbering and insertions."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from pytest_armprof.model import Change, parent_in

_KERNEL_NUMBER = r"^\w*KernelTimer/\d*: "
# What changes when a layer is inserted before this one, or the same kernel gets another size.
_INCIDENTAL = re.compile(rf"{_KERNEL_NUMBER}| GWS\[.*|#\d+$")
_MOST_CELLS = 1_000_000


@dataclass
class _Part:
    name: str
    value: float
    children: list[_Part] = field(default_factory=list)

    @cached_property
    def label(self) -> str:
        return _INCIDENTAL.sub("", self.name)

    @cached_property
    def stem(self) -> str:
        # The digit of Convolution2d is part of a word; those of conv_3 and Conv:0:3 are not.
        return re.sub(r"\d+(?![a-zA-Z\d])", "", self.label)

    @cached_property
    def contents(self) -> list[str]:
        return [re.sub(_KERNEL_NUMBER, "", child.name) for child in self.children]


def changes(old: Mapping[str, float], new: Mapping[str, float]) -> tuple[Change, ...]:
    """Each part beside its counterpart. An added or removed one is zero on the other side."""
    return tuple(_changes(_tree(old), _tree(new), ""))


def _tree(values: Mapping[str, float]) -> list[_Part]:
    parents = {path: parent_in(values, path) for path in values}
    parts = {"": _Part("", 0)} | {
        path: _Part(path.removeprefix(f"{parents[path]}/") if parents[path] else path, value)
        for path, value in values.items()
    }
    for path, parent in parents.items():
        parts[parent].children.append(parts[path])
    return parts[""].children


def _changes(old: list[_Part], new: list[_Part], prefix: str) -> Iterator[Change]:
    matches = _align(old, new) if len(old) * len(new) <= _MOST_CELLS else {}
    unmatched: dict[str, list[int]] = {}
    for index in sorted({*range(len(old))} - {*matches.values()}, reverse=True):
        unmatched.setdefault(old[index].label, []).append(index)
    for index, part in enumerate(new):
        if index not in matches and unmatched.get(part.label):  # It has moved.
            matches[index] = unmatched[part.label].pop()
        before = old[matches[index]] if index in matches else _Part(part.name, 0)
        yield Change(prefix + part.name, before.value, part.value)
        yield from _changes(before.children, part.children, f"{prefix}{part.name}/")
    names = {part.name for part in new}
    for index in sorted(index for indices in unmatched.values() for index in indices):
        gone = old[index]
        path = prefix + gone.name + (" (removed)" if gone.name in names else "")
        yield Change(path, gone.value, 0)
        yield from _changes(gone.children, [], f"{path}/")


def _align(old: list[_Part], new: list[_Part]) -> dict[int, int]:
    """The old index of each new part, for the pairing in order that fits best."""
    best = [[0.0] * (len(new) + 1) for _ in range(len(old) + 1)]
    for i, before in enumerate(old):
        for j, after in enumerate(new):
            paired = best[i][j] + _likeness(before, after) if before.stem == after.stem else 0
            best[i + 1][j + 1] = max(paired, best[i][j + 1], best[i + 1][j])
    matches, i, j = {}, len(old), len(new)
    while i and j:
        if best[i][j] == best[i][j - 1]:
            j -= 1
        elif best[i][j] == best[i - 1][j]:
            i -= 1
        else:
            i, j = i - 1, j - 1
            matches[j] = i
    return matches


def _likeness(old: _Part, new: _Part) -> float:
    """Among layers of one kind, the same kernels, name and time each make a match likelier."""
    distance = abs(math.log((new.value + 1) / (old.value + 1)))
    return 3 + (old.contents == new.contents) + 0.2 * (old.label == new.label) - min(distance, 1)
