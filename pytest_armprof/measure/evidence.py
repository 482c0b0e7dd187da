"""What has been measured of one test so far, and the decisions that follow from it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from pytest_armprof.gate import paired, stored
from pytest_armprof.gate.decision import Decision
from pytest_armprof.gate.policy import glob_matches
from pytest_armprof.measure.code.finder import OldCode
from pytest_armprof.measure.messages import FIRST_CALL, WHOLE_TEST, PerfTest, Waiting
from pytest_armprof.measure.samples import Sample, pair_of
from pytest_armprof.measure.settings import Settings
from pytest_armprof.measure.turns import Pace
from pytest_armprof.model import TIME, Baseline, FunctionChange, Machine, Measurement
from pytest_armprof.profiling.subjects import WHOLE

_FEWEST_PROCESSES = paired.SCREENING_PAIRS
_ENOUGH_TO_FAIL = paired.SCREENING_PAIRS + paired.CONFIRMING_PAIRS
_PROCESSES = {"update": 5, "noise": 8}
_MOST_PROCESSES = 60


@dataclass(frozen=True)
class Target:
    """One benchmark: a path in a call or test, and what is read there."""

    id: str
    path: str
    metric: str
    threshold: float
    budget: float | None = None


@dataclass
class Unit:
    """A measured call, or a test that is repeated whole."""

    key: str
    name: str
    pace: Pace
    samples: list[Sample] = field(default_factory=list)
    pairs: list[tuple[Sample, Sample]] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    functions: tuple[FunctionChange, ...] = ()

    @property
    def is_crowded(self) -> bool:
        return 2 * sum(sample.crowded for sample in self.samples) >= len(self.samples)


@dataclass(eq=False)
class Evidence:
    test: PerfTest
    settings: Settings
    machine: Machine
    baseline: Baseline | None = None
    old: OldCode | None = None
    # The test's id in the old code, which differs if it was renamed.
    old_id: str = ""
    # The key there of the first unnamed call, which differs if one before it was removed.
    old_first_call: str = FIRST_CALL
    why_not_paired: str | None = None
    units: dict[str, Unit] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    old_environment: dict[str, str] = field(default_factory=dict)
    imported: set[str] = field(default_factory=set)
    rounds: int = 0
    seconds: float = 0.0
    one_at_a_time: bool = False
    error: str | None = None
    # Why the test failed in a worker after it had been measured, if it did.
    worker_failure: str = ""
    # The worker died or hung, and so would the ordinary run.
    fatal: bool = False
    _paired: dict[Target, Decision] = field(default_factory=dict)

    @cached_property
    def threshold(self) -> float:
        return self.test.threshold or self.settings.threshold

    @cached_property
    def gated_metrics(self) -> dict[str, float]:
        chosen = {TIME: None} | self.settings.gate_on | self.test.gate_on
        return {metric: threshold or self.threshold for metric, threshold in chosen.items()}

    def unit(self, waiting: Waiting) -> Unit:
        if waiting.key not in self.units:
            asked = (*self.settings.instruments, *self.test.instruments, *self.gated_metrics)
            pace = Pace(
                self.threshold, waiting.first_call, waiting.has_parts, waiting.repeats_first_call
            )
            pace.instruments = tuple(
                name for name in dict.fromkeys(asked) if name not in (TIME, *waiting.unavailable)
            )
            pace.timeline = self.settings.timeline
            pace.threads_are_pinned = self.settings.threads is not None
            self.units[waiting.key] = Unit(waiting.key, waiting.name, pace)
            for name, reason in waiting.unavailable.items():
                if name in self.gated_metrics:
                    self.error = f"{reason}, so it cannot be gated; gate on something else here"
                elif name in asked:
                    self.note(f"{reason}.")
        # One slow first call may be an interruption.
        pace = self.units[waiting.key].pace
        pace.first_call = min(pace.first_call, waiting.first_call)
        return self.units[waiting.key]

    def note(self, text: str) -> None:
        self.notes[text] = None

    def follow_first_call(self, old_calls: dict[str, str]) -> bool:
        """Whether the first call has just proved to be a later one of the old test's."""
        first = self.units.get(FIRST_CALL)
        if not first or self.old_first_call or first.name in self.units:
            return False
        if first.name in old_calls and old_calls.get(FIRST_CALL) != first.name:
            self.old_first_call = first.name
        return bool(self.old_first_call)

    def add(self, unit: Unit, new: Sample, old: Sample | None) -> None:
        unit.samples.append(new)
        if old and self.old:
            unit.pairs.append((self._under_new_names(old, new), new))
        if len(unit.samples) == 1:
            unit.targets = list(self._targets(unit, new))

    def _under_new_names(self, old: Sample, new: Sample) -> Sample:
        """Where as many scopes came as went, they are taken to be renamed, in their order."""
        before, after = _outermost(old), _outermost(new)
        gone = [name for name in before if name not in after]
        added = [name for name in after if name not in before]
        if len(gone) == len(added):
            for old_name, new_name in zip(gone, added, strict=True):
                self.note(f"The scope or kernel {new_name!r} was matched with {old_name!r}.")
                old = old.renamed(old_name, new_name)
        elif gone:
            self.note(f"No longer there, so not compared: {', '.join(gone[:5])}.")
        return old

    def stop_pairing(self, reason: str) -> None:
        self.old, self.why_not_paired = None, reason
        self._paired.clear()
        for unit in self.units.values():
            unit.pairs.clear()

    def judge(self, suspects: int) -> None:
        """Look at the pairs again. A verdict, once reached, stands."""
        for unit, target in self.targets():
            before = self._paired.get(target)
            if before is None or before.verdict == "inconclusive" or self.settings.mode == "noise":
                pairs = self.pairs(unit, target.path, target.metric)
                if len(pairs) >= paired.SCREENING_PAIRS:
                    self._paired[target] = paired.judge(pairs, target.threshold, suspects)

    def targets(self) -> list[tuple[Unit, Target]]:
        return [(unit, target) for unit in self.units.values() for target in unit.targets]

    def pairs(self, unit: Unit, path: str, metric: str) -> list[paired.Pair]:
        return [pair for old, new in unit.pairs if (pair := pair_of(old, new, path, metric))]

    def paired_decision(self, target: Target) -> Decision | None:
        return self._paired.get(target)

    @property
    def suspects(self) -> int:
        return sum(decision.verdict == "inconclusive" for decision in self._paired.values())

    @property
    def slower_units(self) -> list[Unit]:
        slower = {target for target, found in self._paired.items() if found.verdict == "regressed"}
        return [unit for unit in self.units.values() if slower.intersection(unit.targets)]

    def processes(self, unit: Unit, target: Target) -> list[Measurement]:
        found = [s for s in unit.samples if s.series(target.path, target.metric)]
        return [sample.measurement(target.id, target.path, target.metric) for sample in found]

    def recorded(self, target: Target) -> Measurement | None:
        """The target's stored measurement, if this class of machine made it."""
        baseline = self.baseline
        if baseline is None or baseline.machine.name != self.machine.name:
            return None
        wanted = baseline.test + target.id.removeprefix(self.test.id)
        return next((m for m in baseline.benchmarks if m.id == wanted and m.value), None)

    def stored_decision(
        self, unit: Unit, target: Target, *, strictly: bool = False
    ) -> Decision | None:
        recorded, by_pairs = self.recorded(target), self.paired_decision(target)
        if unit.pace.one_thread or (unit.key == FIRST_CALL and self.old_first_call):
            return None
        # The ref may hold slowdowns that were accepted since the baseline was stored.
        if recorded is None or (by_pairs and self.settings.against):
            return None
        cleared = by_pairs is not None and self.old is not None and self.old.exact and not strictly
        processes, lenient = self.processes(unit, target), cleared or unit.is_crowded
        return stored.judge(recorded, processes, target.threshold, lenient=lenient)

    def is_over_budget(self, unit: Unit, target: Target) -> bool:
        budget = target.budget
        return budget is not None and all(p.value > budget for p in self.processes(unit, target))

    def wants(self, unit: Unit) -> bool:
        """Whether another process could change a verdict on this unit, and there is time for it."""
        taken = len(unit.samples)
        if not unit.targets or self.rounds >= _MOST_PROCESSES:
            return not taken
        if taken < _FEWEST_PROCESSES or 0 < len(unit.pairs) < paired.SCREENING_PAIRS:
            return True
        after_another_round = self.seconds * (1 + 1 / self.rounds)
        in_time = after_another_round < self.settings.max_time * len(self.targets())
        if taken < _PROCESSES.get(self.settings.mode, 0) and in_time:
            return True
        if self.settings.mode == "noise":
            return False
        return any(self._is_open(unit, target, in_time) for target in unit.targets)

    def _is_open(self, unit: Unit, target: Target, in_time: bool) -> bool:
        by_pairs, may_fail = self.paired_decision(target), len(unit.samples) >= _ENOUGH_TO_FAIL
        if by_pairs and by_pairs.verdict == "inconclusive":
            return in_time or not may_fail
        if may_fail or (by_pairs and by_pairs.verdict == "regressed"):
            return False
        by_record = self.stored_decision(unit, target) if self.settings.mode == "gate" else None
        looks_slower = by_record is not None and by_record.verdict == "regressed"
        return looks_slower or self.is_over_budget(unit, target)

    @property
    def is_open(self) -> bool:
        if self.error or self.rounds >= _MOST_PROCESSES:
            return False
        # A call that only some processes reach must not keep the test open for ever.
        recent = [unit for unit in self.units.values() if len(unit.samples) >= self.rounds - 3]
        return not self.rounds or any(map(self.wants, recent))

    def _targets(self, unit: Unit, sample: Sample) -> Iterator[Target]:
        is_named = unit.key not in (FIRST_CALL, WHOLE_TEST)
        base = f"{self.test.id}::{unit.key}" if is_named else self.test.id
        outermost = [WHOLE] if sample.is_timed(WHOLE) else _outermost(sample)
        named = [
            path
            for path in sample.paths()
            if path not in outermost and any(names_path(g, unit, path) for g in self.test.gate)
        ]
        for path in (*outermost, *named):
            for metric, threshold in self.gated_metrics.items():
                if sample.series(path, metric):
                    label = f"::{path}" if path else ""
                    label += "" if metric == TIME else f" ({metric})"
                    budget = self.test.budget if path in outermost and metric == TIME else None
                    yield Target(base + label, path, metric, threshold, budget)


def names_path(pattern: str, unit: Unit, path: str) -> bool:
    return glob_matches(path, pattern) or glob_matches(f"{unit.name}/{path}", pattern)


def _outermost(sample: Sample) -> list[str]:
    """The top-level scopes, or failing that the kernels."""
    nodes = [node for node in sample.profile.tree if node.count]
    scopes = [node.name for node in nodes if node.kind == "scope" and sample.is_timed(node.name)]
    return scopes or [node.name for node in nodes if node.kind == "kernel"]
