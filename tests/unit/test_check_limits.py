"""Invented values just inside and just outside each limit of each check."""

from statistics import median

import pytest

from pytest_armprof.gate import problems, stored
from pytest_armprof.gate.checks import Decision, Pair, Samples
from pytest_armprof.gate.paired import Paired
from pytest_armprof.gate.policy import Policy
from pytest_armprof.gate.recorded import Recorded
from pytest_armprof.model import OPERATORS, TIME, Benchmark, Measurement


def outcome(result):
    return result.verdict if isinstance(result, Decision) else type(result).__name__


def pairs_of(changes, **fields):
    return tuple(Pair(change, change, **fields) for change in changes)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ([0, 0, 0], "ok"),
        ([0.04, 0.04, 0.09], "ok"),
        ([0.04, 0.04, 0.11], "inconclusive"),
        ([0.03, 0.06, 0.06], "regressed"),
        ([0.02, 0.06, 0.06], "inconclusive"),
        ([-0.03, -0.06, -0.06], "improved"),
        ([-0.02, -0.06, -0.06], "ok"),
        ([-0.04, -0.04, -0.04], "ok"),
    ],
)
def test_counted_passes_must_agree(changes, expected):
    assert Paired(0.05).judge(Samples(pairs=pairs_of(changes), exact=True)).verdict == expected


@pytest.mark.parametrize(
    ("typical", "summed", "expected"),
    [(0.04, 0.04, "ok"), (0.06, 0, "More"), (-0.06, 0, "More"), (0, 0.06, "More")],
)
def test_one_pair_passes_an_untouched_benchmark_only_if_both_ratios_are_level(
    typical, summed, expected
):
    samples = Samples(pairs=(Pair(typical, summed),), untouched=True)
    assert outcome(Paired(0.05).judge(samples)) == expected


def recorded(before, after, metric="cycles", unit="cycles", threshold=0.05):
    old, new = (
        Measurement("b", median(samples), tuple(samples), metric=metric, unit=unit)
        for samples in (before, after)
    )
    return Recorded(old, threshold).judge(Samples((new,)))


@pytest.mark.parametrize(
    ("before", "after", "metric", "unit", "is_zeroed"),
    [
        ([9, 9, 9], [9, 9, 0], "cycles", "cycles", True),
        ([9, 9, 0], [9, 9, 0], "cycles", "cycles", False),
        ([9, 9, 9], [9, 9, 0], TIME, "ns", False),
        ([9], [0], "operators", OPERATORS, False),
    ],
)
def test_a_counter_that_newly_reads_zero_is_no_measurement(before, after, metric, unit, is_zeroed):
    assert (recorded(before, after, metric, unit) is problems.ZEROED) is is_zeroed


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ([100] * 8 + [200] * 2, "inconclusive"),
        ([100] * 9 + [300], "ok"),
        ([100] * 8 + [110] * 2, "ok"),
        ([100] * 38 + [900] * 2, "ok"),
    ],
)
def test_a_few_slow_timed_runs_are_inconclusive_if_they_raise_the_mean(after, expected):
    assert recorded([100] * 10, after, TIME, "ns").verdict == expected


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([100, 100, 100], [100, 100, 100, 200], "regressed"),
        ([100, 100, 150], [100, 100, 250], "regressed"),
        ([100, 100, 150], [100, 100, 100, 250], "ok"),
        ([100, 100, 300], [100, 100], "Problem"),
        ([100, 100, 150], [100, 100], "ok"),
        ([100, 100, 300], [100, 100, 100], "ok"),
    ],
)
def test_counted_runs_are_summed_only_where_they_are_the_same_runs(before, after, expected):
    assert outcome(recorded(before, after)) == expected


def process(value, cpu_share=1.0, spread=0.0, probe=1.0, **fields):
    probes = {"loop": probe}
    return Measurement(
        "b", value, (value,), cpu_share=cpu_share, spread=spread, probes=probes, **fields
    )


@pytest.mark.parametrize(
    ("old", "lenient", "detectable"),
    [
        (process(100), False, 0.45),
        (process(100, spread=0.9), False, 0.8),
        (process(100), True, 1.55),
        (process(100, cpu_share=0), False, 0.11),
        (process(100, cpu_share=0, spread=0.04), True, 0.17),
        (process(100, cpu_share=0, spread=0.1), True, 1.25),
        (process(100, cpu_share=0, metric="page_faults"), False, 0.07),
    ],
)
def test_the_stored_check_allows_for_the_noise_of_what_it_measures(old, lenient, detectable):
    decision = stored.Stored(old, 0.05, lenient).judge(Samples((old,)))
    assert decision.detectable == pytest.approx(detectable)


def test_one_process_of_an_exact_count_fails_the_stored_check():
    samples = Samples((process(200),), exact=True)
    assert outcome(stored.Stored(process(100), 0.05).judge(samples)) == "regressed"


@pytest.mark.parametrize(
    ("policy", "verdict", "over_budget", "expected"),
    [
        (Policy(accept_slower=True), "regressed", False, (True, False)),
        (Policy(accept_slower=True), "regressed", True, (False, True)),
        (Policy(accept_slower=True), "uncompared", False, (False, True)),
        (Policy(accept_slower=True), "ok", False, (False, False)),
    ],
)
def test_an_update_accepts_a_slowdown_and_nothing_else(policy, verdict, over_budget, expected):
    new = 11 if over_budget else 9
    applied = policy.apply(Benchmark("b", verdict, None, None, None, new=new, budget=10))
    assert (applied.accepted, applied.failed) == expected
