"""Wall time on any project's pytest-benchmark suite, beside pytest-benchmark's default run.

Usage: python benchmarks/own_suite.py quiet|busy CLONE MODULE_TO_EDIT [PYTEST_ARGUMENT ...]

The module is edited in two ways. No benchmark can run the first edit. The second runs on import,
so every benchmark that loads the module is measured in full.
"""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

from suite import neighbour, timed_pytest

EDITS = {"an unused function": b"\ndef _unused():\n    pass\n", "a statement": b"\nlen('')\n"}


def run(clone, arguments, report_option):
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.json")
        seconds = timed_pytest(clone, *arguments, f"{report_option}={report}")
        return seconds, json.loads(report.read_bytes())["benchmarks"]


def main(condition, clone, module, *arguments):
    edited = Path(clone, module)
    original = edited.read_bytes()
    with neighbour(condition == "busy"):
        peer, theirs = run(clone, arguments, "--benchmark-json")
        print(f"{Path(clone).name}, {condition}: the peer took {peer:.1f} s for {len(theirs)}")
        for name, addition in EDITS.items():
            edited.write_bytes(original + addition)
            try:
                seconds, found = run(
                    clone, [*arguments, "--armprof-against=HEAD"], "--armprof-json"
                )
            finally:
                edited.write_bytes(original)
            print(
                f"  with {name} added: {seconds:.1f} s, {seconds / peer:.2f}x; "
                f"{dict(Counter(b['verdict'] for b in found))}, "
                f"{sum(bool(b['caveats']) for b in found)} with a caveat"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
