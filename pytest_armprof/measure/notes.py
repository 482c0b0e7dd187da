"""What a reader should know beside a verdict: checks that were missed, and likely causes."""

from __future__ import annotations

from pytest_armprof.measure.evidence import Evidence, Target, Unit
from pytest_armprof.model import TIME, Benchmark
from pytest_armprof.profiling.subjects import WHOLE
from pytest_armprof.units import percent, quantity

# A first call is slower for innocent reasons too, but seldom by this much.
_UNLIKE_THE_REST = 10
_NOTICEABLE = 5e5

SLACK = "The baseline has gone slack and would hide a slowdown; tighten it with --armprof-update."


def notes_on(benchmark: Benchmark, evidence: Evidence, unit: Unit, target: Target) -> list[str]:
    notes = []
    if unit.pace.one_thread:
        notes.append("Native threads were short of cores, so BLAS and OpenMP got one on each side.")
    elif unit.is_crowded and not unit.pairs:
        notes.append("Native threads were short of cores; --armprof-threads=1 would steady it.")
    if evidence.settings.mode == "gate":
        notes += _why_checks_were_missed(evidence, target, benchmark)
        notes += _what_the_other_check_saw(evidence, unit, target, benchmark)
        if benchmark.verdict == "improved" and not evidence.settings.against:
            notes.append(SLACK)
    if benchmark.verdict == "regressed" and evidence.settings.mode == "gate":
        by_pairs, baseline = benchmark.method == "paired", evidence.baseline
        before = evidence.old_environment if by_pairs or not baseline else baseline.environment
        notes += _environment_changes(before, evidence.environment)
    if unit.pace.repeats_first_call and target.path == WHOLE and target.metric == TIME:
        first, rest = unit.pace.first_call, benchmark.new or 0
        if first > max(_UNLIKE_THE_REST * rest, _NOTICEABLE) and not unit.pace.one_thread:
            notes.append(
                f"The first call took {quantity(first)} and the rest {quantity(rest)}. If it "
                "changes or caches its input, use profiler.run(..., setup=...) for fresh input."
            )
    return notes


def _why_checks_were_missed(evidence: Evidence, target: Target, benchmark: Benchmark) -> list[str]:
    if "paired" in benchmark.checks:
        return []
    notes = [f"Not paired: {evidence.why_not_paired}."] if evidence.why_not_paired else []
    baseline = evidence.baseline
    if baseline and baseline.machine.name != evidence.machine.name:
        notes.append(
            f"The stored times are from another class of machine, {baseline.machine.name}."
        )
    elif not evidence.recorded(target) and not evidence.settings.against:
        notes.append("There is no baseline for it.")
    elif not notes:
        notes.append("The old code has no such benchmark.")
    return notes


def _what_the_other_check_saw(
    evidence: Evidence, unit: Unit, target: Target, benchmark: Benchmark
) -> list[str]:
    by_pairs = evidence.paired_decision(target)
    by_record = evidence.stored_decision(unit, target, strictly=True)
    if not by_pairs or not by_record or by_pairs.verdict == "regressed":
        return []
    if benchmark.method == "stored":
        difference = percent(by_pairs.ratio - 1, signed=True)
        return [
            f"Side by side, the old and new code differ by {difference}, "
            "so look for the cause in what they share: packages, settings or data."
        ]
    if by_record.verdict == "regressed" and evidence.baseline:
        changes = _environment_changes(evidence.baseline.environment, evidence.environment)
        slower = percent(by_record.ratio - 1)
        return [
            f"Both sides ran {slower} slower than the stored time; drift could explain it.",
            *changes,
        ]
    return []


def _environment_changes(old: dict[str, str], new: dict[str, str]) -> list[str]:
    changed = [
        f"{k} {old[k]} -> {new[k]}" for k in sorted(old.keys() & new.keys()) if old[k] != new[k]
    ]
    return [f"The environment differs: {', '.join(changed)}."] if changed else []
