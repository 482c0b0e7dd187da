"""What is found out once the verdicts are in: why a test got slower, and what an edit dropped."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from pytest_armprof.sides.trees import Side
from pytest_armprof.engine.crew import Post
from pytest_armprof.engine.forecast import Forecast, Progress
from pytest_armprof.engine.records import Record, Track, Visit
from pytest_armprof.engine.rounds import Rounds
from pytest_armprof.engine.sampler import Take
from pytest_armprof.engine.samples import Sample
from pytest_armprof.engine.trial import Trial
from pytest_armprof.engine.turns import Turns
from pytest_armprof.explain import attribution
from pytest_armprof.explain.edits import Edits
from pytest_armprof.explain.inputs import ExplanationInput
from pytest_armprof.explain.profiles import FrameResolver
from pytest_armprof.gate import matching
from pytest_armprof.gate.checks import Decision, is_slower
from pytest_armprof.model import TIME
from pytest_armprof.units import listed
from pytest_armprof.worker.environment import distributions
from pytest_armprof.worker.lenses import TRACED
from pytest_armprof.worker.protocol import Litter, WorkerError


class Aftermath:
    """``copies`` are where the project's folders are installed."""

    def __init__(self, rounds: Rounds, root: Path, copies: Mapping[str, str]) -> None:
        self._rounds, self._root, self._copies = rounds, root, copies

    def look_inside(self, trials: Sequence[Trial], progress: Progress) -> None:
        """Profile what got slower, and what may have run an edited helper. No verdict changes."""
        due = []
        for trial in trials:
            record, pairing, slower = trial.paired, trial.plan.pairing, _slower(trial)
            shared_edit = pairing.edited and record.matchup and record.matchup.tests != "own"
            for track in record.tracks:
                track.wanted = bool(track.pairs and (track in slower or shared_edit))
            if trial.plan.explains and record.wanted:
                due.append((trial, record))
        forecast = Forecast(progress, "looking inside", len(due), dict.fromkeys(dict(due), 1))
        litter = Litter(is_sampled=any(map(_slower, dict(due))))
        for trial, record, visit, _ in self._rounds.visits(due, forecast, self._looking, litter):
            lost = visit.refusal.reason if visit.refusal and not visit.calls else None
            if problem := visit.error or lost:
                trial.notes.append(f"It could not be profiled to find the cause: {problem}")
            else:
                self._keep_findings(trial, record, visit)

    def list_dropped(self, trials: Sequence[Trial]) -> None:
        """With the new test on both sides, only a run of the old one shows what was taken out."""
        edited: dict[Side, list[Trial]] = defaultdict(list)
        for trial in trials:
            pairing, used = trial.plan.pairing, trial.paired
            if pairing.edited and used.matchup and used.matchup.tests == "new" and used.visits:
                edited[pairing.matchups[-1].sides()[0]].append(trial)
        for side, group in edited.items():
            tests = [trial.plan.pairing.matchups[-1].old_test for trial in group]
            with self._rounds.crew(Post(side, tests), None, Litter()) as crew:
                for trial, test in zip(group, tests, strict=True):
                    try:
                        (cursor := crew.cursor(test)).finish()
                    except WorkerError as error:
                        trial.notes.append(f"The old test could not be run to list it: {error}")
                    else:
                        kept = trial.paired.visits[0].old_names
                        trial.dropped = matching.dropped(cursor.names, kept)

    def _looking(self, trial: Trial) -> Take:
        world, slower = trial.plan.pairing.world, _slower(trial)
        if not (world and slower):
            return lambda turns, _: turns.look({TRACED: 0.0})
        native = bool(_packages(trial)) or not {*world.inputs}.isdisjoint(trial.usage.changed)
        ratio = min(slower.values())
        lenses = attribution.profiles_for(ratio, native=native, data=bool(trial.usage.data))
        first, rest = attribution.first_part(lenses)

        def take(turns: Turns, _: Sample | None) -> list[Sample]:
            pace = turns.pace
            # Counted rounds can be run only once, and a scope's ratio is not that of all sampled.
            if not rest or turns.sides == 1 or pace.rounds or pace.is_slow or pace.has_parts:
                return turns.look(lenses)
            old, new = seen = turns.look(first)
            findings = replace(
                self._blank(trial), raw_profiles=(old.raw_profiles, new.raw_profiles)
            )
            each = pace.turn_time / max(pace.iterations, 1)
            if attribution.is_plain(findings, each / ratio, each):
                return seen
            both = zip(seen, turns.look(rest), strict=True)
            return [Sample(raw_profiles=(*a.raw_profiles, *b.raw_profiles)) for a, b in both]

        return take

    def _blank(self, trial: Trial) -> ExplanationInput:
        """What differs between its sides, with nothing seen yet."""
        record, usage = trial.paired, trial.usage
        assert record.matchup
        world = record.matchup.world
        roots = [side.tree.root if side.tree else self._root for side in record.matchup.sides()]
        is_own, changed = record.matchup.tests == "own", world.difference.changed
        used = {*usage.changed, *(usage.files if is_own else ())}
        edits = Edits(roots[0], roots[1], [file for file in changed if file in used])
        old = FrameResolver(roots[0], self._copies, edits, is_old=True)
        new = FrameResolver(roots[1], self._copies, edits, is_old=False)
        inputs = [file for file in world.inputs if file in used]
        others = _packages(trial), inputs, [file for file in usage.data if file not in inputs]
        return ExplanationInput(((), ()), (old, new), edits, *others)

    def _keep_findings(self, trial: Trial, record: Record, visit: Visit) -> None:
        assert record.matchup
        world, blank, helpers = record.matchup.world, self._blank(trial), set[str]()
        for reading in visit.readings:
            if reading.old and (track := record.track_of(reading.waiting.call, visit.calls)):
                seen = reading.old.raw_profiles, reading.new.raw_profiles
                trial.findings[track.call.key] = replace(blank, raw_profiles=seen)
            ran = (f.frame for seen in reading.new.raw_profiles for f in seen.functions)
            helpers |= {
                f"{place.name} ({place.file})"
                for place, _ in blank.resolvers[1].path((*ran,))
                if place.name != record.matchup.new_test.function
                and world.difference.is_changed_helper(place.file, place.name)
            }
        if helpers and record.matchup.tests != "own":
            trial.caveats.append(
                f"Edited test code ran inside the timed call: {listed(sorted(helpers))}. Both "
                "sides ran one version of it, so a slowdown there is not seen."
            )


def _slower(trial: Trial) -> dict[Track | None, float]:
    return {
        target.partner: result.ratio or 1
        for target, results in trial.results
        for result in results[:1]
        if target.metric == TIME and isinstance(result, Decision) and is_slower(result)
    }


def _packages(trial: Trial) -> dict[str, str]:
    """By top-level module, those that the two sides have other versions of."""
    visit, world = trial.paired.visits[0], trial.plan.pairing.world
    old, new = visit.old_environment, visit.ending.environment
    versions = {canonicalize_name(n): (old[n], new[n]) for n in new if old.get(n, new[n]) != new[n]}
    for pin in world.pins if world else ():
        if any(text.startswith(f"{pin.name} ") for text in trial.usage.changed):
            versions.setdefault(canonicalize_name(pin.name), (pin.old, pin.new or "unpinned"))
    return {
        module: f"{name} {' -> '.join(versions[name])}"
        for module, (known_as, _) in (distributions() if versions else {}).items()
        if (name := canonicalize_name(known_as)) in versions
    }
