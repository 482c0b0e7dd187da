"""One test while it is being measured: its records, and what the checks make of them so far."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from pytest_armprof.sides.provenance import Loaded
from pytest_armprof.engine.plan import Plan
from pytest_armprof.engine.planner import ADDED, EDITED
from pytest_armprof.engine.records import Record, Visit
from pytest_armprof.engine.targets import Target, Targets
from pytest_armprof.engine.usage import Usage
from pytest_armprof.explain.inputs import ExplanationInput
from pytest_armprof.gate import exponents, tails
from pytest_armprof.gate.budget import Budget
from pytest_armprof.gate.checks import (
    Check,
    More,
    Problem,
    Result,
    Samples,
    is_slower,
    settled,
)
from pytest_armprof.gate.paired import SCREENING_PAIRS
from pytest_armprof.gate.stored import Backstop, Replaced, Stored
from pytest_armprof.model import FIRST_TIME, Measurement
from pytest_armprof.profiling import clock
from pytest_armprof.worker.messages import CollectedTest

_NO_BASELINE = Problem("there is no baseline for it", "", "nothing")
_OTHER_CALLS = Problem(
    "the test was edited, and its baseline is too old to say which of its calls is which",
    EDITED.remedy,
)
_ROUNDS_TO_WARM = 5
_WARMER = Problem(
    "its baseline is of repeated calls, which are warmer than the few that the test asks for",
    "run pytest --armprof-update",
)


class Trial:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.seconds = 0.0
        self.error: Visit | None = None
        # What was measured is not the working tree's code, so there is no point in going on.
        self.broken = plan.unbuilt
        self.loaded, self.usage = Loaded(), Usage()
        self.results: list[tuple[Target, list[Result]]] = []
        # What was found afterwards: by the key of a call, and on the test as a whole.
        self.findings: dict[str, ExplanationInput] = {}
        self.dropped: list[str] = []
        self.notes: list[str] = []
        self.caveats: list[str] = []
        self._untried = list(plan.pairing.matchups)
        self._next_matchup()

    def _next_matchup(self) -> None:
        matchup = self._untried.pop(0) if self._untried else None
        self.paired = Record(matchup)
        # The new test is measured too, for its budget, its results and the calls that it adds.
        self.own = Record(None) if matchup and matchup.tests == "old" else self.paired
        self.find_targets()

    @property
    def open_records(self) -> list[Record]:
        is_over = self.error or (self.broken and self.own.visits)
        records = () if is_over else dict.fromkeys((self.paired, self.own))
        return [record for record in records if record.is_open]

    @property
    def seconds_left(self) -> float:
        return self.plan.settings.max_time * len(self.own.tracks) - self.seconds

    @contextmanager
    def charged(self) -> Iterator[None]:
        """Working on its samples counts against its time, as taking them does."""
        started = clock.seconds()
        yield
        self.seconds += clock.seconds() - started

    def add(self, record: Record, visit: Visit, *, paired: bool) -> None:
        if record not in (self.own, self.paired):
            return None
        if record is not self.own and (visit.error or (visit.gone and visit.ending.reason)):
            reason = (
                f"the old test does not run on the new code: {visit.error or visit.ending.reason}"
            )
            visit = Visit(refusal=Problem(reason, EDITED.remedy))
        refusal = visit.refusal
        if refusal and refusal.cause != "escape" and self._untried and not record.visits:
            return self._next_matchup()
        if refusal and refusal.cause == "fault" and self.plan.pairing.added:
            reason = f"it is new, and {refusal.reason.replace('no longer runs', 'cannot run it')}"
            visit = replace(visit, refusal=replace(ADDED, reason=reason))
        if error := visit.error or self._ungateable(visit):
            self.error = replace(visit, error=error)
        self.broken = self.broken or visit.loaded.problem
        self.loaded |= visit.loaded
        record.add(visit, paired=paired)
        return self.find_targets()

    def find_targets(self) -> None:
        self.targets = Targets(self.plan, self.own, self.paired)

    @property
    def suspects(self) -> int:
        """Counted from the screening pairs alone, so that it cannot fall once they are in."""
        if self.paired.matchup and not self.paired.visits:
            return 1
        check = self.plan.pairing.check
        return sum(
            check(target.threshold).is_suspect(self._samples_of(target))
            for target in self.targets.all
            if target.pairs
        )

    def assess(self, suspects: int) -> None:
        """Put the samples to the checks, and mark the tracks that they want more of."""
        self.results = [(target, self._judge(target, suspects)) for target in self.targets.all]
        in_time = self.seconds / max(len(self.own.visits), 1) < self.seconds_left
        for track in self.paired.tracks:
            track.wanted = False
        fewest = self.plan.processes if in_time else SCREENING_PAIRS
        for track in self.own.tracks:
            is_content = self.usage.untouched or not track.needs_screening
            is_spared = is_content and track.pairs and self.plan.explains
            track.wanted = not is_spared and len(track.readings) < fewest
        for target, results in self.results:
            wishes = (result for result in results if isinstance(result, More))
            if not any(map(is_slower, results[:1])) and any(w.needed or in_time for w in wishes):
                for track in filter(None, (target.own, target.partner)):
                    track.wanted = True

    def _samples_of(self, target: Target) -> Samples:
        return replace(target.samples, untouched=self.usage.untouched)

    def _judge(self, target: Target, suspects: int) -> list[Result]:
        plan, samples = self.plan, self._samples_of(target)
        if not samples.processes and tails.is_tail(target.metric):
            remedy = "raise --armprof-max-time"
            if target.own.pace.rounds:
                remedy = "give it more rounds, of one iteration each"
            return [tails.too_few(target.metric, target.own.samples[0].single_calls, remedy)]
        if not samples.processes:
            reason = f"{target.metric} gave no reading for it"
            remedy = "gate that on a call or a scope" + ", and not in_process" * samples.exact
            return [Problem(reason, remedy, "escape")]
        threshold, results = target.threshold, list[Result]()
        if target.pairs or target.refusal:
            by_pairs = plan.pairing.check(threshold, suspects).judge(samples)
            if (sizes := self.targets.sizes.get(target.id)) and not is_slower(by_pairs):
                about = sizes[0].samples.pairs, samples.pairs, target.size / sizes[0].size
                by_pairs = exponents.steeper(*about, threshold, suspects) or by_pairs
            # A confirmed slowdown stands, whatever became of the old side afterwards.
            if target.refusal and not is_slower(by_pairs):
                by_pairs = target.refusal
                if plan.pairing.named and by_pairs.cause == "fault":
                    by_pairs = replace(by_pairs, cause="escape")
            is_added = isinstance(by_pairs, Problem) and by_pairs.cause == "nothing"
            if (escape := self.usage.escape) and not (is_slower(by_pairs) or is_added):
                by_pairs = More(escape, by_pairs.needed) if isinstance(by_pairs, More) else escape
            results.append(by_pairs)
        if check := self._stored_check(target, threshold, results[0] if results else None):
            result = check if isinstance(check, Problem) else check.judge(samples)
            is_colder = target.recorded and not (target.recorded.counted or plan.stores)
            is_colder = is_colder and 0 < target.own.pace.rounds < _ROUNDS_TO_WARM
            results.append(_WARMER if is_colder and is_slower(settled(result)) else result)
        if target.budget is not None:
            # It holds for each scope, not for their sum.
            each = [
                max((s.measurement(p, target.metric) for p in target.group.new), key=_value)
                for s in target.own.samples
                if any(s.has(path, target.metric) for path in target.group.new)
            ]
            results.append(Budget(target.budget).judge(Samples(tuple(each), exact=samples.exact)))
        return results

    def _stored_check(
        self, target: Target, threshold: float, by_pairs: Result | None
    ) -> Check | Problem | None:
        plan, recorded = self.plan, target.recorded
        was_paired = bool(target.pairs) and not (
            target.refusal and isinstance(by_pairs, Problem)
        )
        if target.metric == FIRST_TIME or target.is_only_budgeted:
            return None
        # Named code may hold slowdowns that were accepted since the baseline was stored.
        if plan.pairing.named and (was_paired or not recorded or target.refusal == ADDED):
            return None
        if recorded is None:
            return None if plan.stores else _NO_BASELINE
        if plan.stores:
            return Replaced(recorded, threshold)
        if refusal := plan.unusable or self._edit_seen(recorded.call is not None):
            return refusal
        if target.own.pace.one_thread:
            reason = "its native threads were held to one, which the baseline's were not"
            return Problem(reason, "pin them for both with armprof_threads")
        if was_paired and plan.side.tree and plan.side.tree.homes:
            return None  # A wheel may be built with other flags than the baseline's code was.
        is_own_world = not (self.usage.shares_a_change or self.usage.escape)
        if was_paired and is_own_world and plan.pairing.old and plan.pairing.old.exact:
            # Where the old side made the calls in another order, so did a first-format baseline.
            first = target.own.readings[0]
            moved = first.old_call and first.old_call.key != first.waiting.call.key
            return None if moved and not recorded.call else Backstop(recorded, threshold)
        is_cold = 0 < target.own.pace.rounds < _ROUNDS_TO_WARM
        is_chaotic = target.own.is_crowded or is_cold or tails.is_tail(target.metric)
        return Stored(recorded, threshold, lenient=is_chaotic)

    def _edit_seen(self, knows_calls: bool) -> Problem | None:
        """What the plan could not tell about the baseline's fitness before the test had run."""
        plan, baseline = self.plan, self.plan.baseline
        assert baseline
        if not knows_calls and baseline.body != plan.test.body and len(self.own.tracks) > 1:
            return _OTHER_CALLS
        test = self.steady_test
        differ = baseline.inputs and test.inputs and baseline.inputs != test.inputs
        # An object also differs when its class does, so there the test must have been edited.
        if baseline.values and test.values and baseline.cases != plan.question.cases:
            differ = differ or baseline.values != test.values
        return EDITED if differ and plan.question.uses_project else None

    @property
    def steady_test(self) -> CollectedTest:
        """The test, without those digests of its parameters that vary from process to process."""
        test = self.plan.test
        seen = [visit.test for visit in self.own.visits if visit.test]
        values = test.values if all(other.values == test.values for other in seen) else None
        inputs = test.inputs if all(other.inputs == test.inputs for other in seen) else None
        return replace(test, values=values, inputs=inputs)

    def _ungateable(self, visit: Visit) -> str | None:
        for reading in visit.readings:
            for name, reason in reading.waiting.unavailable.items():
                if name in self.plan.decided_on:
                    return f"{reason}, so it cannot be gated; gate on something else here"
        return None


def _value(measured: Measurement) -> float:
    return measured.value
