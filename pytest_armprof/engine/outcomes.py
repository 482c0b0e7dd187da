"""Turning a finished trial into its benchmarks, and into the baseline to store."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from statistics import median

from pytest_armprof.engine.claims import claims_of, notes_on
from pytest_armprof.engine.records import Track
from pytest_armprof.engine.samples import Sample, pair_of, paths_of
from pytest_armprof.engine.targets import Target, holds_for, measurement_of, names_path
from pytest_armprof.engine.trial import Trial
from pytest_armprof.estimates import estimate
from pytest_armprof.explain import attribution, details, operators
from pytest_armprof.explain.environment import threads_used
from pytest_armprof.gate import stored, verdict
from pytest_armprof.gate.checks import Decision, Result, settled
from pytest_armprof.gate.tails import is_tail
from pytest_armprof.model import (
    TIME,
    WHOLE_TEST,
    Baseline,
    Benchmark,
    Change,
    Code,
    Curve,
    Machine,
    Measurement,
    Profile,
    Signature,
    Span,
    walk,
)
from pytest_armprof.profiling.profiler import in_detail_mode
from pytest_armprof.profiling.subjects import WHOLE, Timings
from pytest_armprof.units import quantity


@dataclass(frozen=True)
class CallResult:
    call: Signature
    timings: Timings


@dataclass(frozen=True)
class Outcome:
    """Everything that the ordinary run of a test needs from the measuring of it."""

    benchmarks: tuple[Benchmark, ...] = ()
    calls: tuple[CallResult, ...] = ()
    # The ids of the test's benchmarks that only the old code or the baseline has.
    gone: tuple[str, ...] = ()
    baseline: Baseline | None = None
    timeline: tuple[Span, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)
    error: str | None = None
    fatal: bool = False
    worker_failure: str = ""
    # What the test's own comparisons found.
    remarks: tuple[str, ...] = ()


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def label_of(baseline: Baseline | None) -> str | None:
    return f"the baseline of {baseline.recorded[:10]}" if baseline else None


def outcome_of(trial: Trial, machine: Machine, code: Code | None, lent: dict[str, str]) -> Outcome:
    if trial.error:
        return Outcome(error=trial.error.error, fatal=trial.error.fatal)
    if error := _unrepeatable(trial) or _unmatched_gate(trial) or _unmeasured_budget(trial):
        return Outcome(error=error)
    plan, tracks = trial.plan, trial.own.tracks
    if not trial.own.visits:
        return Outcome()
    benchmarks = [_benchmark(trial, target, results) for target, results in trial.results]
    benchmarks = _with_curves(benchmarks, trial)
    ending, test, baseline = trial.own.visits[-1].ending, trial.steady_test, None
    if plan.stores and benchmarks and all(b.verdict != "uncompared" for b in benchmarks):
        measured = tuple(measurement_of(t) for t, _ in trial.results if not t.is_only_budgeted)
        about = test.body, code, ending.environment, plan.question.digest, test.values, test.inputs
        baseline = Baseline(
            test.id, timestamp(), machine, measured, *about, plan.question.cases, lent
        )
    return Outcome(
        benchmarks=tuple(map(plan.settings.policy.apply, benchmarks)),
        calls=tuple(CallResult(t.call, _timings(t)) for t in tracks if t.call.key != WHOLE_TEST),
        gone=(*trial.targets.gone, *(f"{test.id}::{name}" for name in trial.dropped)),
        baseline=baseline,
        timeline=tuple(span for track in tracks for span in track.samples[-1].profile.timeline),
        environment=ending.environment,
        worker_failure=ending.reason,
    )


def _with_curves(benchmarks: list[Benchmark], trial: Trial) -> list[Benchmark]:
    by_id = {benchmark.id: benchmark for benchmark in benchmarks}
    for largest, targets in trial.targets.sizes.items():
        old = tuple(by_id[target.id].old or 0 for target in targets)
        new = tuple(by_id[target.id].new or 0 for target in targets)
        if all(new):
            curve = Curve(tuple(target.size for target in targets), new, old * all(old))
            by_id[largest] = replace(by_id[largest], curve=curve)
    return [by_id[benchmark.id] for benchmark in benchmarks]


def _unrepeatable(trial: Trial) -> str | None:
    for track in trial.own.tracks:
        first, *later = track.samples
        once = (later and not any(s.has(path) for s in later) for path in first.outermost)
        if not first.outermost or any(once):
            return (
                "its scopes differ from one run to the next; give them fixed names, and do not put "
                "them inside anything that is cached"
            )
    return None


def _unmatched_gate(trial: Trial) -> str | None:
    paths = [(track, path) for track in trial.own.tracks for path in track.samples[0].paths()]
    for pattern in trial.plan.test.gate:
        if not any(names_path(pattern, track, path) for track, path in paths):
            known = ", ".join([path for _, path in paths if path][:12]) or "none"
            return f"gate={pattern!r} matches no scope or kernel; this test has: {known}"
    return None


def _unmeasured_budget(trial: Trial) -> str | None:
    tracks = trial.own.tracks
    paths = [(track, path) for track in tracks for path in track.samples[0].paths()]
    for limit in trial.plan.test.budget if tracks else ():
        counters = (sample.counters.get(limit.metric) for t in tracks for sample in t.samples)
        is_time = not limit.metric or is_tail(limit.metric)
        if not all(map(limit.fits, ["ns"] if is_time else (c.unit for c in counters if c))):
            return (
                f"the budget of {quantity(limit.amount, limit.unit)} is in a unit that was not "
                "measured; name one instrument that counts in it, as in "
                "budget={'peak_rss': '64MiB'} or budget={'cycles': '100000 cycles'}"
            )
        if not any(holds_for(limit, track, path) for track, path in paths):
            known = ", ".join([path for _, path in paths if path][:12]) or "none"
            return (
                f"the budget for {limit.path!r} matches no call, scope, kernel, percentile or "
                f"instrument; this test's scopes are: {known}"
            )
    return None


def _timings(track: Track) -> Timings:
    times = [time for sample in track.samples for time in sample.series(WHOLE)]
    return Timings(tuple(times), track.samples[-1].iterations)


def _benchmark(trial: Trial, target: Target, results: list[Result]) -> Benchmark:
    plan = trial.plan
    benchmark = replace(
        verdict.unjudged(target.id, plan.test.id),
        metric=target.metric,
        threshold=target.threshold,
        budget=target.budget,
        call=target.own.call,
    )
    if not target.processes:
        return verdict.conclude(benchmark, results, claims_of(trial, target, math.inf, results))
    measured = measurement_of(target)
    profile = in_detail_mode(_profile(target), plan.settings.detail_mode)
    environment, one_thread = trial.own.visits[-1].ending.environment, target.own.pace.one_thread
    benchmark = replace(
        benchmark,
        unit=measured.unit,
        new=measured.value,
        new_samples=measured.samples,
        cpu_share=measured.cpu_share,
        spread=measured.spread,
        parallelism=measured.parallelism,
        threads=threads_used(environment, profile.details, limited_to_one=one_thread),
        tree=profile.tree,
        details=profile.details,
    )
    decision = verdict.deciding(results)
    if decision and decision.method == "paired":
        benchmark = _by_pairs(benchmark, decision, trial, target)
        limits = (a.detectable for a in map(settled, results) if isinstance(a, Decision))
        benchmark = replace(benchmark, detectable=next(filter(None, limits), None))
    elif decision and target.recorded:
        known = _details(trial, target, target.own.samples[-1])
        benchmark = _by_record(benchmark, decision, target.recorded, measured, known)
        benchmark = replace(benchmark, against=label_of(plan.baseline))
    benchmark = verdict.conclude(
        benchmark, results, claims_of(trial, target, measured.value, results)
    )
    notes = dict.fromkeys([*benchmark.notes, *notes_on(benchmark, trial, target, results)])
    probes = stored.probes_at(measured, benchmark.new or 1)
    return _explained(replace(benchmark, notes=tuple(notes), probes=probes), trial, target)


def _explained(benchmark: Benchmark, trial: Trial, target: Target) -> Benchmark:
    track, old, new = target.partner, benchmark.old, benchmark.new
    is_slower = (benchmark.verdict, benchmark.method, benchmark.metric) == (
        "regressed",
        "paired",
        TIME,
    )
    if not (is_slower and track and old and new and old < new and track.call.key in trial.findings):
        return benchmark
    if target.path != WHOLE:
        ratios = (pair.summed for both in track.pairs if (pair := pair_of(*both, WHOLE)))
        new = median(sample.value(WHOLE, mean=True) for _, sample in track.pairs)
        old = min(new / math.exp(median(ratios)), new - ((benchmark.new or 0) - old))
    return attribution.explained(benchmark, trial.findings[track.call.key], old, new)


def _by_pairs(benchmark: Benchmark, decision: Decision, trial: Trial, target: Target) -> Benchmark:
    old, new = (
        tuple(sample.value(target.path, target.metric, mean=decision.summed) for sample in side)
        for side in zip(*target.pairs, strict=True)
    )
    # The machine drifts between pairs, so the two medians need not show the paired ratio.
    shown = median(new) / (decision.ratio or 1) if median(old) and median(new) else median(old)
    longest_run = max(sample.consecutive_calls for _, sample in target.pairs)
    return replace(
        benchmark,
        against=trial.plan.pairing.old.tree.label if trial.plan.pairing.old else None,
        pairs=len(target.pairs),
        consecutive_calls=longest_run if target.metric == TIME else 0,
        old=shown,
        new=median(new),
        old_samples=old,
        new_samples=new,
        changes=_paired_changes(trial, target, decision.summed),
    )


def _details(trial: Trial, target: Target, sample: Sample) -> dict[str, details.Details]:
    if trial.plan.settings.detail_mode == "events-only":
        return {}
    return details.by_path(paths_of(sample.profile.tree), sample.profile.details, target.path)


def _paired_changes(trial: Trial, target: Target, mean: bool) -> tuple[Change, ...]:
    prefix, metric = f"{target.path}/" if target.path else "", target.metric
    old_parts, new_parts = (sample.parts(target.path, metric) for sample in target.pairs[0])
    old_details, new_details = (_details(trial, target, sample) for sample in target.pairs[0])
    changes = []
    for match in operators.matches(old_parts, new_parts, old_details, new_details):
        old_path, new_path = prefix + (match.old_path or ""), prefix + match.path
        olds = (sample.value(old_path, metric, mean=mean) for sample, _ in target.pairs)
        news = (sample.value(new_path, metric, mean=mean) for _, sample in target.pairs)
        old, new = median(olds) if match.old_path else 0, median(news) if match.new_path else 0
        found = [pair_of(*both, new_path, metric, old_path) for both in target.pairs]
        if old and new and len(pairs := [*filter(None, found)]) > 1:
            ratio = estimate([pair.summed if mean else pair.typical for pair in pairs])
            changes.append(match.change(new / math.exp(ratio.centre), new, ratio.ratio_interval()))
        else:
            changes.append(match.change(old, new))
    return tuple(changes)


def _by_record(
    benchmark: Benchmark,
    decision: Decision,
    old: Measurement,
    new: Measurement,
    new_details: dict[str, details.Details],
) -> Benchmark:
    """The parts are scaled as the values that decided were."""
    before, after = (decision.old or 0) / (old.value or 1), (decision.new or 0) / (new.value or 1)
    changes = operators.changes(old.parts, new.parts, {}, new_details)
    scaled = (replace(part, old=part.old * before, new=part.new * after) for part in changes)
    return replace(benchmark, old_samples=old.samples, changes=tuple(scaled))


def _profile(target: Target) -> Profile:
    sample = target.own.samples[-1]
    tree = sample.tree
    if target.own.call.key != WHOLE_TEST and not (tree and (tree[0].children or tree[0].counters)):
        tree = (_timings(target.own).stats(target.own.readings[0].waiting.name),)
    if node := paths_of(tree).get(target.path):
        tree = (node,)
    guids = {node.guid for _, node in walk(tree)}
    return Profile(tree, tuple(item for item in sample.profile.details if item.guid in guids))
