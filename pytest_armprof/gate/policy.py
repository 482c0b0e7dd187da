"""Which verdicts fail a test."""

from __future__ import annotations

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from pytest_armprof.model import Benchmark


@dataclass(frozen=True)
class Policy:
    strict: bool = False
    fail_inconclusive: bool = False
    accept: tuple[str, ...] = ()

    def apply(self, benchmark: Benchmark, *, added: bool = False) -> Benchmark:
        """``added`` means by the change under test, which leaves nothing to compare it with."""
        slower = benchmark.verdict == "regressed" or self._doubt_fails(benchmark)
        if slower and any(matches(benchmark, pattern) for pattern in self.accept):
            return replace(benchmark, accepted=True, failed=False)
        unjudged = benchmark.verdict == "new" and self.strict and not added
        return replace(benchmark, failed=slower or unjudged or benchmark.verdict == "error")

    def _doubt_fails(self, benchmark: Benchmark) -> bool:
        if benchmark.verdict != "inconclusive":
            return False
        looks_slower = (benchmark.ratio or 1) > 1 + 2 * (benchmark.threshold or 0)
        return self.fail_inconclusive or (self.strict and looks_slower)


def matches(benchmark: Benchmark, pattern: str) -> bool:
    """Whether a glob names the benchmark or its test, with or without the file and parameters."""
    test = benchmark.test or benchmark.id
    names = {benchmark.id, test, test.partition("[")[0]}
    names |= {name.partition("::")[2] for name in names}
    return any(glob_matches(name, pattern) for name in names)


def glob_matches(name: str, pattern: str) -> bool:
    # Brackets are everywhere in test ids, so they stand for themselves.
    return fnmatchcase(name, pattern.replace("[", "[[]"))


def decided_anything(benchmarks: tuple[Benchmark, ...]) -> bool:
    return any(benchmark.verdict in ("ok", "regressed", "improved") for benchmark in benchmarks)
