"""The cause of a slowdown, chosen from among all that the change touched."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_armprof.explain import symbols
from pytest_armprof.explain.edits import as_shown
from pytest_armprof.explain.inputs import MOST, NOTABLE, Contrast, ExplanationInput
from pytest_armprof.explain.functions import Functions
from pytest_armprof.explain.sources import MODULE
from pytest_armprof.explain.profiles import Tally, growth
from pytest_armprof.gate import layers
from pytest_armprof.model import Benchmark, Explanation, Change
from pytest_armprof.units import listed, percent, quantity
from pytest_armprof.worker.lenses import NATIVE, OPERATORS, SAMPLED, TRACED

_UNKNOWN = Explanation("No cause was found: no one place accounts for the increase.")
_SHORTEST, _LONGEST = 1.5e8, 1e9
_NEARLY_ALL = 0.9


def profiles_for(ratio: float, *, native: bool, data: bool) -> dict[str, float]:
    """How long each is to look. The smaller the slowdown, the more samples it takes to place."""
    time = min(max(_SHORTEST * (0.3 / max(ratio - 1, 0.01)) ** 2, _SHORTEST), _LONGEST)
    lenses = {SAMPLED: time, TRACED: 0, NATIVE: 4 * time, OPERATORS: 0}
    return {k: v for k, v in lenses.items() if {NATIVE: native, OPERATORS: data}.get(k, True)}


def first_part(lenses: dict[str, float]) -> tuple[dict[str, float], dict[str, float]]:
    """A short look that may prove enough, and what is then left of the whole."""
    if {*lenses} != {SAMPLED, TRACED} or lenses[SAMPLED] < 2 * _SHORTEST:
        return lenses, {}
    return lenses | {SAMPLED: _SHORTEST}, {SAMPLED: lenses[SAMPLED] - _SHORTEST}


def is_plain(findings: ExplanationInput, old: float, new: float) -> bool:
    """Whether one edited function ran, and surely has the increase.

    With several, each further look would be another chance to blame the wrong one.
    """
    functions = Functions(_contrast(findings, old, new), findings.edits)
    cause = functions.edited() if functions.edited_count == 1 else None
    return bool(cause and cause.sure and cause.share >= _NEARLY_ALL)


def explained(benchmark: Benchmark, findings: ExplanationInput, old: float, new: float) -> Benchmark:
    """``old`` and ``new`` are of all that was sampled, of which the benchmark may be one scope."""
    contrast = _contrast(findings, old, new)
    functions = Functions(contrast, findings.edits)
    changes = benchmark.changes or _operators(findings)
    increase = (benchmark.new or 0) - (benchmark.old or 0)
    part = next((c for c in layers.what_grew(changes) if c.new - c.old > MOST * increase), None)
    causes = [*filter(None, _of_the_change(findings, contrast, functions, part))]
    cause = max(causes, key=lambda cause: (cause.sure, round(cause.share, 1)), default=None)
    if cause is None:
        cause = functions.unedited() or _UNKNOWN
    # There is room for doubt if two seem to explain it, or if other scopes moved too.
    is_alone = sum(cause.sure for cause in causes) == 1 and 0.6 < contrast.increase / increase < 1.6
    cause = replace(cause, sure=cause.sure and is_alone)
    if part and not _names(cause, part):
        cause = replace(cause, summary=_with_part(cause, part, increase))
    elif cause.name and causes and not cause.sure:
        cause = replace(cause, summary=f"Likely cause: {cause.summary}")
    problems = {seen.problem for side in findings.raw_profiles for seen in side if seen.problem}
    notes = (f"To have native symbols named, {problem}." for problem in sorted(problems))
    benchmark = replace(benchmark, notes=(*benchmark.notes, *notes), changes=changes)
    return replace(benchmark, cause=cause, functions=functions.table())


def _contrast(findings: ExplanationInput, old: float, new: float) -> Contrast:
    sides = zip(findings.through(SAMPLED, TRACED), findings.resolvers, (old, new), strict=True)
    return Contrast(*(Tally(seen, resolver.path, whole) for seen, resolver, whole in sides))


def _of_the_change(
    findings: ExplanationInput, contrast: Contrast, functions: Functions, part: Change | None
) -> Iterator[Explanation | None]:
    native = symbols.contrast_of(findings, contrast.old.whole, contrast.new.whole)
    found = [symbols.edited_symbol(findings, native), _package(findings, contrast)]
    yield from found
    files = [*findings.inputs] or [*findings.data]
    others = [*files, *(findings.packages.values() if not found[1] else ())]
    if function := functions.edited():
        # Its line may only be the way into what else changed.
        yield replace(function, sure=function.sure and not others)
    if others and not any(found) and (part or not function):
        yield _other(findings, contrast, native, others, part)


def _package(findings: ExplanationInput, contrast: Contrast) -> Explanation | None:
    for module, label in findings.packages.items():
        inside = {p for p in (*contrast.old.total, *contrast.new.total) if p.package == module}
        old, new = (side.credited(inside) for side in (contrast.old, contrast.new))
        before, after = (sum(t for p, t in side.items() if p) for side in (old, new))
        if contrast.is_notable(before, after):
            place, most = next((p, grown) for p, grown in growth(old, new).items() if p)
            where = _newly_imported(contrast) if place.name == MODULE else ""
            if place.name != MODULE and most > MOST * (after - before):
                where = f", most of it in {place.name} ({place.file})"
            share = contrast.share(after - before)
            summary = f"{label} adds {contrast.in_words(after - before)}{where}."
            return Explanation(summary, label.partition(" ")[0], share, share >= MOST)
    return None


def _newly_imported(contrast: Contrast) -> str:
    """A shared import is charged to whichever module asks first, so only new ones are named."""
    added = [
        place.module or place.file
        for place, amount in growth({}, contrast.new.total).items()
        if place.name == MODULE
        and place not in contrast.old.total
        and amount > NOTABLE * contrast.increase
    ]
    return f": it now imports {listed(added)}" if added else ""


def _other(
    findings: ExplanationInput,
    contrast: Contrast,
    native: Contrast,
    others: Sequence[str],
    part: Change | None,
) -> Explanation | None:
    """A build, a model or a compiled package, which has no Python function to blame."""
    where, amount = "", 0.0
    if symbol := symbols.most_grown(native):
        where, amount = f"the native {symbol[0]}", symbol[1]
    elif part:
        where, amount = part.path, part.new - part.old
    elif credited := contrast.credited({*contrast.new.total, *contrast.old.total}):
        place, amount = next(iter(credited.items()))
        where = f"the work under {place.name} ({place.file})"
    has_python = any(edit.shown.file.endswith(".py") for edit in findings.edits.every)
    if has_python and (amount < NOTABLE * contrast.increase or not (symbol or findings.data)):
        return None
    if not where or (not has_python and not (symbol or part)):
        amount = contrast.increase
        where = where or "the call"
    summary = f"{listed(others)} changed, and {where} adds {contrast.in_words(amount)}."
    edits = (edit for edit in findings.edits.every if edit.shown.file in others)
    is_sure = len(others) == 1 and not has_python
    return Explanation(
        summary, others[0].partition(" ")[0], contrast.share(amount), is_sure, as_shown(edits)
    )


def _operators(findings: ExplanationInput) -> tuple[Change, ...]:
    old, new = (
        {frames[0][1]: time for seen in side for frames, time in seen.stacks}
        for side in findings.through(OPERATORS)
    )
    return layers.changes(old, new, by_kind=False) if old and new else ()


def _names(cause: Explanation, part: Change) -> bool:
    """As the thing that grew, and not as a word that happens to be in the sentence."""
    return f" {part.path} adds " in cause.summary or part.path == cause.name


def _with_part(cause: Explanation, part: Change, increase: float) -> str:
    """A name that the user gave, or an operator, says more than the function that ran it."""
    if cause.sure:
        return f"In {part.path}: {cause.summary}"
    amount = min(part.new - part.old, increase)
    lead = f"{part.path} adds {quantity(amount)}, {percent(amount / increase)} of the increase."
    return f"{lead} {cause.summary}" if cause.name else lead
