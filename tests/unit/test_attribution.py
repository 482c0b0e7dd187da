"""Choosing a cause from invented profiles, and when a short profile is enough."""

from dataclasses import replace

import pytest

from pytest_armprof.explain import attribution
from pytest_armprof.explain.edits import Edits
from pytest_armprof.explain.inputs import ExplanationInput
from pytest_armprof.explain.profiles import FrameResolver
from pytest_armprof.model import Benchmark, Change
from pytest_armprof.worker.profilers import SAMPLED, TRACED
from pytest_armprof.worker.profilers.raw_profiles import RawProfile

WORK = "def first():\n    return sum(range({}))\n\ndef second():\n    return sum(range({}))\n"


def profiled(tmp_path, counts, new_times, samples):
    roots, seen = (tmp_path / "old", tmp_path / "new"), []
    for root, numbers, times in zip(roots, ((10, 10), counts), ((50, 50), new_times), strict=True):
        root.mkdir()
        (root / "work.py").write_text(WORK.format(*numbers))
        frames = ("work.py", "first", 2, "work"), ("work.py", "second", 5, "work")
        stacks = (((frame,), time) for frame, time in zip(frames, times, strict=True))
        seen.append([RawProfile(SAMPLED, tuple(stacks), samples)])
    edits = Edits(*roots, ["work.py"])
    resolvers = [FrameResolver(root, edits, is_old=root.name == "old") for root in roots]
    return ExplanationInput(tuple(seen), tuple(resolvers), edits, {}, [], [])


@pytest.mark.parametrize(
    ("counts", "new_times", "samples", "is_plain"),
    [
        ((11, 10), (60, 50), 3000, True),
        ((11, 10), (60, 50), 100, False),  # It could be chance.
        ((11, 9), (60, 50), 3000, False),  # Two were edited.
        ((11, 10), (56, 54), 30000, False),  # Much of it is elsewhere.
        ((11, 10), (50, 60), 3000, False),  # All of it is elsewhere.
    ],
)
def test_only_one_edited_function_that_has_the_increase_ends_the_look(
    tmp_path, counts, new_times, samples, is_plain
):
    given = profiled(tmp_path, counts, new_times, samples)
    assert attribution.is_plain(given, 1e6, 1.1e6) is is_plain


@pytest.mark.parametrize(("samples", "start"), [(3000, "In edit: first "), (1, "edit adds ")])
def test_a_scope_leads_even_if_its_name_is_a_word_of_the_sentence(tmp_path, samples, start):
    slower = Benchmark("", "regressed", "paired", 1.1, None, old=1e6, new=1.1e6)
    slower = replace(slower, changes=(Change("edit", 5e5, 6e5),))
    given = profiled(tmp_path, (11, 10), (60, 50), samples)
    assert attribution.explained(slower, given, 1e6, 1.1e6).cause.summary.startswith(start)


def test_the_two_parts_of_a_look_add_up_to_the_whole():
    whole = attribution.profiles_for(1.1, native=False, data=False)
    first, rest = attribution.first_part(whole)
    assert first[SAMPLED] < rest[SAMPLED] == whole[SAMPLED] - first[SAMPLED]
    assert TRACED in first
    assert TRACED not in rest


@pytest.mark.parametrize(
    ("ratio", "native", "data"), [(2, False, False), (1.1, True, False), (1.1, False, True)]
)
def test_a_look_is_whole_if_it_is_short_or_more_than_python_changed(ratio, native, data):
    whole = attribution.profiles_for(ratio, native=native, data=data)
    assert attribution.first_part(whole) == (whole, {})
