"""Choosing the cause of a slowdown among the functions, files and packages that changed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pytest_armprof.explain import parts, symbols
from pytest_armprof.explain.edits import as_shown
from pytest_armprof.explain.functions import Functions
from pytest_armprof.explain.inputs import MOST, NOTABLE, ExplanationInput, ProfileDiff
from pytest_armprof.explain.profiles import TimeProfile, growth
from pytest_armprof.explain.sources import MODULE
from pytest_armprof.gate import layers, operators
from pytest_armprof.model import Benchmark, Change, Explanation
from pytest_armprof.units import listed, percent, quantity
from pytest_armprof.worker.profilers import NATIVE, OPERATORS, SAMPLED, TRACED

_UNKNOWN = Explanation("No cause was found: no one place accounts for the increase.")
# How long each side is sampled, in nanoseconds.
_SHORTEST, _LONGEST = 1.5e8, 1e9
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class _GrownParts:
    """The scope, kernel or operators that have most of the increase."""

    names: tuple[str, ...]
    amount: float

    @property
    def label(self) -> str:
        return listed(self.names, 4)

    @property
    def subject_and_verb(self) -> str:
        return f"{self.label} adds" if len(self.names) == 1 else f"{self.label} add"


def profiles_for(ratio: float, *, native: bool, data: bool) -> dict[str, float]:
    """The profilers to run, with the nanoseconds for each. A small slowdown needs more samples."""
    time = min(max(_SHORTEST * (0.3 / max(ratio - 1, 0.01)) ** 2, _SHORTEST), _LONGEST)
    durations = {SAMPLED: time, TRACED: 0}
    if native:
        durations[NATIVE] = 4 * time
    if data:
        durations[OPERATORS] = 0
    return durations


def first_part(durations: dict[str, float]) -> tuple[dict[str, float], dict[str, float]]:
    """Split the profiling into a short first run, which may be enough, and the rest."""
    if {*durations} != {SAMPLED, TRACED} or durations[SAMPLED] < 2 * _SHORTEST:
        return durations, {}
    return durations | {SAMPLED: _SHORTEST}, {SAMPLED: durations[SAMPLED] - _SHORTEST}


def is_plain(given: ExplanationInput, old: float, new: float) -> bool:
    """Whether profiling can stop early: only one edited function ran, and it has the increase.

    If several were edited, a short profile could name the wrong one.
    """
    functions = Functions(_python_diff(given, old, new), given.edits)
    cause = functions.edited() if functions.edited_count == 1 else None
    return bool(cause and cause.sure and cause.share >= _NEARLY_ALL)


def explained(benchmark: Benchmark, given: ExplanationInput, old: float, new: float) -> Benchmark:
    """The benchmark with its cause and its table of functions.

    ``old`` and ``new`` are the times of the whole profiled call. The benchmark may be one scope.
    """
    diff = _python_diff(given, old, new)
    functions = Functions(diff, given.edits)
    changes = benchmark.changes or _operators(given)
    increase = (benchmark.new or 0) - (benchmark.old or 0)
    part = _grown_parts(changes, increase)
    causes = [*filter(None, _of_the_change(given, diff, functions, part))]
    cause = max(causes, key=lambda cause: (cause.sure, round(cause.share, 1)), default=None)
    if cause is None:
        cause = functions.unedited() or _UNKNOWN
    # It is not sure if two causes each explain the increase, or if other scopes changed too.
    is_alone = sum(cause.sure for cause in causes) == 1 and 0.6 < diff.increase / increase < 1.6
    cause = replace(cause, sure=cause.sure and is_alone)
    if part and not _names(cause, part):
        cause = replace(cause, summary=_with_part(cause, part, increase))
    elif cause.name and causes and not cause.sure:
        cause = replace(cause, summary=f"Likely cause: {cause.summary}")
    problems = {seen.problem for side in given.raw_profiles for seen in side if seen.problem}
    notes = (f"To have native symbols named, {problem}." for problem in sorted(problems))
    benchmark = replace(benchmark, notes=(*benchmark.notes, *notes), changes=changes)
    return replace(benchmark, cause=cause, functions=functions.table())


def _grown_parts(changes: tuple[Change, ...], increase: float) -> _GrownParts | None:
    """One edit to a model changes several operators, so those are named together."""
    rows, names = parts.most_grown(changes), parts.names(changes)
    edited = [row for row in rows if row.new_details and parts.increase(row) > 0]
    amount = sum(map(parts.increase, edited))
    if len(edited) > 1 and amount > NOTABLE * increase:
        return _GrownParts(tuple(names[row.path] for row in edited), amount)
    for row in layers.what_grew(changes):
        if parts.increase(row) > MOST * increase:
            return _GrownParts((row.path,), parts.increase(row))
    return None


def _python_diff(given: ExplanationInput, old: float, new: float) -> ProfileDiff:
    sides = zip(given.of_kind(SAMPLED, TRACED), given.resolvers, (old, new), strict=True)
    return ProfileDiff(
        *(TimeProfile(seen, resolver.path, whole) for seen, resolver, whole in sides)
    )


def _of_the_change(
    given: ExplanationInput, diff: ProfileDiff, functions: Functions, part: _GrownParts | None
) -> Iterator[Explanation | None]:
    """The candidate causes: a native symbol, a package, a Python function, another file."""
    native = symbols.native_diff(given, diff.old.whole, diff.new.whole)
    found = [symbols.edited_symbol(given, native), _package(given, diff)]
    yield from found
    files = [*given.inputs] or [*given.data]
    others = [*files, *(given.packages.values() if not found[1] else ())]
    if function := functions.edited():
        # If other things changed too, the function may only be calling into those.
        yield replace(function, sure=function.sure and not others)
    if others and not any(found) and (part or not function):
        yield _other(given, diff, native, others, part)


def _package(given: ExplanationInput, diff: ProfileDiff) -> Explanation | None:
    for module, label in given.packages.items():
        inside = {p for p in (*diff.old.total, *diff.new.total) if p.package == module}
        old, new = (side.attributed(inside) for side in (diff.old, diff.new))
        before, after = (sum(t for p, t in side.items() if p) for side in (old, new))
        if diff.is_notable(before, after):
            place, most = next((p, grown) for p, grown in growth(old, new).items() if p)
            where = _newly_imported(diff) if place.name == MODULE else ""
            if place.name != MODULE and most > MOST * (after - before):
                where = f", most of it in {place.name} ({place.file})"
            share = diff.share(after - before)
            summary = f"{label} adds {diff.in_words(after - before)}{where}."
            return Explanation(summary, label.partition(" ")[0], share, share >= MOST)
    return None


def _newly_imported(diff: ProfileDiff) -> str:
    """Name only new imports: an existing one's time goes to whichever module imports it first."""
    added = [
        place.module or place.file
        for place, amount in growth({}, diff.new.total).items()
        if place.name == MODULE and place not in diff.old.total and amount > NOTABLE * diff.increase
    ]
    return f": it now imports {listed(added)}" if added else ""


