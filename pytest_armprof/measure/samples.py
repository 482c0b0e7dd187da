"""What one process measured for one call or test, and the series that can be read from it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from statistics import fmean, median
from typing import TypeVar

from pytest_armprof.gate.paired import Pair, pair_from
from pytest_armprof.gate.statistics import relative_spread
from pytest_armprof.model import TIME, Counter, Measurement, Profile, Stats, walk
from pytest_armprof.profiling import clock
from pytest_armprof.profiling.instruments import Busy
from pytest_armprof.profiling.subjects import WHOLE, Turn

Value = TypeVar("Value")

_MOST_PARTS = 150
_FEWEST_TICKS = 4

# Below these a reading is the measuring's own doing, and its ratio means nothing.
_FLOORS = {"bytes": 16384.0}

# Counts that, like time, grow when a neighbour shares the core or its caches.
_DRIFTING = {"cpu_time", "cycles", "cache_misses", "branch_misses"}


@dataclass
class Sample:
    iterations: int = 1
    turns: list[Turn] = field(default_factory=list)
    probes: list[dict[str, float]] = field(default_factory=list)
    # Busy time over wall time. A path that is absent is taken to be all on the CPU.
    cpu_shares: dict[str, float] = field(default_factory=dict)
    profile: Profile = field(default_factory=Profile)
    # Per iteration, by metric and path: one value for each separate pass.
    readings: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    counters: dict[str, Counter] = field(default_factory=dict)
    # Whether BLAS or OpenMP threads were short of cores, which makes its times chaotic.
    crowded: bool = False

    def add_pass(self, metric: str, profile: Profile, iterations: int) -> None:
        if metric == TIME:
            self.profile = profile
        for path, node in paths_of(profile.tree).items():
            counter = Counter(node.total, "ns") if metric == TIME else node.counters.get(metric)
            if counter is None:
                continue
            if metric == Busy.name:
                # Between two ticks work looks like waiting, which is allowed far less noise.
                if node.total > _FEWEST_TICKS * clock.cpu_tick():
                    self.cpu_shares[path] = counter.value / node.total
                continue
            self.counters[metric] = counter
            value = counter.value if counter.peak else counter.value / iterations
            self.readings.setdefault(metric, {}).setdefault(path, []).append(value)

    def renamed(self, old: str, new: str) -> Sample:
        """This sample with a top-level scope, and so everything under it, called something else."""

        def moved(by_path: dict[str, Value]) -> dict[str, Value]:
            return {
                new + path[len(old) :] if f"{path}/".startswith(f"{old}/") else path: value
                for path, value in by_path.items()
            }

        return replace(
            self,
            turns=[replace(turn, times=moved(turn.times)) for turn in self.turns],
            cpu_shares=moved(self.cpu_shares),
            readings={metric: moved(paths) for metric, paths in self.readings.items()},
        )

    def paths(self, metric: str = TIME) -> list[str]:
        timed = [path for turn in self.turns for path in turn.times] if metric == TIME else []
        return list(dict.fromkeys([*timed, *self.readings.get(metric, {})]))

    def is_timed(self, path: str) -> bool:
        return any(path in turn.times for turn in self.turns)

    def is_only_in_passes(self, path: str, metric: str) -> bool:
        """Whether this is a time that no turn records, as an adapter's operators are."""
        return metric == TIME and not self.is_timed(path)

    def unit(self, metric: str) -> str:
        return "ns" if metric == TIME else self.counters[metric].unit

    def series(self, path: str, metric: str = TIME, *, less_queueing: bool = False) -> list[float]:
        """A positive value for each turn, or else for each pass; empty if there was none."""
        if metric != TIME or not self.is_timed(path):
            values = self.readings.get(metric, {}).get(path, [])
            return [max(value, _FLOORS.get(self.unit(metric), 1.0)) for value in values]
        share = min(self.cpu_shares.get(path, 1.0), 1.0) if less_queueing else 0.0
        return [
            max(turn.times.get(path, 0), 1e-3)
            * max(1 - share * turn.queued / max(turn.elapsed, 1), 0.05)
            for turn in self.turns
        ]

    def value(self, path: str, metric: str = TIME, *, mean: bool = False) -> float:
        series = self.series(path, metric, less_queueing=True)
        if not series:
            return 0.0
        if self.is_only_in_passes(path, metric) and not mean:
            # On a loaded machine most of so few passes can be interrupted at the same place.
            return min(series)
        # A scope that most turns never enter has no useful median.
        return fmean(series) if mean or median(series) < 0.01 else median(series)

    def parts(self, under: str, metric: str = TIME, *, mean: bool = False) -> dict[str, float]:
        prefix = f"{under}/" if under else ""
        parts = {
            path.removeprefix(prefix): self.value(path, metric, mean=mean)
            for path in self.paths(metric)
            if path.startswith(prefix) and path != under
        }
        heaviest = set(sorted(parts, key=lambda path: -parts[path])[:_MOST_PARTS])
        return {path: value for path, value in parts.items() if path in heaviest}

    def measurement(self, identity: str, path: str, metric: str) -> Measurement:
        value = self.value(path, metric)
        share = self.cpu_shares.get(path, 1.0) if metric == TIME else float(metric in _DRIFTING)
        return Measurement(
            id=identity,
            value=value,
            samples=(value,),
            metric=metric,
            unit=self.unit(metric),
            cpu_share=min(share, 1.0),
            parallelism=self._parallelism() if metric == TIME else 1.0,
            spread=relative_spread(self.series(path, metric, less_queueing=True)),
            probes={name: median(p[name] for p in self.probes) for name in self.probes[0]},
            parts=self.parts(path, metric),
        )

    def _parallelism(self) -> float:
        running = sum(turn.elapsed - turn.queued for turn in self.turns)
        return max(sum(turn.cpu for turn in self.turns) / max(running, 1), 1.0)

    def tree(self) -> tuple[Stats, ...]:
        """The profile's tree, with the readings of every instrument's pass on it."""
        calls = max((node.count for node in self.profile.tree if node.kind == "call"), default=1)

        def with_counters(node: Stats, path: str) -> Stats:
            counters = {
                metric: replace(counter, value=median(values) * (1 if counter.peak else calls))
                for metric, counter in self.counters.items()
                if metric != TIME and (values := self.readings[metric].get(path))
            }
            prefix = f"{path}/" if path else ""
            children = tuple(with_counters(child, prefix + child.name) for child in node.children)
            return replace(node, counters=node.counters | counters, children=children)

        tree = self.profile.tree
        return tuple(with_counters(n, WHOLE if n.kind == "call" else n.name) for n in tree)


def paths_of(tree: tuple[Stats, ...]) -> dict[str, Stats]:
    """Nodes by the paths that turns use, in which a measured call has no name."""
    if len(tree) == 1 and tree[0].kind == "call":
        return {WHOLE: tree[0], **dict(walk(tree[0].children))}
    return dict(walk(tree))


def pair_of(old: Sample, new: Sample, path: str, metric: str = TIME) -> Pair | None:
    before, after = old.series(path, metric), new.series(path, metric)
    if not before or not after:
        return None
    if new.is_only_in_passes(path, metric):
        before, after = [old.value(path)], [new.value(path)]
    sums = old.value(path, metric, mean=True), new.value(path, metric, mean=True)
    return pair_from(before, after, *sums)
