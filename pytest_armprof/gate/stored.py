"""The stored check: today's timings against those recorded on the same class of machine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from statistics import geometric_mean, median, median_low

from pytest_armprof.gate.decision import Decision
from pytest_armprof.model import TIME, Measurement, Verdict

# How far time on the CPU moves between runs after the probes have had their say, at least and
# at most; and the least allowed for time spent waiting, and for counts.
_LEAST_CPU_NOISE = 0.4
_MOST_CPU_NOISE = 0.75
_LEAST_WAITING_NOISE = 0.06
_LEAST_COUNTING_NOISE = 0.02
# What no drift of the machine explains.
_LENIENT_CPU_NOISE = 1.5
# Probes are not the benchmark, so they may tighten the limit only this far.
_LEAST_MACHINE_FACTOR = 0.75
# A neighbour that runs as many threads as the benchmark does takes half of its cores.
_MOST_CORES_LOST = 2.0

_OTHER_SPEED = "The machine's speed differs from the baseline's, and the change allows for that."
_FEWER_CORES = "It got fewer cores than the baseline did, and the limit allows for that."


def combine(processes: Sequence[Measurement]) -> Measurement:
    """One measurement from several processes. Noise only adds time, so the best value stands.

    The best process is often one whose probes were unlucky, so the probes are set to what the
    typical process would have read at that value.
    """
    best = min(processes, key=lambda process: process.value)
    cpu_share = max(process.cpu_share for process in processes)

    def at_best(process: Measurement, probe: str) -> float:
        # Neither waiting nor the loss of a core says anything about the machine's speed.
        faster = best.value * best.parallelism / (process.value * process.parallelism)
        return process.probes[probe] * (faster if cpu_share > 0.5 else 1)

    return replace(
        best,
        samples=tuple(process.value for process in processes),
        cpu_share=cpu_share,
        spread=median(process.spread for process in processes),
        probes={probe: median(at_best(p, probe) for p in processes) for probe in best.probes},
    )


def judge(
    old: Measurement, processes: Sequence[Measurement], threshold: float, *, lenient: bool = False
) -> Decision:
    """``lenient`` fails only what no state of the machine could explain."""
    noise = _noise(old, processes, lenient)

    def ratio_of(new: Measurement) -> float:
        return _corrected(old, new, max(_machine(old, new), _LEAST_MACHINE_FACTOR))

    def limit_of(new: Measurement) -> float:
        # No single-threaded probe sees a neighbour take cores from a threaded benchmark.
        lost = max(old.parallelism / new.parallelism, 1)
        return (1 + threshold + noise) * (lost if lenient else min(lost, _MOST_CORES_LOST))

    kindest_first = sorted(processes, key=lambda new: ratio_of(new) / limit_of(new))
    ratios = [ratio_of(new) for new in processes]
    if old.cpu_share > 0.5 and len(processes) > 2:
        # A probe that is interrupted excuses too much, so one process can be outvoted.
        deciding, ratio = kindest_first[1], median_low(ratios)
    else:
        deciding, ratio = kindest_first[0], min(ratios)
    best = min(processes, key=lambda new: new.value)
    verdict: Verdict = "ok"
    if ratio_of(deciding) > limit_of(deciding):
        verdict = "regressed"
    elif _corrected(old, best, min(_machine(old, best), 1)) * (1 + threshold + noise) < 1:
        verdict = "improved"
    notes = []
    if abs(best.value / old.value / ratio - 1) > 0.02:
        notes.append(_OTHER_SPEED)
    if old.parallelism > 1.25 * deciding.parallelism:
        notes.append(_FEWER_CORES)
    interval = ratio * (1 + threshold) / limit_of(deciding), ratio * (1 + noise)
    return Decision(verdict, "stored", ratio, interval, limit_of(deciding) - 1, tuple(notes))


def _noise(old: Measurement, processes: Sequence[Measurement], lenient: bool) -> float:
    spread = max(old.spread, median(process.spread for process in processes))
    on_cpu = min(max(0.3 + spread, _LEAST_CPU_NOISE), _MOST_CPU_NOISE)
    least = _LEAST_WAITING_NOISE if old.metric == TIME else _LEAST_COUNTING_NOISE
    elsewhere = min(max(3 * spread, least), on_cpu)
    if lenient:
        on_cpu, elsewhere = _LENIENT_CPU_NOISE, elsewhere * (4 if spread > 0.05 else 1)
    return old.cpu_share * on_cpu + (1 - old.cpu_share) * elsewhere


def _machine(old: Measurement, new: Measurement) -> float:
    """How much slower the probes ran, on average: the slowest would often excuse a doubling."""
    shared = old.probes.keys() & new.probes.keys()
    return geometric_mean([new.probes[name] / old.probes[name] for name in shared] or [1.0])


def _corrected(old: Measurement, new: Measurement, machine: float) -> float:
    """New over old, for a machine that stretches time on the CPU by this much."""
    return new.value / old.value / (old.cpu_share * machine + 1 - old.cpu_share)
