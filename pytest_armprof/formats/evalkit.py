"""Reading the serial log of Arm's ML embedded evaluation kit."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median

from pytest_armprof.formats import series
from pytest_armprof.formats.json_text import InvalidFileError
from pytest_armprof.model import TIME, Benchmark, Counter, Report, Stats

OPENING = re.compile(
    r"^[ \t]*+(?:[^\n]{0,80}?INFO - +)?Profile for ([^\n]{1,200}?) ?: *$", re.MULTILINE
)

# Up to this many blocks of one name are taken for different stages, and more for repeats.
_MOST_APART = 12
_TIMES = {"ms": 1e6, "milliseconds": 1e6, "microseconds": 1e3}
_UNIT = rf"(?P<unit>cycles \(approx\)|cycles|beats|{'|'.join(_TIMES)})"
_NAME, _VALUE = r"(?P<name>[^:]{1,100}?)", r"\d{1,20}(?:\.\d{1,9})?"
_FORMS = [
    re.compile(form, re.ASCII)
    for form in (
        rf"{_NAME} {_UNIT} ?: *(?P<mean>{_VALUE})",
        rf"{_NAME} ?: *(?P<mean>{_VALUE}) +{_UNIT}",
        rf"{_NAME} {_UNIT} ?: *(?P<total>{_VALUE}) */ *(?P<mean>{_VALUE}) */ *"
        rf"(?P<min>{_VALUE}) */ *(?P<max>{_VALUE})",
    )
]
_SAMPLES = re.compile(r"Number of samples ?: *(\d{1,12})", re.ASCII)
_HEADING = re.compile(r"Total */ *Avg\.? */ *Min */ *Max")
_LIKE_A_COUNTER = re.compile(
    r"(NPU|CPU) (ACTIVE|IDLE|TOTAL|total|AXI|SRAM|EXT|ETHOSU)|(Time|DURATION|Duration)\b *:? *\d*$"
)


@dataclass(slots=True)
class _Block:
    name: str
    line: int
    count: int = 1
    # By counter: the unit, the mean, and in the full form the total, least and most.
    readings: dict[str, tuple[str, float, dict[str, float]]] = field(default_factory=dict)

    @property
    def size(self) -> float:
        return max(mean for _, mean, _ in self.readings.values())


def read(text: str) -> Report:
    by_name: dict[str, list[_Block]] = {}
    for block in _blocks(text):
        by_name.setdefault(block.name, []).append(block)
    benchmarks: dict[str, Benchmark] = {}
    notes = []
    for name, blocks in by_name.items():
        groups = [[block] for block in blocks]
        if len(blocks) > _MOST_APART:
            groups = _by_size(blocks)
            notes.append(
                f"The {len(blocks)} blocks named {name!r} were taken for repeats, and grouped by "
                f"size into {len(groups)}."
            )
        elif len(blocks) > 1:
            notes.append(f"The {len(blocks)} blocks named {name!r} were kept apart, and numbered.")
        for number, group in enumerate(groups, 1):
            benchmarks |= {
                b.id: b for b in _benchmarks(f"{name}#{number}" if number > 1 else name, group)
            }
        if len(benchmarks) > series.MAX_BENCHMARKS:
            raise series.too_many("counters", series.MAX_BENCHMARKS)
    return Report(tuple(benchmarks.values()), source="evaluation-kit log", notes=tuple(notes))


def _blocks(text: str) -> Iterator[_Block]:
    block, previous, prefixed = None, None, False
    for number, line in enumerate(io.StringIO(text), 1):
        _, info, rest = line.partition("INFO - ")
        words = (rest if info else line).strip()[:400]
        if words.startswith("Profile for") and (opening := OPENING.match(words)):
            if block:
                yield (previous := _complete(block))
            block, prefixed = _Block(opening[1].strip() or "(unnamed)", number), bool(info)
        elif words.startswith("Profile for") and not line.endswith("\n"):
            raise _cut_off(number)
        elif block and words and not _add(block, words):
            if _LIKE_A_COUNTER.match(words) or (not line.endswith("\n") and _is_stub(words)):
                if not line.endswith("\n"):
                    raise _cut_off(number)
                raise InvalidFileError(f"line {number} is not a counter in a known form: {words!r}")
            # Lines of other levels may come between a block's own.
            if info or not prefixed:
                yield (previous := _complete(block))
                block = None
    if block:
        _check_last(block, previous, number)
        yield _complete(block)


def _is_stub(words: str) -> bool:
    return any(
        whole.startswith(words) or words.startswith(whole) for whole in ("NPU", "CPU", "INFO -")
    )


def _add(block: _Block, words: str) -> bool:
    """Take in a line, if it belongs to the block."""
    for form in _FORMS:
        if found := form.fullmatch(words):
            fields = found.groupdict()
            name, unit = fields.pop("name").strip(), fields.pop("unit")
            values = {key: float(value) * _TIMES.get(unit, 1) for key, value in fields.items()}
            if name.lower() in ("time", "duration") and unit in _TIMES:
                name = TIME
            name = "NPU TOTAL" if name == "NPU total" else name or unit
            block.readings[name] = "ns" if unit in _TIMES else unit, values.pop("mean"), values
            return True
    if found := _SAMPLES.fullmatch(words):
        block.count = int(found[1])
    return bool(found or _HEADING.fullmatch(words))


def _complete(block: _Block) -> _Block:
    if not block.readings:
        raise InvalidFileError(f"the block at line {block.line} has no counters; is it cut off?")
    return block


def _check_last(block: _Block, previous: _Block | None, line: int) -> None:
    """A log can end anywhere, even inside a number, so look for what a whole block would have."""
    names, before = [*block.readings], [*previous.readings] if previous else []
    means = {name: mean for name, (_, mean, _) in block.readings.items()}
    shorter = len(names) < len(before) and names == before[: len(names)]
    if shorter or means.get("NPU TOTAL", float("inf")) < means.get("NPU ACTIVE", 0) / 2:
        raise _cut_off(line)


def _cut_off(line: int) -> InvalidFileError:
    return InvalidFileError(f"it is cut off at line {line}; capture the log to its end")


def _by_size(blocks: list[_Block]) -> list[list[_Block]]:
    groups: dict[float, list[_Block]] = {}
    for block in blocks:
        size = block.size
        alike = next((first for first in groups if first / 2 <= size <= first * 2), size)
        groups.setdefault(alike, []).append(block)
    return list(groups.values())


def _benchmarks(name: str, blocks: list[_Block]) -> Iterator[Benchmark]:
    count = sum(block.count for block in blocks)
    for counter in dict.fromkeys(counter for block in blocks for counter in block.readings):
        having = [
            (block.count, *block.readings[counter]) for block in blocks if counter in block.readings
        ]
        unit, means = having[0][1], [mean for _, _, mean, _ in having]
        total = sum(rest.get("total", mean * runs) for runs, _, mean, rest in having)
        if counter == TIME:
            node = Stats(name, "scope", count, total, min(means), median(means), max(means))
        else:
            node = Stats(name, "scope", count, 0, 0, 0, 0, counters={counter: Counter(total, unit)})
        yield series.unjudged(
            name if counter == TIME else f"{name} ({counter})",
            means,
            counter,
            unit,
            tree=(node,),
            info=having[0][3] if len(having) == 1 else {},
            # A few hundred idle cycles move by tens of percent when nothing that matters has.
            incidental=counter.endswith("IDLE"),
        )
