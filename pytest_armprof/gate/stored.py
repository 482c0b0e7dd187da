"""The stored check: today's timings against those recorded on the same class of machine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from pytest_armprof.gate.decision import Decision
from pytest_armprof.model import TIME, Measurement, Verdict
from pytest_armprof.units import percent

# How far time on the CPU moves between runs after the probes have had their say, at least and
# at most; and the least allowed for time spent waiting, and for counts.
_LEAST_CPU_NOISE = 0.45
_MOST_CPU_NOISE = 0.75
_LEAST_WAITING_NOISE = 0.06
_LEAST_COUNTING_NOISE = 0.02
# When pairing has cleared the code, only what no drift of the machine explains should fail.
_CPU_NOISE_AFTER_PAIRING = 1.5
# Probes are not the benchmark, so they may tighten the limit only this far.
_LEAST_MACHINE_FACTOR = 0.75


def combine(processes: Sequence[Measurement]) -> Measurement:
    """One measurement from several processes. Noise only adds time, so the best one stands."""
    return replace(
        min(processes, key=lambda process: process.value),
        samples=tuple(process.value for process in processes),
        cpu_share=max(process.cpu_share for process in processes),
        spread=median(process.spread for process in processes),
        parallelism=max(process.parallelism for process in processes),
    )


def judge(
    old: Measurement, processes: Sequence[Measurement], threshold: float, *, cleared: bool = False
) -> Decision:
    """``regressed`` only if every process was over its limit. ``cleared`` is after a paired ok."""
    spread = max(old.spread, median(process.spread for process in processes))
    cpu_noise = min(max(0.3 + spread, _LEAST_CPU_NOISE), _MOST_CPU_NOISE)
    least = _LEAST_WAITING_NOISE if old.metric == TIME else _LEAST_COUNTING_NOISE
    other_noise = min(max(3 * spread, least), cpu_noise)
    if cleared:
        cpu_noise, other_noise = _CPU_NOISE_AFTER_PAIRING, other_noise * (4 if spread > 0.05 else 1)
    noise = old.cpu_share * cpu_noise + (1 - old.cpu_share) * other_noise

    def limit(new: Measurement) -> float:
        machine = max(*_probe_ratios(old, new), _LEAST_MACHINE_FACTOR)
        if cleared:
            # A neighbour can take all but one of its cores, which no single-threaded probe sees.
            machine *= old.parallelism
        on_cpu = old.cpu_share * machine * (1 + threshold + cpu_noise)
        return on_cpu + (1 - old.cpu_share) * (1 + threshold + other_noise)

    kindest = min(processes, key=lambda new: new.value / limit(new))
    best = min(processes, key=lambda new: new.value)
    ratio = best.value / old.value
    verdict: Verdict = "ok"
    if kindest.value / old.value > limit(kindest):
        verdict = "regressed"
    elif ratio * (1 + threshold + noise) < _stretch(old, min(1, *_probe_ratios(old, best))):
        verdict = "improved"
    notes = []
    if (
        (machine := max(_probe_ratios(old, kindest))) > 1.25
        and old.cpu_share > 0.5
        and ratio > 1.25
    ):
        notes.append(f"The probes ran {percent(machine - 1)} slower too, and that was allowed for.")
    interval = min(ratio, ratio * (1 + threshold) / limit(kindest)), ratio * (1 + noise)
    return Decision(verdict, "stored", ratio, interval, limit(kindest) - 1, tuple(notes))


def _probe_ratios(old: Measurement, new: Measurement) -> list[float]:
    shared = old.probes.keys() & new.probes.keys()
    return [new.probes[name] / old.probes[name] for name in shared] or [1.0]


def _stretch(old: Measurement, machine: float) -> float:
    return old.cpu_share * machine + 1 - old.cpu_share
