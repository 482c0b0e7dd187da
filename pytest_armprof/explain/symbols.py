"""Blaming native code, by its symbols."""

from __future__ import annotations

import os
import re

from pytest_armprof.explain.edits import as_shown
from pytest_armprof.explain.inputs import MOST, Contrast, ExplanationInput
from pytest_armprof.explain.profiles import Place, Tally, Trail
from pytest_armprof.model import Explanation
from pytest_armprof.sides.kinds import NATIVE_SOURCE
from pytest_armprof.worker.lenses import NATIVE
from pytest_armprof.worker.lenses.raw_profiles import Frames

_SYSTEM = re.compile(r"(ld|lib(c|m|pthread|ffi|python[\d.]*)|_ctypes)[-.]|python[\d.]*$")
# Arguments, template arguments, a compiler's suffix for a clone, and Rust's hash.
_DECORATION = re.compile(r"\(.*|<.*>|\.\w.*|::h[0-9a-f]{16}$")


def contrast_of(findings: ExplanationInput, old: float, new: float) -> Contrast:
    sides = zip(findings.through(NATIVE), (old, new), strict=True)
    return Contrast(*(Tally(seen, _trail, whole) for seen, whole in sides))


def _trail(frames: Frames) -> Trail:
    """The two sides' builds differ in their paths and addresses, so only the names count."""
    return tuple(
        (Place("", _DECORATION.sub("", name.replace("(anonymous namespace)::", ""))), line)
        for file, name, line, _ in frames
        if not (name.startswith(("0x", "???")) or _SYSTEM.match(os.path.basename(file)))
    )


def most_grown(contrast: Contrast) -> tuple[str, float] | None:
    credited = contrast.credited({*contrast.old.total, *contrast.new.total})
    return next(((place.name, amount) for place, amount in credited.items()), None)


def edited_symbol(findings: ExplanationInput, contrast: Contrast) -> Explanation | None:
    sources = filter(NATIVE_SOURCE.fullmatch, findings.inputs)
    edits = [edit for file in sources for edit in findings.edits.in_file(file)]
    names, every = {edit.function for edit in edits}, (*contrast.old.total, *contrast.new.total)
    suspects = {place for place in every if place.name.rpartition("::")[2] in names}
    for place, amount in contrast.credited(suspects).items():
        ours = [edit for edit in edits if edit.function == place.name.rpartition("::")[2]]
        summary = f"{place.name} ({ours[0].shown.file}:{ours[0].shown.line}) was edited, and adds "
        summary += f"{contrast.in_words(amount)}."
        share = contrast.share(amount)
        return Explanation(summary, place.name, share, share >= MOST, as_shown(ours))
    return None
