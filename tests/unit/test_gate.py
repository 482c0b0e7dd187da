"""Decisions on invented timings."""

import math
import random
from dataclasses import replace

import pytest

from pytest_armprof.errors import ArmprofError
from pytest_armprof.gate import paired, recorded, statistics, stored
from pytest_armprof.gate.creep import creep
from pytest_armprof.gate.policy import Policy
from pytest_armprof.model import Benchmark, Measurement
from pytest_armprof.units import parse_duration, parse_threshold, quantity


@pytest.mark.needs("scipy")
def test_the_statistics_agree_with_scipy():
    from scipy import stats

    for freedom in (1, 2, 3, 8, 57, 400):
        for alpha in (0.025, 1e-3, 1e-6):
            assert statistics.t_quantile(alpha, freedom) == pytest.approx(
                stats.t.isf(alpha, freedom)
            )
    rng = random.Random(1)
    old, new = ([rng.gauss(mean, 1) for _ in range(10)] for mean in (0, 1))
    assert statistics.estimate(old).centre == pytest.approx(stats.trim_mean(old, 0.2))
    assert statistics.estimate(old).error == pytest.approx(
        stats.mstats.trimmed_stde(old, (0.2, 0.2))
    )
    welch = stats.ttest_ind(new[:4], old[:4], equal_var=False)
    change = statistics.difference(statistics.estimate(old[:4]), statistics.estimate(new[:4]))
    assert (change.centre / change.error, change.freedom) == (
        pytest.approx(welch.statistic),
        int(welch.df),
    )


def simulated_run(rng, slowdowns, most_pairs=40):
    """Each process is 1 to 4% off, and one in thirty is 20% off."""
    noise = [rng.uniform(0.01, 0.04) for _ in slowdowns]
    pairs, verdicts = [[] for _ in slowdowns], ["inconclusive"] * len(slowdowns)
    for taken in range(1, most_pairs + 1):
        undecided = [n for n, verdict in enumerate(verdicts) if verdict == "inconclusive"]
        for n in undecided:
            outlier = rng.choice([-0.2, 0.2]) * (rng.random() < 1 / 30)
            sample = math.log1p(slowdowns[n]) + rng.gauss(0, noise[n]) + outlier
            pairs[n].append(paired.Pair(sample, sample + rng.gauss(0, 0.02)))
            if taken >= paired.SCREENING_PAIRS:
                verdicts[n] = paired.judge(pairs[n], 0.05, len(undecided)).verdict
    return verdicts


@pytest.mark.parametrize(("size", "runs"), [(8, 400), (50, 100)])
def test_at_most_one_unchanged_run_in_a_hundred_is_red(size, runs):
    rng = random.Random(size)
    assert sum("regressed" in simulated_run(rng, [0] * size) for _ in range(runs)) <= runs / 100


@pytest.mark.parametrize("size", [8, 50])
def test_ten_percent_is_caught_however_large_the_suite(size):
    rng = random.Random(size)
    caught = [
        simulated_run(rng, [0.1] * 4 + [0] * (size - 4))[:4].count("regressed") for _ in range(60)
    ]
    assert sum(caught) >= 0.95 * 240


def test_two_percent_is_let_through():
    rng = random.Random(2)
    assert sum(simulated_run(rng, [0.02] * 8).count("regressed") for _ in range(100)) <= 8


@pytest.mark.parametrize(
    ("typical", "summed", "verdict"),
    [
        ([0, 0.01, -0.01], None, "ok"),
        ([-0.3, -0.31, -0.29], None, "improved"),
        ([1, 1.01, 0.99], None, "inconclusive"),
        ([1, 1.01, 0.99] * 2, None, "regressed"),
        ([1, 1, 1, 0, 0.01, -0.01], None, "inconclusive"),
        ([-0.2, 0.2, 0], None, "inconclusive"),
        ([0.01] * 6, [0.7, 0.71, 0.69] * 2, "regressed"),
    ],
)
def test_paired_verdicts(typical, summed, verdict):
    pairs = list(map(paired.Pair, typical, summed or typical))
    assert paired.judge(pairs, 0.05, 1).verdict == verdict


def timed(value, probe=1.0, cpu_share=1.0):
    return Measurement(
        "b", value, (value,), cpu_share=cpu_share, spread=0.01, probes={"loop": probe}
    )


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (timed(100), [timed(125)], "ok"),
        (timed(100), [timed(200)], "regressed"),
        (timed(100), [timed(200, probe=2)], "ok"),
        (timed(100), [timed(400, probe=2)], "regressed"),
        (timed(100), [timed(300), timed(100)], "ok"),
        (timed(100), [timed(200)] * 5 + [timed(200, probe=3)], "regressed"),
        (timed(100), [timed(200)] * 4 + [timed(100)] * 2, "ok"),
        (timed(100, cpu_share=0), [timed(200)] * 5 + [timed(100)], "ok"),
        (timed(100), [timed(100, probe=0.3)], "ok"),
        (timed(100), [timed(100, probe=3)], "ok"),
        (timed(100), [timed(40)], "improved"),
        (timed(100), [timed(50, probe=0.5)], "ok"),
        (timed(100, cpu_share=0), [timed(130, probe=2)], "regressed"),
    ],
)
def test_stored_verdicts_excuse_only_time_on_a_slower_cpu(old, new, verdict):
    assert stored.judge(old, new, 0.05).verdict == verdict


