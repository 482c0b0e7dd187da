"""What speaks against a benchmark's first three claims, and the plain facts to go beside them."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_armprof.engine.targets import Target
from pytest_armprof.engine.trial import Trial
from pytest_armprof.engine.turns import LONG_RUN
from pytest_armprof.explain.environment import environment_changes
from pytest_armprof.gate.checks import Decision, NotCompared, Result, is_slower, settled
from pytest_armprof.gate.tails import is_tail
from pytest_armprof.gate.verdict import Claims, Flaw
from pytest_armprof.model import FIRST_TIME, TIME, Benchmark
from pytest_armprof.profiling.subjects import WHOLE
from pytest_armprof.units import listed, percent, quantity

SLACK = "The baseline has gone slack and would hide a slowdown; tighten it with --armprof-update."
_EACH_ITS_OWN = (
    "The test code changed, and neither version of it runs on both versions of the code. Each side "
    "ran its own, so they may have done different work."
)
_RESIZED = NotCompared(
    "it takes longer, but its size and the interface that it calls changed at once",
    "change one of them at a time, or if this is expected, let it through with --armprof-accept",
)


def claims_of(trial: Trial, target: Target, value: float, results: list[Result]) -> Claims:
    return Claims(
        own_world=tuple(_own_world(trial, target)),
        same_work=tuple(dict.fromkeys(_same_work(trial, target, any(map(is_slower, results[:1]))))),
        real_work=tuple(_real_work(trial, target, value)),
    )


def _own_world(trial: Trial, target: Target) -> Iterator[Flaw]:
    if trial.broken:
        yield trial.broken
    if target.pairs and (old := trial.plan.pairing.old) and old.caveat:
        yield old.caveat
    yield from trial.caveats
    yield from trial.usage.caveats


def _same_work(trial: Trial, target: Target, slower: bool) -> Iterator[Flaw]:
    group, matchup = target.group, trial.paired.matchup
    if group.old and len(group.old) != len(group.new):
        yield f"{_sum_of(target)} They are not as many, so they may not hold the same work."
    if not (matchup and target.partner and target.pairs):
        return
    if matchup.tests == "own" and trial.plan.question.uses_project:
        yield _EACH_ITS_OWN
        if slower and (trial.plan.pairing.resized or len(group.old) != len(group.new)):
            yield _RESIZED
    ours, theirs = target.own.call, target.partner.call
    if ours.function != theirs.function:
        yield (
            f"The old code cannot run the new test, so both sides ran the old one, which measures "
            f"{theirs.name} where the new one measures {ours.name}."
        )
    for visit in trial.paired.visits:
        yield from visit.caveats


def _real_work(trial: Trial, target: Target, value: float) -> Iterator[Flaw]:
    track, ending = target.own, trial.own.visits[0].ending
    if (
        target.metric == "peak_rss"
        and ending.child_files
        and not track.readings[0].waiting.is_command
    ):
        yield "The test starts other processes, whose memory counts only under profiler.command."
    if target.path != WHOLE or target.metric != TIME:
        return
    if kind := ending.lazy.get(track.call.key):
        yield (
            f"It returns a {kind} whose work is done outside the timed call, so a slowdown there "
            "is not seen. Consume it inside the call, as with list(...) or .result()."
        )
    if target.threshold > 2 * trial.plan.thresholds[TIME]:
        yield (
            "Its few calls take too little time to show a slowdown of under "
            f"{percent(target.threshold)}, so that is its limit. Give it more rounds or iterations."
        )
    if target.partner and target.partner.is_gated_on_first_call:
        return
    if track.first_call_stands_out and not track.pace.one_thread:
        first = min(reading.waiting.first_call for reading in track.readings)
        yield (
            f"The first call took {quantity(first)} and the rest {quantity(value)}. If it changes "
            "or caches its input, use profiler.run(..., setup=...) or once=True."
        )
    elif track.call.key in ending.cached:
        yield (
            "It is answered from a cache that is already warm, so a slowdown in the work that "
            "fills the cache is not seen. To time that, clear the cache in a setup function."
        )


def notes_on(
    benchmark: Benchmark, trial: Trial, target: Target, results: list[Result]
) -> Iterator[str]:
    yield from _how_it_was_measured(trial, target)
    yield from _what_it_was_matched_with(trial, target)
    plan, last = trial.plan, trial.own.visits[-1]
    if not plan.explains:
        return
    if benchmark.verdict == "improved" and not plan.pairing.named and plan.baseline:
        yield SLACK
    by_pairs = settled(results[0]) if results else None
    if (
        benchmark.method == "stored"
        and isinstance(by_pairs, Decision)
        and by_pairs.interval
        and by_pairs.finding != "unsure"
    ):
        difference = percent((by_pairs.ratio or 1) - 1, signed=True)
        yield (
            f"Side by side, the old and new code differ by {difference}, "
            "so look for the cause in what they share: packages, settings or data."
        )
    drifted = any(isinstance(result, Decision) and result.caveats for result in results)
    if benchmark.verdict == "regressed" or drifted:
        before = plan.baseline.environment if plan.baseline else {}
        if benchmark.method == "paired" and not drifted:
            before = trial.paired.visits[0].old_environment
        yield from environment_changes(before, last.ending.environment)
    if benchmark.verdict == "regressed" and trial.usage.changed:
        yield f"Of what it used, these changed: {listed(trial.usage.changed, 12)}."
    if target.pairs:
        yield from [f"Both sides share {listed(trial.usage.shared)}."] * bool(trial.usage.shared)
    if target.pairs and benchmark.verdict not in ("regressed", "uncompared") and trial.usage.data:
        yield f"Each side had its own version of {listed(trial.usage.data)}."
    is_counted = target.own.pace.rounds
    if benchmark.verdict == "ok" and not is_counted and 0 < benchmark.consecutive_calls < LONG_RUN:
        yield _rare_costs(benchmark.consecutive_calls)
    yield from trial.notes


def _rare_costs(calls: int) -> str:
    # Rounded down, so that many benchmarks share one line of the summary.
    rarer = "on only some calls" if calls < 8 else "less often than once in 8 calls"
    return f"It is too slow for a long run of calls, so a cost paid {rarer} could be missed."


def _how_it_was_measured(trial: Trial, target: Target) -> Iterator[str]:
    track, visits = target.own, trial.paired.visits
    if track.pace.one_thread:
        yield "Native threads were short of cores, so BLAS and OpenMP got one on each side."
    elif not track.pairs and track.is_crowded:
        yield "Native threads were short of cores; --armprof-threads=1 would steady it."
    for name, reason in track.readings[0].waiting.unavailable.items():
        yield from [f"{reason}."] * (name in trial.plan.instruments)
    if why := next(filter(None, (visit.one_at_a_time for visit in visits)), None):
        yield f"{why}, so the sides ran one at a time."
    if is_tail(target.metric) and target.processes:
        yield f"It is of {target.processes[0].single_calls} single calls in each process."
    if target.metric == FIRST_TIME:
        yield "On both sides the first call does work that the rest do not, so it is gated too."
    if target.pairs and (shared := {name for visit in visits for name in visit.loaded.shared}):
        yield f"Both sides share {listed(sorted(shared))}."


def _what_it_was_matched_with(trial: Trial, target: Target) -> Iterator[str]:
    plan, group, matchup = trial.plan, target.group, trial.paired.matchup
    baseline, function = plan.baseline, plan.test.id.partition("[")[0]
    if baseline and baseline.test.partition("[")[0] != function:
        yield f"It was matched with {baseline.test}."
    if group.old != group.new and len(group.old) == len(group.new):
        yield _sum_of(target)
    if not (matchup and target.pairs):
        return
    yield from plan.pairing.notes
    if plan.pairing.old and plan.pairing.old.note:
        yield plan.pairing.old.note
    if target.path == WHOLE and target.own.pace.by_scopes:
        yield "The change added or removed a scope, so the whole test is gated too."
    if matchup.tests == "old":
        yield "The old code cannot run the new test code, so both sides ran the old."
    elif plan.pairing.edited and matchup.tests == "new":
        yield "The benchmark was edited, so both sides ran the new one."
    elif plan.pairing.edited and not plan.question.uses_project:
        yield "It was edited, and uses nothing outside the test code, so each side ran its own."


def _sum_of(target: Target) -> str:
    old, new = (listed(map(repr, paths)) for paths in (target.group.old, target.group.new))
    if len(target.group.old) == len(target.group.new) == 1:
        return f"The scope or kernel {new} was matched with {old}."
    return f"Scopes were renamed, so the sum of {new} is gated against that of {old}."
