"""The stored check alone, over ten minutes of the machine's drift, beside pytest-benchmark.

Usage: python benchmarks/stored_trial.py [MINUTES]
"""

import random
import sys
import time
from collections import Counter

from suite import Suite

SLEEP = {"sleep": lambda f: f"time.sleep({0.010 * f})"}


def main(minutes="10"):
    suite, rng, count = Suite(8, SLEEP), random.Random(1), Counter()
    names = [*suite.bodies][:8]
    deadline, run = time.monotonic() + float(minutes) * 60, 0
    while time.monotonic() < deadline:
        if run % 24 == 0:
            suite.record()
        factor = {5: 2, 11: 4}.get(run % 12, 1)
        suite.write(dict.fromkeys(names, factor) | {"sleep": 1.3 if factor > 1 else 1}, rng)
        report = suite.gate("--armprof-no-pairing")[1]
        assert {entry["method"] for entry in report.values()} == {"stored"}
        results = {"ours": {name for name, entry in report.items() if entry.get("failed")}}
        if run % 12 == 2 or run == 5:
            results["peer"] = suite.peer()[1]
        for tool, failed in results.items():
            for name in report:
                case = (
                    "unchanged"
                    if factor == 1
                    else "10 to 13 ms"
                    if name == "sleep"
                    else f"{factor}x"
                )
                count[case, tool, "all"] += 1
                count[case, tool, "failed"] += name in failed
                if tool == "ours" and (name in failed) != (factor > 1):
                    entry = report[name]
                    print("  wrong:", case, name, entry["ratio"], entry["detectable"], flush=True)
        run += 1
    for case, tool in sorted({key[:2] for key in count}):
        print(f"{case}, {tool}: failed {count[case, tool, 'failed']}/{count[case, tool, 'all']}")


if __name__ == "__main__":
    main(*sys.argv[1:])