def test_one_slow_probe_of_three_does_not_excuse_a_doubling():
    old = replace(timed(100), probes={"a": 1, "b": 1, "c": 1})
    decision = stored.judge(old, [replace(timed(200), probes={"a": 1, "b": 1, "c": 2})], 0.05)
    assert (decision.verdict, decision.ratio) == ("regressed", pytest.approx(2 / 2 ** (1 / 3)))


def test_a_baseline_whose_best_process_had_slow_probes_raises_no_alarm():
    old = stored.combine([timed(100, probe=2), timed(100), timed(180, probe=1.8)])
    decision = stored.judge(old, [timed(190, probe=1.9)], 0.05)
    assert (old.value, decision.verdict, decision.ratio) == (100, "ok", pytest.approx(1))
    assert "speed differs" in decision.notes[0]


def test_a_baseline_does_not_take_lost_cores_for_a_slower_machine():
    old = stored.combine([replace(timed(100), parallelism=2), timed(200), timed(200)])
    assert (old.value, old.parallelism, old.probes) == (100, 2, {"loop": 1})


@pytest.mark.parametrize(
    ("cores_before", "cores_now", "value", "lenient", "verdict"),
    [
        (2, 2, 200, False, "regressed"),
        (2, 1, 200, False, "ok"),
        (2, 1, 400, False, "regressed"),
        (8, 1, 800, False, "regressed"),
        (8, 1, 800, True, "ok"),
        (1, 1, 320, True, "regressed"),
    ],
)
def test_a_neighbour_may_take_cores(cores_before, cores_now, value, lenient, verdict):
    old = replace(timed(100), parallelism=cores_before)
    new = replace(timed(value), parallelism=cores_now)
    assert stored.judge(old, [new], 0.05, lenient=lenient).verdict == verdict


def test_lost_cores_do_not_excuse_waiting():
    old = replace(timed(100, cpu_share=0), parallelism=2)
    assert stored.judge(old, [timed(150)], 0.05).verdict == "regressed"


def test_one_late_wake_up_does_not_make_a_sleep_cpu_bound():
    shares = 0.01, 0.7, 0.02
    assert stored.combine([timed(100, cpu_share=share) for share in shares]).cpu_share == 0.02


def test_the_reported_change_is_the_one_that_decided():
    decision = stored.judge(timed(100), [timed(v) for v in (130, 140, 190, 200, 200, 200)], 0.05)
    assert (decision.verdict, decision.ratio, decision.notes) == ("ok", 1.4, ())


def test_the_stored_check_states_exactly_what_it_could_see():
    limit = 100 * (1 + stored.judge(timed(100), [timed(100)], 0.05).detectable)
    verdicts = [stored.judge(timed(100), [timed(limit * f)], 0.05).verdict for f in (0.99, 1.01)]
    assert verdicts == ["ok", "regressed"]
    assert stored.judge(timed(100), [timed(200)], 0.05, lenient=True).verdict == "ok"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ([100], [105], ("ok", "direct")),
        ([100], [106], ("regressed", "direct")),
        ([0], [0], ("ok", "direct")),
        ([100], [0], ("inconclusive", "direct")),
        ([100] * 9, [106] * 9, ("regressed", "direct")),
        ([99, 100, 101] * 3, [119, 120, 121] * 3, ("regressed", "stored")),
        ([50, 100, 200] * 3, [55, 110, 220] * 3, ("inconclusive", "stored")),
    ],
)
def test_recorded_verdicts(old, new, expected):
    sides = (Measurement("b", sorted(s)[len(s) // 2], tuple(s)) for s in (old, new))
    decision = recorded.judge(*sides, 0.05, 1)
    assert (decision.verdict, decision.method) == expected


@pytest.mark.parametrize(
    ("policy", "verdict", "ratio", "fails"),
    [
        (Policy(), "new", None, False),
        (Policy(strict=True), "new", None, True),
        (Policy(), "inconclusive", 1.3, False),
        (Policy(strict=True), "inconclusive", 1.08, False),
        (Policy(strict=True), "inconclusive", 1.3, True),
        (Policy(fail_inconclusive=True), "inconclusive", 1.0, True),
        (Policy(accept=("test_a[1]",)), "regressed", 2, False),
        (Policy(accept=("test_b",)), "regressed", 2, True),
        (Policy(accept=("*",)), "error", None, True),
    ],
)
def test_which_verdicts_fail(policy, verdict, ratio, fails):
    benchmark = Benchmark("t.py::test_a[1]", verdict, None, ratio, None, threshold=0.05)
    assert policy.apply(benchmark).failed is fails


def test_creep_is_small_steps_that_add_up():
    assert creep([50, 100, 104, 108], 0.05) == (1, 1.08)
    assert [creep(v, 0.05) for v in ([100, 120], [100, 104, 100, 104], [100], [0, 0])] == [None] * 4


def test_units():
    assert [parse_threshold(text) for text in ("5%", 5, " 0.5 % ")] == [0.05, 0.05, 0.005]
    assert [parse_duration(text) for text in ("5ms", "1.5 \u00b5s", "2S")] == [5e6, 1500, 2e9]
    assert [quantity(value) for value in (0.5, 999.9, 4.1e6)] == ["0.50 ns", "1.00 us", "4.10 ms"]
    for bad in ("0.05", "-5%", "nan", "0", "5x", ""):
        with pytest.raises(ArmprofError):
            parse_threshold(bad)
