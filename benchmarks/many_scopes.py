"""The wall time of gating one test with 500 scopes, beside the same test with 50.

Usage: python benchmarks/many_scopes.py [RUNS]
"""

import json
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import median

from suite import timed_pytest

WORK = "def step():\n    return sum(n * n for n in range(400))\n"
TEST = """
from work import step

def test_steps(profiler):
    for number in range({}):
        with profiler.scope(f"step {{number}}"):
            step()
"""


def gate(count):
    with tempfile.TemporaryDirectory(prefix="armprof-trial-") as scratch:
        old, new, report = (Path(scratch, name) for name in ("old", "new", "report.json"))
        old.mkdir()
        (old / "work.py").write_text(WORK)
        (old / "test_steps.py").write_text(TEST.format(count))
        shutil.copytree(old, new)
        (new / "work.py").write_text(WORK.replace("    return", "    global EDITED\n    return"))
        seconds = timed_pytest(new, f"--armprof-against={old}", f"--armprof-json={report}")
        return seconds, [b["verdict"] for b in json.loads(report.read_bytes())["benchmarks"]]


def main(runs="3"):
    times = {}
    for count in (50, 500):
        results = [gate(count) for _ in range(int(runs))]
        times[count] = median(seconds for seconds, _ in results)
        verdicts = Counter(verdict for _, found in results for verdict in found)
        print(f"{count} scopes: {times[count]:.1f} s, {dict(verdicts)}", flush=True)
    print(f"{times[500] / times[50]:.1f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
