"""Reading Arm NN's text report."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from pytest_armprof.formats import armnn, series
from pytest_armprof.formats.json_text import InvalidFileError
from pytest_armprof.formats.logs import line_at
from pytest_armprof.model import Report, Stats

HEADER = "Event Sequence - Name"

_END = "Event Stats - Name"
_NUMBER = re.compile(r"-?\d{1,25}(\.\d{1,12})?(e[-+]\d\d)?", re.ASCII)
# The names that the JSON form gives to the same events, so that the two forms can be compared.
_SECTIONS = {
    "Optimizer": "optimize_measurements",
    "LoadedNetwork": "loaded_network_measurements",
    "EnqueueWorkload": armnn.INFERENCE,
}


@dataclass
class _Event:
    """An event over all the runs of its section. Repeated siblings differ in their order."""

    name: str
    durations: dict[int, float] = field(default_factory=dict)
    children: dict[tuple[str, int], _Event] = field(default_factory=dict)

    def stats(self, runs: int) -> Stats:
        samples = [self.durations.get(run, 0.0) for run in range(runs)]
        children = tuple(child.stats(runs) for child in self.children.values())
        return series.node_of(self.name, "scope", samples, children=children)


def read(text: str) -> Report:
    # The first sequence holds every event. The later ones repeat it an inference at a time.
    start = text.index(HEADER)
    end, first_line = text.find(_END, start), line_at(text, start)
    if end < 0:
        last = line_at(text, len(text.rstrip()))
        raise InvalidFileError(f"the event sequence is cut off at line {last}; capture all of it")
    sections: dict[str, _Event] = {}
    # Each open event with its stop time, and how many children of each name it has had.
    stack: list[tuple[_Event, float, dict[str, int]]] = []
    run = events = 0
    for number, line in enumerate(text[start:end].split("\n")[1:], first_line + 1):
        if not line.strip():
            continue
        name, duration, began, ended = _row(line, number)
        while stack and (began >= stack[-1][1] or ended > stack[-1][1]):
            stack.pop()
        if stack:
            siblings, seen = stack[-1][0].children, stack[-1][2]
            seen[name] = seen.get(name, 0) + 1
            event = siblings.setdefault((name, seen[name]), _Event(name))
        else:
            name = _SECTIONS.get(name, name)
            event = sections.setdefault(name, _Event(name))
            run = len(event.durations)
        events += not event.durations
        if events > series.MAX_EVENTS or len(sections) > series.MAX_BENCHMARKS:
            raise series.too_many("events", series.MAX_EVENTS)
        if len(stack) > armnn.MAX_DEPTH:
            raise InvalidFileError(
                f"line {number} is deeper than {armnn.MAX_DEPTH} levels, the limit"
            )
        event.durations[run] = round(duration * 1000, 6)
        stack.append((event, ended, {}))
    if not sections:
        raise InvalidFileError(f"the event sequence at line {first_line} is empty")
    if events * max(len(root.durations) for root in sections.values()) > 100 * series.MAX_EVENTS:
        raise series.too_many("values", 100 * series.MAX_EVENTS)
    benchmarks = [armnn.section(k, root.stats(len(root.durations))) for k, root in sections.items()]
    notes = ["The values were read as us, which is what Arm NN prints under its ms headings."]
    copies = text.count("*** Per Inference Stats")
    if copies > 1:
        notes.append(f"There are {copies} reports; the first was used.")
    return armnn.report_of(benchmarks, "Arm NN text report", notes)


def _row(line: str, number: int) -> tuple[str, float, float, float]:
    name, *values = line.rsplit(None, 4)
    if len(values) != 4 or not all(map(_NUMBER.fullmatch, values[:3])) or values[0][0] == "-":
        raise InvalidFileError(f"line {number} is not a name, duration, start, stop and device")
    duration, began, ended = map(float, values[:3])
    return name.strip(), series.numbers([duration], f"line {number}")[0], began, ended
