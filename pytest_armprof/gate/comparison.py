"""Verdicts on one set of recorded measurements against another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_armprof.errors import ArmprofError
from pytest_armprof.gate import matching, recorded
from pytest_armprof.gate.policy import glob_matches
from pytest_armprof.model import Benchmark, Change, Measurement, Report, parts_of

# The evaluation kit renamed the unit of its bus counters.
_SAME_UNIT = {"beats": "cycles", "cycles (approx)": "cycles"}


def measurement_of(benchmark: Benchmark) -> Measurement:
    value = benchmark.new or 0
    return Measurement(
        benchmark.id,
        value,
        benchmark.new_samples or (value,),
        benchmark.metric,
        benchmark.unit,
        benchmark.cpu_share,
        benchmark.spread,
        benchmark.parallelism,
        probes=benchmark.probes if value else {},
        parts=parts_of(benchmark),
    )


def gated(benchmarks: Sequence[Benchmark], gate: Sequence[str]) -> list[Benchmark]:
    """All but the incidental ones that ``gate`` does not name."""
    for pattern in gate:
        paths = (name for b in benchmarks for name in (b.id, *parts_of(b)))
        if not any(_is_named(path, [pattern]) for path in paths):
            raise ArmprofError(f"gate {pattern!r} matches no measurement or layer; check its name")
    chosen = [b for b in benchmarks if not b.incidental or _is_named(b.id, gate)]
    return chosen or list(benchmarks)


def of_reports(old: Report, new: Report, threshold: float, gate: Sequence[str] = ()) -> Report:
    earlier = [measurement_of(b) for b in old.benchmarks if b.new is not None]
    chosen, present = gated(new.benchmarks, gate), {b.id for b in new.benchmarks}
    notes = [*dict.fromkeys(note for side in (old, new) if side.source for note in side.notes)]
    if skipped := present - {benchmark.id for benchmark in chosen}:
        notes.append(f"Gated only when named with --gate: {', '.join(sorted(skipped))}")
    if gone := [measured.id for measured in earlier if measured.id not in present]:
        notes.append(f"No longer there, so not compared: {', '.join(gone[:20])}")
    if old.machine and new.machine and old.machine.name != new.machine.name:
        notes.append(
            f"These are from different machines: {old.machine.name} and {new.machine.name}."
        )
    judged = tuple(compare(earlier, chosen, threshold, gate))
    return replace(new, benchmarks=judged, notes=tuple(notes))


def compare(
    old: Sequence[Measurement], new: Sequence[Benchmark], threshold: float, gate: Sequence[str] = ()
) -> list[Benchmark]:
    """Each of ``new`` with its verdict, and one more for each layer that ``gate`` names."""
    before, judged = {measured.id: measured for measured in old}, []
    for benchmark in new:
        if benchmark.new is None:
            judged.append(benchmark)
            continue
        after, earlier = measurement_of(benchmark), before.get(benchmark.id)
        blank = _without_verdict(benchmark, threshold)
        if earlier is None:
            judged.append(blank)
        elif len({_SAME_UNIT.get(side.unit, side.unit) for side in (earlier, after)}) > 1:
            judged.append(
                replace(blank, notes=(f"It was in {earlier.unit}, and is in {after.unit}.",))
            )
        else:
            changes = matching.changes(earlier.parts, after.parts)
            judged.append(_judged(blank, earlier, after, len(new), changes))
            judged += _layers(blank, earlier, after, changes, gate)
    return judged


def _without_verdict(benchmark: Benchmark, threshold: float) -> Benchmark:
    return replace(
        Benchmark(benchmark.id, "new", None, None, None, benchmark.test, threshold=threshold),
        metric=benchmark.metric,
        unit=benchmark.unit,
        new=benchmark.new,
        new_samples=benchmark.new_samples,
        cpu_share=benchmark.cpu_share,
        spread=benchmark.spread,
        parallelism=benchmark.parallelism,
        probes=benchmark.probes,
        tree=benchmark.tree,
        details=benchmark.details,
        group=benchmark.group,
        info=benchmark.info,
    )


def _judged(
    benchmark: Benchmark,
    old: Measurement,
    new: Measurement,
    comparisons: int,
    changes: Sequence[Change] = (),
) -> Benchmark:
    decision = recorded.judge(old, new, benchmark.threshold or 0, comparisons)
    return replace(
        decision.applied_to(benchmark),
        checks=(decision.method,),
        old=old.value * decision.old_scale,
        old_samples=old.samples,
        changes=tuple(replace(part, old=part.old * decision.old_scale) for part in changes),
    )


def _layers(
    whole: Benchmark,
    old: Measurement,
    new: Measurement,
    changes: Sequence[Change],
    gate: Sequence[str],
) -> Iterator[Benchmark]:
    for change in changes:
        if change.old and change.new and _is_named(change.path, gate):
            sides = (old, change.old), (new, change.new)
            before, after = (replace(side, value=value, samples=(value,)) for side, value in sides)
            layer = replace(
                whole,
                id=f"{whole.id}::{change.path}",
                new=change.new,
                new_samples=(),
                tree=(),
                details=(),
            )
            yield _judged(layer, before, after, 1)


def _is_named(path: str, patterns: Sequence[str]) -> bool:
    return any(glob_matches(path, p) or glob_matches(path, f"*/{p}") for p in patterns)
