"""The stored check alone, over many minutes of the machine's drift, beside pytest-benchmark.

Usage: python benchmarks/stored_trial.py [MINUTES] [quiet|busy]

The baseline is always recorded without the busy neighbour.
"""

import random
import sys
import time
from collections import Counter

from suite import Suite, neighbour

SLEEP = {"sleep": lambda f: f"time.sleep({0.010 * f})"}
# By place in a cycle of twelve runs. The others are unchanged.
FACTORS = {3: 2, 7: 4, 11: 2}


def case_of(name, factor):
    if factor == 1:
        return "unchanged"
    return "10 to 13 ms" if name == "sleep" else f"{factor}x"


def main(minutes="12", condition="quiet"):
    suite, rng, count = Suite(8, SLEEP), random.Random(1), Counter()
    names = [*suite.bodies][:8]
    deadline, run = time.monotonic() + float(minutes) * 60, 0
    while time.monotonic() < deadline:
        if run % 24 == 0:
            suite.record()
        factor = FACTORS.get(run % 12, 1)
        suite.write(dict.fromkeys(names, factor) | {"sleep": 1.3 if factor > 1 else 1}, rng)
        with neighbour(condition == "busy"):
            report = suite.gate("--armprof-no-pairing")[1]
            results = {"ours": {name for name, entry in report.items() if entry.get("failed")}}
            if run % 12 == 2 or run == 3:
                results["peer"] = suite.peer()[1]
        for name, entry in report.items():
            assert entry["method"] == "stored"
            case = case_of(name, factor)
            for tool, failed in results.items():
                count[case, tool, "all"] += 1
                count[case, tool, "failed"] += name in failed
            if (name in results["ours"]) != (factor > 1):
                print("  wrong:", case, name, entry["ratio"], entry["detectable"], flush=True)
        run += 1
    for case, tool in sorted({key[:2] for key in count}):
        print(f"{case}, {tool}: failed {count[case, tool, 'failed']}/{count[case, tool, 'all']}")


if __name__ == "__main__":
    main(*sys.argv[1:])