def _other(
    given: ExplanationInput,
    diff: ProfileDiff,
    native: ProfileDiff,
    others: Sequence[str],
    part: _GrownParts | None,
) -> Explanation | None:
    """A changed build input, model or compiled package, which has no Python function to name."""
    where, amount = "", 0.0
    if symbol := symbols.most_grown(native):
        where, amount = f"the native {symbol[0]} adds", symbol[1]
    elif part:
        where, amount = part.subject_and_verb, part.amount
    elif attributed := diff.attributed({*diff.new.total, *diff.old.total}):
        place, amount = next(iter(attributed.items()))
        where = f"the work under {place.name} ({place.file}) adds"
    has_python = any(edit.shown.file.endswith(".py") for edit in given.edits.every)
    if has_python and (amount < NOTABLE * diff.increase or not (symbol or given.data)):
        return None
    if not where or (not has_python and not (symbol or part)):
        amount = diff.increase
        where = where or "the call adds"
    summary = f"{listed(others)} changed, and {where} {diff.in_words(amount)}."
    edits = (edit for edit in given.edits.every if edit.shown.file in others)
    is_sure = len(others) == 1 and not has_python
    return Explanation(
        summary, others[0].partition(" ")[0], diff.share(amount), is_sure, as_shown(edits)
    )


def _operators(given: ExplanationInput) -> tuple[Change, ...]:
    """The operators of a model that the test did not wrap."""
    sides = given.of_kind(OPERATORS)
    old, new = ({f[0][1]: time for seen in side for f, time in seen.stacks} for side in sides)
    old_details, new_details = (
        {name: about for seen in side for name, about in seen.details.items()} for side in sides
    )
    return operators.changes(old, new, old_details, new_details) if old and new else ()


def _names(cause: Explanation, part: _GrownParts) -> bool:
    """Whether the summary already says that this part grew."""
    return f" {part.subject_and_verb} " in cause.summary or part.label == cause.name


def _with_part(cause: Explanation, part: _GrownParts, increase: float) -> str:
    """Start with the scope or operator, which tells the user more than the function does."""
    if cause.sure:
        return f"In {part.label}: {cause.summary}"
    amount = min(part.amount, increase)
    share = percent(amount / increase)
    lead = f"{part.subject_and_verb} {quantity(amount)}, {share} of the increase."
    return f"{lead} {cause.summary}" if cause.name else lead
