"""Finding the benchmarks in a test's records, each with its counterpart and its samples."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pytest_armprof.engine.plan import Plan
from pytest_armprof.engine.planner import ADDED
from pytest_armprof.engine.records import Record, Track
from pytest_armprof.engine.samples import Sample, log_ratios
from pytest_armprof.gate import matching, stored
from pytest_armprof.gate.budget import Limit
from pytest_armprof.gate.checks import NotCompared, Pair, Samples
from pytest_armprof.gate.matching import Group
from pytest_armprof.gate.policy import glob_matches
from pytest_armprof.model import FIRST_TIME, TIME, Measurement, parent_in
from pytest_armprof.profiling.subjects import WHOLE

# A process gives one sample of a first call, and not in turn with the other side's.
_LEAST_FOR_FIRST_CALL = 0.25
# Cold caches and page faults move a few calls by this much, in one direction for a whole run.
_COLD_JITTER = 5e4


@dataclass(frozen=True)
class Target:
    """One benchmark: a metric at a path in a track, where that path may be a sum of scopes."""

    id: str
    path: str
    metric: str
    group: Group
    # The new test on the new code; and the track that is paired, which is usually the same.
    own: Track
    partner: Track | None
    budget: float | None
    # Why it has no more pairs, if pairing was asked for.
    refusal: NotCompared | None
    recorded: Measurement | None
    is_exact: bool
    threshold: float
    # Whether a budget is all that it is held to.
    is_only_budgeted: bool = False

    @property
    def size(self) -> float:
        return self.own.readings[0].waiting.size

    @cached_property
    def processes(self) -> list[Sample]:
        ours = [s for s in self.own.samples if any(map(s.has, self.group.new))]
        samples = ours or (self.partner.samples if self.partner else [])
        joined = (sample.joined(self.path, self.group.new) for sample in samples)
        return [sample for sample in joined if sample.has(self.path, self.metric)]

    @cached_property
    def pairs(self) -> list[tuple[Sample, Sample]]:
        pairs = self.partner.pairs if self.partner and self.group.old else []
        joined = (
            (old.joined(self.path, self.group.old), new.joined(self.path, self.group.new))
            for old, new in pairs
        )
        return [pair for pair in joined if all(s.has(self.path, self.metric) for s in pair)]

    @cached_property
    def samples(self) -> Samples:
        path, metric = self.path, self.metric
        pairs = (new.paired_with(old, path, metric) for old, new in self.pairs)
        if self.is_exact:
            each = (log_ratios(*(s.series(path, metric) for s in both)) for both in self.pairs)
            pairs = (Pair(change, change) for changes in each for change in changes)
        processes = (sample.measurement(path, metric) for sample in self.processes)
        return Samples(tuple(processes), tuple(filter(None, pairs)), exact=self.is_exact)


class Targets:
    """The benchmarks of one test, and what the old code or the baseline had besides."""

    def __init__(self, plan: Plan, own: Record, paired: Record) -> None:
        self._plan, self._paired = plan, paired
        baseline, calls = plan.baseline, [track.call for track in own.tracks]
        stored_before = (baseline.benchmarks, baseline.test) if baseline else ((), "")
        renamed = matching.under_new_ids(*stored_before, calls, plan.test.id)
        self._recorded = {measured.id: measured for measured in renamed}
        self._used: set[str] = set()
        old_tests = {track.call: track for track in paired.tracks}
        matched = matching.calls([*old_tests], calls, same_code=own is paired)
        lost = [*matched.gone, *(paired.visits[0].gone if paired.visits else ())]
        self.gone = [self._id_of_lost(call.name, call.key) for call in lost]
        self.all: list[Target] = []
        for track in own.tracks:
            call = track.call if own is paired else matched.old_of.get(track.call)
            self.all += self._of(track, old_tests[call] if call else None)
        if not any(track.pairs for track in paired.tracks) and not plan.pairing.named:
            gated = (m.id for m in renamed if m.metric in plan.thresholds and not plan.stores)
            self.gone = [identity for identity in gated if identity not in self._used]

    @cached_property
    def sizes(self) -> dict[str, list[Target]]:
        """By the id of a call's largest size, all of its sizes in order."""
        families: dict[str, list[Target]] = {}
        for target in sorted(self.all, key=lambda target: target.size):
            if target.size and (target.path, target.metric) == (WHOLE, TIME):
                families.setdefault(target.own.readings[0].waiting.family, []).append(target)
        return {
            sizes[-1].id: sizes for sizes in families.values() if sizes[0].size < sizes[-1].size
        }

    def _id_of_lost(self, name: str, key: str) -> str:
        return f"{self._plan.test.id}::{key or name}"

    def _of(self, own: Track, partner: Track | None) -> Iterator[Target]:
        plan, base = self._plan, matching.id_of(self._plan.test.id, own.call)
        groups = self._groups(own, partner, base)
        self.gone += [_id(base, path) for group in groups if not group.new for path in group.old]
        is_paired = partner is not None and bool(partner.pairs)
        refusal = partner.refusal if partner else self._paired.refusal or ADDED
        thresholds = plan.thresholds
        if own.pace.rounds:
            # By the old side, or a slowdown would tighten its own limit.
            first = partner.pairs[0][0] if partner and partner.pairs else own.samples[0]
            timed = sum(first.series(WHOLE)) * first.iterations * own.readings[0].waiting.calls
            thresholds[TIME] = max(thresholds[TIME], round(_COLD_JITTER / max(timed, 1), 2))
        if partner and partner.is_gated_on_first_call and own.samples[0].has(WHOLE, FIRST_TIME):
            thresholds[FIRST_TIME] = max(thresholds[TIME], _LEAST_FOR_FIRST_CALL)
        gated: list[Target] = []
        for metric, threshold in thresholds.items():
            found = []
            for group in (group for group in groups if group.new):
                path = matching.name_of_sum(group.new)
                target = Target(
                    _id(base, path, metric),
                    path,
                    metric,
                    group,
                    own,
                    partner,
                    self._budget(own, group.new, metric),
                    (ADDED if is_paired and not group.old else refusal) or plan.pairing.refusal,
                    self._recorded_as(base, group, metric),
                    metric in plan.settings.simulated,
                    threshold,
                )
                found.append(target)
            # An instrument need not reach every kernel, but one that reached nothing must show.
            gated += [target for target in found if target.processes] or found[:1]
        yield from gated
        yield from self._only_budgeted(own, base, gated)

    def _budget(self, track: Track, paths: Sequence[str], metric: str) -> float | None:
        limits = [limit for limit in self._plan.test.budget if (limit.metric or TIME) == metric]
        fitting = (b.amount for b in limits if any(holds_for(b, track, path) for path in paths))
        return min(fitting, default=None)

    def _only_budgeted(self, track: Track, base: str, gated: list[Target]) -> Iterator[Target]:
        covered = {(path, target.metric) for target in gated for path in target.group.new}
        plan, paths = self._plan, track.samples[0].paths()
        for metric, path in itertools.product(plan.decided_on if plan.test.budget else (), paths):
            if (path, metric) not in covered and (budget := self._budget(track, [path], metric)):
                about = _id(base, path, metric), path, metric, Group((), (path,)), track, None
                is_exact = metric in plan.settings.simulated
                yield Target(*about, budget, None, None, is_exact, plan.thresholds[TIME], True)

    def _groups(self, own: Track, partner: Track | None, base: str) -> list[Group]:
        ours = self._gated(own, own.samples[0])
        if partner and partner.pairs:
            before, after = (self._gated(own, sample) for sample in partner.pairs[0])
        else:
            before, after = self._recorded_paths(own, base), ours
        groups = [*matching.scopes(before[0], after[0]), *matching.scopes(before[1], after[1])]
        if partner and partner.pairs and self._paired.matchup:
            # Work may have come or gone with a scope, or only its name. The whole test tells which.
            appeared = any(not (g.old and g.new) for g in matching.scopes(before[0], after[0]))
            if (appeared and self._paired.matchup.tests != "own") or after[0] == [WHOLE]:
                groups = [g for g in groups if WHOLE not in (*g.old, *g.new)]
                groups.insert(0, Group((WHOLE,), (WHOLE,)))
        covered = {path for group in groups for path in group.new}
        return groups + [Group((), (p,)) for p in (*ours[0], *ours[1]) if p not in covered]

    def _gated(self, track: Track, sample: Sample) -> tuple[list[str], list[str]]:
        """The outermost paths, and the others that the test's marker names."""
        outermost = sample.outermost
        return outermost, [
            path for path in sample.paths() if path not in outermost and self._is_named(track, path)
        ]

    def _recorded_paths(self, track: Track, base: str) -> tuple[list[str], list[str]]:
        if self._plan.stores:
            return [], []
        timed = (m.id for m in self._recorded.values() if m.metric == TIME)
        paths = [i.removeprefix(f"{base}::") for i in timed if i.startswith(f"{base}::")]
        outermost = [WHOLE] * (base in self._recorded)
        if track.pace.by_scopes:
            outermost = [path for path in paths if not parent_in(paths, path)]
        return outermost, [p for p in paths if p not in outermost and self._is_named(track, p)]

    def _is_named(self, track: Track, path: str) -> bool:
        return any(names_path(pattern, track, path) for pattern in self._plan.test.gate)

    def _recorded_as(self, base: str, group: Group, metric: str) -> Measurement | None:
        for paths in (group.old, group.new):
            ids = [_id(base, path, metric) for path in paths]
            if ids and all(identity in self._recorded for identity in ids):
                self._used.update(ids)
                return stored.total([self._recorded[i] for i in ids], "", paths)
        return None


def holds_for(limit: Limit, track: Track, path: str) -> bool:
    outermost = track.samples[0].outermost
    if not limit.path:
        return path in outermost
    if path == WHOLE:
        return path in outermost and glob_matches(track.readings[0].waiting.name, limit.path)
    return names_path(limit.path, track, path)


def names_path(pattern: str, track: Track, path: str) -> bool:
    under_call = f"{track.readings[0].waiting.name}/{path}"
    return bool(path) and (glob_matches(path, pattern) or glob_matches(under_call, pattern))


def measurement_of(target: Target) -> Measurement:
    """What a baseline stores for it."""
    processes: Sequence[Measurement] = target.samples.processes
    best = min(zip(processes, target.processes, strict=True), key=lambda both: both[0].value)[1]
    parts = best.parts(target.path, target.metric)
    call, counted = target.own.call, bool(target.own.pace.rounds)
    return replace(stored.combine(processes), id=target.id, parts=parts, call=call, counted=counted)


def _id(base: str, path: str, metric: str = TIME) -> str:
    return base + (f"::{path}" if path else "") + ("" if metric == TIME else f" ({metric})")
