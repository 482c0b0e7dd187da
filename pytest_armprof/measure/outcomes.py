"""Turning a test's evidence into its benchmarks, and into the baseline to store."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from statistics import median

from pytest_armprof.gate import paired, stored
from pytest_armprof.gate.decision import Decision
from pytest_armprof.gate.statistics import estimate
from pytest_armprof.measure.evidence import Evidence, Target, Unit, names_path
from pytest_armprof.measure.messages import WHOLE_TEST
from pytest_armprof.measure.notes import notes_on
from pytest_armprof.measure.samples import paths_of
from pytest_armprof.measure.settings import Settings
from pytest_armprof.model import (
    TIME,
    Baseline,
    Benchmark,
    Change,
    Code,
    Measurement,
    Profile,
    Span,
    Stats,
    walk,
)
from pytest_armprof.profiling.profiler import in_detail_mode
from pytest_armprof.profiling.subjects import WHOLE, summarise


@dataclass(frozen=True)
class Outcome:
    """Everything that the ordinary run of a test needs from the measuring of it."""

    benchmarks: tuple[Benchmark, ...] = ()
    calls: dict[str, Stats] = field(default_factory=dict)
    baseline: Baseline | None = None
    timeline: tuple[Span, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)
    error: str | None = None
    fatal: bool = False
    worker_failure: str = ""


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def outcome_of(evidence: Evidence, code: Code | None) -> Outcome:
    error = evidence.error or _unrepeatable(evidence) or _unmatched_gate(evidence)
    if error:
        return Outcome(error=error, fatal=evidence.fatal)
    targets = evidence.targets()
    measured = [stored.combine(evidence.processes(unit, target)) for unit, target in targets]
    baseline = None
    if evidence.settings.mode == "update" and measured:
        test, machine = evidence.test, evidence.machine
        baseline = Baseline(
            test.id, timestamp(), machine, tuple(measured), test.body, code, evidence.environment
        )
    units = evidence.units.values()
    return Outcome(
        benchmarks=tuple(
            _benchmark(evidence, unit, target, measurement)
            for (unit, target), measurement in zip(targets, measured, strict=True)
        ),
        calls={unit.key: _call_stats(unit) for unit in units if unit.key != WHOLE_TEST},
        baseline=baseline,
        timeline=tuple(span for unit in units for span in unit.samples[-1].profile.timeline),
        environment=evidence.environment,
        worker_failure=evidence.worker_failure,
    )


def _unrepeatable(evidence: Evidence) -> str | None:
    for unit in evidence.units.values():
        seen_once = (
            len(evidence.processes(unit, t)) == 1 < len(unit.samples) for t in unit.targets
        )
        if not unit.targets or any(seen_once):
            return (
                "its scopes differ from one run to the next; give them fixed names, and do not put "
                "them inside anything that is cached"
            )
    return None


def _unmatched_gate(evidence: Evidence) -> str | None:
    paths = [(unit, path) for unit in evidence.units.values() for path in unit.samples[0].paths()]
    for pattern in evidence.test.gate:
        if not any(path and names_path(pattern, unit, path) for unit, path in paths):
            known = ", ".join([path for _, path in paths if path][:12]) or "none"
            return f"gate={pattern!r} matches no scope or kernel; this test has: {known}"
    return None


def _call_stats(unit: Unit) -> Stats:
    times = [time for sample in unit.samples for time in sample.series(WHOLE)]
    return summarise(unit.name, times, unit.samples[-1].iterations)


def _benchmark(evidence: Evidence, unit: Unit, target: Target, measured: Measurement) -> Benchmark:
    by_pairs, by_record = evidence.paired_decision(target), evidence.stored_decision(unit, target)
    profile = in_detail_mode(_profile(unit, target), evidence.settings.detail_mode)
    benchmark = Benchmark(
        target.id,
        "new",
        None,
        None,
        None,
        test=evidence.test.id,
        metric=target.metric,
        unit=measured.unit,
        checks=tuple(decision.method for decision in (by_pairs, by_record) if decision),
        threshold=target.threshold,
        budget=target.budget,
        new=measured.value,
        new_samples=measured.samples,
        cpu_share=measured.cpu_share,
        spread=measured.spread,
        parallelism=measured.parallelism,
        tree=profile.tree,
        details=profile.details,
    )
    record_fails = by_record is not None and by_record.verdict == "regressed"
    if by_pairs and (by_pairs.verdict == "regressed" or not record_fails):
        benchmark = _by_pairs(benchmark, by_pairs, evidence, unit, target)
    elif by_record:
        benchmark = _by_record(benchmark, by_record, evidence, target, measured)
    notes = (*benchmark.notes, *notes_on(benchmark, evidence, unit, target), *evidence.notes)
    benchmark = with_budget(replace(benchmark, notes=notes), measured.value)
    benchmark = replace(benchmark, probes=stored.probes_at(measured, benchmark.new or 1))
    if evidence.settings.mode == "noise":
        pairs = evidence.pairs(unit, target.path, target.metric)
        return replace(benchmark, detectable=paired.smallest_detectable(pairs) if pairs else None)
    # What the old code lacks was added by the change; what it could not run was not.
    added = bool(evidence.settings.against) and evidence.why_not_paired is None
    return apply_policy(benchmark, evidence.settings, added=added)


def apply_policy(benchmark: Benchmark, settings: Settings, *, added: bool = False) -> Benchmark:
    if settings.mode == "update":
        accepted = benchmark.verdict == "regressed" and not benchmark.over_budget
        return replace(benchmark, failed=benchmark.over_budget, accepted=accepted)
    return settings.policy.apply(benchmark, added=added)


def label_of(baseline: Baseline | None) -> str | None:
    return f"the baseline of {baseline.recorded[:10]}" if baseline else None


def with_budget(benchmark: Benchmark, best: float) -> Benchmark:
    if (budget := benchmark.budget) is None:
        return benchmark
    benchmark = replace(
        benchmark, checks=(*(c for c in benchmark.checks if c != "direct"), "direct")
    )
    if best > budget:
        return replace(benchmark, verdict="regressed", method="direct", new=best)
    if benchmark.verdict == "new":
        return replace(benchmark, verdict="ok", method="direct")
    return benchmark


def _by_pairs(
    benchmark: Benchmark, decision: Decision, evidence: Evidence, unit: Unit, target: Target
) -> Benchmark:
    path, metric, mean = target.path, target.metric, decision.summed
    old, new = (
        tuple(s.value(path, metric, mean=mean) for s in side)
        for side in zip(*unit.pairs, strict=True)
    )
    by_record = evidence.stored_decision(unit, target, strictly=True)
    return replace(
        decision.applied_to(benchmark),
        against=evidence.old.tree.label if evidence.old else None,
        pairs=len(unit.pairs),
        # The machine drifts between pairs, so the two medians need not show the paired ratio.
        old=median(new) / decision.ratio,
        new=median(new),
        old_samples=old,
        new_samples=new,
        detectable=by_record.detectable if by_record else None,
        changes=_paired_changes(evidence, unit, target, mean),
        functions=unit.functions if metric == TIME and decision.verdict == "regressed" else (),
    )


def _paired_changes(
    evidence: Evidence, unit: Unit, target: Target, mean: bool
) -> tuple[Change, ...]:
    prefix = f"{target.path}/" if target.path else ""
    before, after = (sample.parts(target.path, target.metric) for sample in unit.pairs[0])
    changes = []
    for name in after | before:
        old, new = (
            median(sample.value(prefix + name, target.metric, mean=mean) for sample in side)
            for side in zip(*unit.pairs, strict=True)
        )
        pairs = evidence.pairs(unit, prefix + name, target.metric)
        if len(pairs) > 1 and old and new:
            ratio = estimate([pair.summed if mean else pair.typical for pair in pairs])
            changes.append(Change(name, new / math.exp(ratio.centre), new, ratio.ratio_interval()))
        else:
            changes.append(Change(name, old, new))
    return tuple(changes)


def _by_record(
    benchmark: Benchmark, decision: Decision, evidence: Evidence, target: Target, new: Measurement
) -> Benchmark:
    old = evidence.recorded(target)
    assert old is not None
    if evidence.settings.mode == "update":
        # An update shows the very value that it replaces, and the one that it stores.
        ratio, allowance = new.value / old.value, 1 + (decision.detectable or 0)
        interval = ratio / allowance, ratio * allowance
        decision = Decision(decision.verdict, "stored", ratio, interval, decision.detectable)
    # Scaled, or on a slower machine the largest part would always seem to have grown.
    before = old.value * decision.old_scale
    after = before * decision.ratio
    changes = (
        Change(
            path,
            old.parts.get(path, 0) * before / old.value,
            new.parts.get(path, 0) * after / new.value,
        )
        for path in new.parts | old.parts
    )
    return replace(
        decision.applied_to(benchmark),
        against=label_of(evidence.baseline),
        old=before,
        new=after,
        old_samples=old.samples,
        changes=tuple(changes),
    )


def _profile(unit: Unit, target: Target) -> Profile:
    sample = unit.samples[-1]
    tree = sample.tree()
    if unit.key != WHOLE_TEST and not (tree and (tree[0].children or tree[0].counters)):
        tree = (_call_stats(unit),)
    if node := paths_of(tree).get(target.path):
        tree = (node,)
    guids = {node.guid for _, node in walk(tree)}
    return Profile(tree, tuple(item for item in sample.profile.details if item.guid in guids))
