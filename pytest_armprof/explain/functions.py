"""Finding the Python function that caused a slowdown."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile

from pytest_armprof.explain.edits import Edit, Edits, as_shown
from pytest_armprof.explain.inputs import MOST, ProfileDiff
from pytest_armprof.explain.profiles import Place, Stack, growth
from pytest_armprof.explain.sources import MODULE, words_in
from pytest_armprof.model import Explanation, FunctionChange

_MOST_FUNCTIONS = 60
# The factor by which a call count must grow to be mentioned.
_MORE_CALLS = 1.25
# A diff of at most this many lines is shown whole.
_SMALL_DIFF = 6
# A row of the table must show this much of the growth that the summary gives its function.
_AGREES = 0.8
# A library's source is not read, so its wrappers are known by their usual names.
_LIBRARY_WRAPPERS = frozenset({"wrapper", "wrapped", "inner"})


class Functions:
    def __init__(self, diff: ProfileDiff, edits: Edits) -> None:
        self._diff, self._edits = diff, edits
        self._old, self._new = diff.old, diff.new
        self._ours = {p for p in (*self._old.total, *self._new.total) if not p.module}
        #: The function that ``edited`` or ``unedited`` has named.
        self.named: Place | None = None
        # The old and new time that the summary is about.
        self._named_times: tuple[float, float] | None = None

    @property
    def edited_count(self) -> int:
        """How many of the sampled or traced functions were edited."""
        ran = {*self._ours, *self._old.calls, *self._new.calls}
        return sum(self._is_edited(place) for place in ran if not place.module)

    def edited(self) -> Explanation | None:
        """The innermost edited function that grew, if an edit in it can affect its slowest line."""
        suspects = {place for place in self._ours if self._is_suspect(place)}
        while attributed := self._diff.attributed(suspects):
            place, amount = next(iter(attributed.items()))
            line = self._hottest_line(place, suspects)
            if self._is_added(place):
                edits = self._edits.of_function(place.file, place.name)
                amount = min(amount, self._grown_around(place))
            else:
                edits = self._edits.affecting(place.file, place.name, line)
            if edits and self._diff.is_notable(0, amount):
                return self._blame(place, amount, line, edits, suspects)
            suspects.remove(place)
        return self._unsampled()

    def unedited(self) -> Explanation | None:
        """The function that grew most, with the edits elsewhere that may have caused it."""
        if not (attributed := self._diff.attributed(self._ours)):
            return None
        place, amount = next(iter(attributed.items()))
        self.named, line = place, self._hottest_line(place, self._ours)
        self._named_times = self._times_among(place, self._ours)
        edits = self._related(place)
        if not edits and (supplier := self._supplier(place)):
            return self._blame_supplier(supplier, place, line, amount)
        ending = "; it uses what these lines set" if edits else ""
        if not edits and len(self._edits.every) <= _SMALL_DIFF:
            edits = self._edits.every
        state = "was edited elsewhere" if self._is_edited(place) else "did not change"
        if times := self._call_ratio(place):
            state += f", and is called {_times(times)} as often"
        summary = (
            f"{_label(place, line)} adds {self._diff.in_words(amount)}, though it {state}{ending}."
        )
        return Explanation(summary, _name(place), self._diff.share(amount), False, as_shown(edits))

    def table(self) -> tuple[FunctionChange, ...]:
        """The one that was named, then those that grew most, then the heaviest."""
        own = self._old.attributed(self._ours), self._new.attributed(self._ours)
        grown = sorted(self._ours, key=lambda place: own[0][place] - own[1][place])
        heaviest = sorted(self._ours, key=lambda place: -self._new.total.get(place, 0))
        places = [*dict.fromkeys(filter(None, (self.named, *grown[:10], *heaviest)))]
        changes = []
        for place in places[:_MOST_FUNCTIONS]:
            nodes = self._edits.new(place.file).functions.get(place.name)
            caller = next(iter(growth({}, self._new.callers(place))), None)
            old, new = self._times_shown(place)
            change = FunctionChange(
                name=place.name,
                file=place.file,
                line=nodes[0].lineno if nodes else 0,
                old=old,
                new=new,
                old_own=own[0][place],
                new_own=own[1][place],
                old_calls=self._old.calls.get(place, 0),
                new_calls=self._new.calls.get(place, 0),
                edited=self._is_edited(place),
                caller=f"{caller.file}:{caller.name}" if caller else None,
            )
            changes.append(change)
        return tuple(changes)

    def _times_shown(self, place: Place) -> tuple[float, float]:
        """With its callees, unless a callee that changed too would hide what the summary says."""
        old, new = (s.total.get(place) or s.traced.get(place, 0) for s in (self._old, self._new))
        if place == self.named and self._named_times:
            before, after = self._named_times
            if new - old < _AGREES * min(after - before, self._diff.increase):
                return before, after
        return old, new

    def _times_among(self, place: Place, among: set[Place]) -> tuple[float, float]:
        return self._old.attributed(among)[place], self._new.attributed(among)[place]

    def _supplier(self, slow: Place) -> Place | None:
        """An edited function that the slow one or one of its callers names."""
        callers = [place for place, _ in reversed(self._heaviest_path(slow)) if not place.module]
        edited = {Place(edit.shown.file, edit.function) for edit in self._edits.every}
        for caller in callers:
            source = self._edits.new(caller.file)
            words = words_in(" ".join(map(source.text_of, source.functions.get(caller.name, ()))))
            for place in sorted(edited.difference(callers)):
                if place.name.rpartition(".")[2] in words and self._new.calls.get(place):
                    return place
        return None

    def _blame_supplier(
        self, supplier: Place, slow: Place, line: int, amount: float
    ) -> Explanation:
        edits = self._edits.of_function(supplier.file, supplier.name)
        summary = (
            f"Likely cause: {_label(supplier, edits[0].shown.line)} was edited. It is quick "
            f"itself, but its result may slow {_label(slow, line)}, which adds "
            f"{self._diff.in_words(amount)}."
        )
        return Explanation(
            summary, _name(supplier), self._diff.share(amount), False, as_shown(edits)
        )

    def _is_edited(self, place: Place) -> bool:
        return place.file in self._edits.files and self._edits.is_edited(place.file, place.name)

    def _is_added(self, place: Place) -> bool:
        return self._is_edited(place) and self._edits.is_added(place.file, place.name)

    def _is_suspect(self, place: Place) -> bool:
        """Whether it was edited, and did not grow only because it is called more often."""
        if not self._is_edited(place):
            return False
        before, after = self._old.total.get(place, 0), self._new.total.get(place, 0)
        if not (before or self._old.calls.get(place)):
            return self._is_added(place) or not self._is_newly_called(place)
        if (times := self._call_ratio(place)) and not self._recurses(place):
            return after - before * times > MOST * (after - before)
        return True

    def _is_newly_called(self, place: Place) -> bool:
        """Whether an edit in a caller explains why only the new side's profile has it.

        If not, the old side may have cached its result, or run it too quickly to be sampled.
        """
        if any(e.shown.text.strip()[0] == "@" for e in self._edits.of_function(*place[:2])):
            return False
        way = takewhile(lambda step: step[0] != place, self._heaviest_path(place))
        return any(
            self._edits.affecting(caller.file, caller.name, line)
            for caller, line in way
            if not caller.module and self._is_edited(caller)
        )

    def _heaviest_path(self, place: Place) -> Stack:
        paths = self._new.paths
        return max((p for p in paths if place in dict(p)), key=paths.__getitem__, default=())

    def _recurses(self, place: Place) -> bool:
        return any(len({n for p, n in path if p == place}) > 1 for path in self._new.paths)

    def _grown_around(self, added: Place) -> float:
        """The growth of its nearest callers that are not new. It may only replace other work."""
        seen = {added}
        while callers := [c for c in growth({}, self._new.callers(added)) if c not in seen]:
            if older := [caller for caller in callers if not self._is_added(caller)]:
                return sum(map(self._diff.grown, older))
            seen.add(added := callers[0])
        return self._diff.increase

    def _hottest_line(self, place: Place, among: set[Place]) -> int:
        by_line = (side.by_line(place, among) for side in (self._old, self._new))
        return next(iter(growth(*by_line)), 0)

    def _blame(
        self, place: Place, amount: float, line: int, edits: list[Edit], among: set[Place]
    ) -> Explanation:
        self.named, diff = place, self._diff
        self._named_times = self._times_among(place, among)
        below = growth(*(side.below(place, among) for side in (self._old, self._new)))
        heavy = [inner for inner, grown in below.items() if grown > MOST * amount]
        state = "is new" if self._is_added(place) else "was edited"
        how = next(self._how(place, heavy), "")
        summary = f"{_label(place, line)} {state}, and adds {diff.in_words(amount)}{how}."
        # The edited line may only call code that another edit made slower.
        rivals = [p for p in heavy if not (p.module or self._call_ratio(p)) and self._related(p)]
        is_sure = diff.share(amount) >= MOST and not any(map(self._old.total.get, rivals))
        if not self._is_added(place):
            every = self._edits.of_function(place.file, place.name)
            edits = every if len(every) <= _SMALL_DIFF else edits
        return Explanation(
            summary, _name(place), diff.share(amount), is_sure, as_shown(edits, line)
        )

    def _how(self, place: Place, heavy: list[Place]) -> Iterator[str]:
        """Endings for the summary, best first. ``heavy`` are callees with most of its growth."""
        unwrapped = (p for p in heavy if not (p.module and p.name in _LIBRARY_WRAPPERS))
        outermost = sorted(unwrapped, key=self._depth)
        for inner in outermost:
            if inner.name == MODULE and not self._old.total.get(inner):
                yield f": it now imports {inner.module or inner.file}"
        for inner in outermost:
            if times := self._call_ratio(inner):
                yield f": it calls {inner.name} {_times(times)} as often"
        if self._is_added(place) and (callers := growth({}, self._new.callers(place))):
            calls = self._new.calls.get(place, 0)
            verb = "imports" if place.name == MODULE else "calls"
            often = f" {calls:,.0f} times" if calls >= 2 else ""
            yield f": {_name(next(iter(callers)))} {verb} it{often}"
        for inner in (inner for inner in outermost if inner.name[:1] != "<"):
            yield f", most of it in {inner.name} ({inner.file})"

    def _depth(self, place: Place) -> int:
        places = ([*dict(path)] for path in self._new.paths)
        return min(path.index(place) for path in places if place in path)

    def _call_ratio(self, place: Place) -> float | None:
        """How many times as often it is now called, if that is clearly more."""
        before, after = self._old.calls.get(place, 0), self._new.calls.get(place, 0)
        return after / before if before and after > _MORE_CALLS * before else None

    def _related(self, place: Place) -> list[Edit]:
        """The edits elsewhere that set a name which this function or a call to it uses."""
        source = self._edits.new(place.file)
        nodes = source.functions.get(place.name, ())
        texts = [source.text_of(node) for node in nodes]
        for step, line in self._heaviest_path(place):
            lines = [] if step.module else self._edits.new(step.file).lines
            texts += lines[line - 1 : line]
        ran = {(p.file, p.name) for p in self._ours if p.name != MODULE}
        found = self._edits.setting(words_in(" ".join(texts)))
        return [edit for edit in found if (edit.shown.file, edit.function) not in ran]

    def _unsampled(self) -> Explanation | None:
        """An edited function that only cProfile saw. One with no call or loop is never sampled."""
        diff = self._diff
        for place, amount in growth(self._old.traced, self._new.traced).items():
            was_missed = self._new.total.get(place, 0) < MOST * amount
            is_large = amount > MOST * diff.increase
            if was_missed and is_large and not place.module and self._is_edited(place):
                self.named, edits = place, self._edits.of_function(place.file, place.name)
                self._named_times = self._old.traced.get(place, 0), self._new.traced[place]
                line = edits[0].shown.line if edits else 0
                summary = f"{_label(place, line)} was edited, and adds about "
                summary += f"{diff.in_words(amount)}."
                return Explanation(
                    summary, _name(place), diff.share(amount), False, as_shown(edits)
                )
        return None


def _name(place: Place) -> str:
    return place.file if place.name == MODULE else place.name


def _label(place: Place, line: int) -> str:
    where = f"{place.file}:{line}"
    return where if place.name == MODULE else f"{place.name} ({where})"


def _times(ratio: float) -> str:
    return f"{ratio:,.0f} times" if ratio >= 9.95 else f"{ratio:.2g} times"
