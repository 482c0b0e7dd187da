"""Blaming a Python function: one that the change added or edited, or where the time grew."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile

from pytest_armprof.explain.edits import Edit, Edits, as_shown
from pytest_armprof.explain.inputs import MOST, Contrast
from pytest_armprof.explain.sources import MODULE, words_in
from pytest_armprof.explain.profiles import Place, Trail, growth
from pytest_armprof.model import Explanation, FunctionChange

_MOST_FUNCTIONS = 60
_OFTENER = 1.25
# A diff of no more lines than this is shown whole, where nothing says which of them matter.
_SMALL_DIFF = 6


class Functions:
    def __init__(self, contrast: Contrast, edits: Edits) -> None:
        self._contrast, self._edits = contrast, edits
        self._old, self._new = contrast.old, contrast.new
        self._ours = {p for p in (*self._old.total, *self._new.total) if not p.module}
        #: The function that ``edited`` or ``unedited`` has named.
        self.named: Place | None = None

    @property
    def edited_count(self) -> int:
        """Among the functions that were sampled or traced."""
        ran = {*self._ours, *self._old.calls, *self._new.calls}
        return sum(self._is_edited(place) for place in ran if not place.module)

    def edited(self) -> Explanation | None:
        """Time goes to the innermost edited function, unless no edit there bears on its line."""
        suspects = {place for place in self._ours if self._is_suspect(place)}
        while credited := self._contrast.credited(suspects):
            place, amount = next(iter(credited.items()))
            line = self._hottest_line(place, suspects)
            if self._is_added(place):
                edits = self._edits.of_function(place.file, place.name)
                amount = min(amount, self._grown_around(place))
            else:
                edits = self._edits.bearing_on(place.file, place.name, line)
            if edits and self._contrast.is_notable(0, amount):
                return self._blame(place, amount, line, edits, suspects)
            suspects.remove(place)
        return self._unsampled()

    def unedited(self) -> Explanation | None:
        """Where the time grew, with the edits elsewhere that may have done that."""
        if not (credited := self._contrast.credited(self._ours)):
            return None
        place, amount = next(iter(credited.items()))
        self.named, line = place, self._hottest_line(place, self._ours)
        edits = self._related(place)
        ending = "; it uses what these lines set" if edits else ""
        if not edits and len(self._edits.every) <= _SMALL_DIFF:
            edits = self._edits.every
        state = "was edited elsewhere" if self._is_edited(place) else "did not change"
        if times := self._oftener(place):
            state += f", and is called {_times(times)} as often"
        summary = (
            f"{_label(place, line)} adds {self._contrast.in_words(amount)}, "
            f"though it {state}{ending}."
        )
        return Explanation(summary, _name(place), self._contrast.share(amount), False, as_shown(edits))

    def table(self) -> tuple[FunctionChange, ...]:
        """The one that was named, then those that grew most, then the heaviest."""
        own = self._old.credited(self._ours), self._new.credited(self._ours)
        grown = sorted(self._ours, key=lambda place: own[0][place] - own[1][place])
        heaviest = sorted(self._ours, key=lambda place: -self._new.total.get(place, 0))
        places = [*dict.fromkeys(filter(None, (self.named, *grown[:10], *heaviest)))]
        changes = []
        for place in places[:_MOST_FUNCTIONS]:
            sides = self._old, self._new
            nodes = self._edits.new(place.file).functions.get(place.name)
            caller = next(iter(growth({}, self._new.callers(place))), None)
            old, new = (side.total.get(place) or side.traced.get(place, 0) for side in sides)
            about = place.name, place.file, nodes[0].lineno if nodes else 0
            times = old, new, own[0][place], own[1][place]
            calls = self._old.calls.get(place, 0), self._new.calls.get(place, 0)
            called_by = f"{caller.file}:{caller.name}" if caller else None
            changes.append(
                FunctionChange(*about, *times, *calls, self._is_edited(place), called_by)
            )
        return tuple(changes)

    def _is_edited(self, place: Place) -> bool:
        return place.file in self._edits.files and self._edits.is_edited(place.file, place.name)

    def _is_added(self, place: Place) -> bool:
        return self._is_edited(place) and self._edits.is_added(place.file, place.name)

    def _is_suspect(self, place: Place) -> bool:
        """An edit does not make a function guilty of being called more often, or at all."""
        if not self._is_edited(place):
            return False
        before, after = self._old.total.get(place, 0), self._new.total.get(place, 0)
        if not (before or self._old.calls.get(place)):
            return self._is_added(place) or not self._is_newly_called(place)
        if (times := self._oftener(place)) and not self._recurses(place):
            return after - before * times > MOST * (after - before)
        return True

    def _is_newly_called(self, place: Place) -> bool:
        """Otherwise the old side may have had it cached, or got through it between two samples."""
        if any(e.shown.text.strip()[0] == "@" for e in self._edits.of_function(*place[:2])):
            return False
        way = takewhile(lambda step: step[0] != place, self._heaviest_path(place))
        return any(
            self._edits.bearing_on(caller.file, caller.name, line)
            for caller, line in way
            if not caller.module and self._is_edited(caller)
        )

    def _heaviest_path(self, place: Place) -> Trail:
        paths = self._new.paths
        return max((p for p in paths if place in dict(p)), key=paths.__getitem__, default=())

    def _recurses(self, place: Place) -> bool:
        return any(len({n for p, n in path if p == place}) > 1 for path in self._new.paths)

    def _grown_around(self, added: Place) -> float:
        """An added function that only replaces other work does not make its caller grow."""
        seen = {added}
        while callers := [c for c in growth({}, self._new.callers(added)) if c not in seen]:
            if older := [caller for caller in callers if not self._is_added(caller)]:
                return sum(map(self._contrast.grown, older))
            seen.add(added := callers[0])
        return self._contrast.increase

    def _hottest_line(self, place: Place, among: set[Place]) -> int:
        by_line = (side.by_line(place, among) for side in (self._old, self._new))
        return next(iter(growth(*by_line)), 0)

    def _blame(
        self, place: Place, amount: float, line: int, edits: list[Edit], among: set[Place]
    ) -> Explanation:
        self.named, contrast = place, self._contrast
        below = growth(*(side.below(place, among) for side in (self._old, self._new)))
        heavy = [inner for inner, grown in below.items() if grown > MOST * amount]
        state = "is new" if self._is_added(place) else "was edited"
        how = next(self._how(place, heavy), "")
        summary = f"{_label(place, line)} {state}, and adds {contrast.in_words(amount)}{how}."
        # The line that was edited may only lead to code that another edit has slowed.
        rivals = [p for p in heavy if not (p.module or self._oftener(p)) and self._related(p)]
        is_sure = contrast.share(amount) >= MOST and not any(map(self._old.total.get, rivals))
        if not self._is_added(place):
            every = self._edits.of_function(place.file, place.name)
            edits = every if len(every) <= _SMALL_DIFF else edits
        return Explanation(summary, _name(place), contrast.share(amount), is_sure, as_shown(edits, line))

    def _how(self, place: Place, heavy: list[Place]) -> Iterator[str]:
        """``heavy`` is what it calls that has most of its growth."""
        outermost = sorted(heavy, key=self._depth)
        for inner in outermost:
            if inner.name == MODULE and not self._old.total.get(inner):
                yield f": it now imports {inner.module or inner.file}"
        for inner in outermost:
            if times := self._oftener(inner):
                yield f": it calls {inner.name} {_times(times)} as often"
        if self._is_added(place) and (callers := growth({}, self._new.callers(place))):
            calls = self._new.calls.get(place, 0)
            verb = "imports" if place.name == MODULE else "calls"
            often = f" {calls:,.0f} times" * (calls >= 2)
            yield f": {_name(next(iter(callers)))} {verb} it{often}"
        for inner in (inner for inner in outermost if inner.name[:1] != "<"):
            yield f", most of it in {inner.name} ({inner.file})"

    def _depth(self, place: Place) -> int:
        places = ([*dict(path)] for path in self._new.paths)
        return min(path.index(place) for path in places if place in path)

    def _oftener(self, place: Place) -> float | None:
        """How many times as often it is now called, if that is clearly more."""
        before, after = self._old.calls.get(place, 0), self._new.calls.get(place, 0)
        return after / before if before and after > _OFTENER * before else None

    def _related(self, place: Place) -> list[Edit]:
        """The edits in other functions that set a name which it, or the way to it, uses."""
        source = self._edits.new(place.file)
        nodes = source.functions.get(place.name, ())
        texts = [text for n in nodes for text in source.lines[n.lineno - 1 : n.end_lineno]]
        for step, line in self._heaviest_path(place):
            lines = [] if step.module else self._edits.new(step.file).lines
            texts += lines[line - 1 : line]
        ran = {(p.file, p.name) for p in self._ours if p.name != MODULE}
        found = self._edits.setting(words_in(" ".join(texts)))
        return [edit for edit in found if (edit.shown.file, edit.function) not in ran]

    def _unsampled(self) -> Explanation | None:
        """A function with no call or loop in it is never interrupted, so only a tracer sees it."""
        contrast = self._contrast
        for place, amount in growth(self._old.traced, self._new.traced).items():
            is_hidden = (
                self._new.total.get(place, 0) < MOST * amount > MOST * MOST * contrast.increase
            )
            if is_hidden and not place.module and self._is_edited(place):
                self.named, edits = place, self._edits.of_function(place.file, place.name)
                line = edits[0].shown.line if edits else 0
                summary = f"{_label(place, line)} was edited, and adds about "
                summary += f"{contrast.in_words(amount)}."
                return Explanation(summary, _name(place), contrast.share(amount), False, as_shown(edits))
        return None


def _name(place: Place) -> str:
    return place.file if place.name == MODULE else place.name


def _label(place: Place, line: int) -> str:
    where = f"{place.file}:{line}"
    return where if place.name == MODULE else f"{place.name} ({where})"


def _times(ratio: float) -> str:
    return f"{ratio:,.0f} times" if ratio >= 9.95 else f"{ratio:.2g} times"
