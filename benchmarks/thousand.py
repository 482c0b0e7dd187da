"""Updating and gating many small benchmarks, beside another release.

Usage: python benchmarks/thousand.py COUNT [PYTHON_WITH_ANOTHER_RELEASE]
"""

import sys
import tempfile
from pathlib import Path

from suite import timed_pytest

TEST = """
import pytest, work

@pytest.mark.parametrize("n", range({}))
def test_it(profiler, n):
    profiler(work.total, 99)
"""
WORK = "def total(n):\n    return sum(range(n))\n"
# So wide a limit and so short a time that every benchmark gets the fewest processes.
FEWEST = "--armprof-max-time=0.01", "--armprof-threshold=100"


def times(python, count, *options):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_it.py").write_text(TEST.format(count))
        Path(folder, "work.py").write_text(WORK)
        update = timed_pytest(folder, "--armprof-update", *options, python=python)
        Path(folder, "work.py").write_text(WORK + "UNUSED = 1\n")
        return update, timed_pytest(folder, "--armprof", *options, python=python)


def main(count, other=None):
    for name, options in ("by default", ()), ("in the fewest processes", FEWEST):
        ours = times(sys.executable, count, *options)
        print(f"{count} {name}: update {ours[0]:.0f} s, gate {ours[1]:.0f} s", flush=True)
    if other:
        others = times(other, count, *FEWEST)
        for job, mine, theirs in zip(("update", "gate"), ours, others, strict=True):
            print(f"  {job}: {mine / theirs:.2f}x the other release's {theirs:.0f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
