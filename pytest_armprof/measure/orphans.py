"""Baselines whose tests are gone."""

from __future__ import annotations

from pathlib import Path

from pytest_armprof.measure.messages import Collection
from pytest_armprof.model import INSTALLED, Baseline, Machine


def find_orphans(
    baselines: list[Baseline], collection: Collection, machine: Machine, rootdir: Path
) -> list[Baseline]:
    """Only those that are certainly gone: a test that was merely not selected is not."""
    known, whole = set(collection.known), set(collection.whole_files)
    functions = {test.partition("[")[0] for test in known}

    def is_gone(baseline: Baseline) -> bool:
        file = baseline.test.partition("::")[0]
        if baseline.test in known or file == INSTALLED:
            return False
        if file not in whole:
            return not (rootdir / file).exists()
        # Another machine may have parameters that this one lacks.
        is_ours = baseline.machine.name == machine.name
        return is_ours or baseline.test.partition("[")[0] not in functions

    return [baseline for baseline in baselines if is_gone(baseline)]
