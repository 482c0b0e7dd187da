"""One benchmark of a project that is slow to import, beside pytest-benchmark's default run.

Usage: python benchmarks/large_import.py [RUNS]    (needs sympy)

The installed sympy is copied into a scratch repository, with a conftest that imports it. Both edits
are in a function that the benchmark runs, so that it is measured in full.
"""

import compileall
import json
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from suite import timed_pytest

TEST = """
from sympy import expand, symbols
from sympy.core.cache import clear_cache

def test_expand(benchmark):
    x, y, z = symbols("x y z")

    def work():
        clear_cache()
        return expand((x + y + z) ** 6)

    benchmark(work)
"""
EDITED = "sympy/core/function.py"
PLACE = "    # don't modify this; modify the Expr.expand method\n"
EDITS = {"ok": "    unused = 1\n", "regressed": "    sum(n * n for n in range(300_000))\n"}


def create_project(folder):
    source = Path(find_spec("sympy").origin).parent
    shutil.copytree(source, folder / "sympy", ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "conftest.py").write_text("import sympy\n")
    (folder / "test_speed.py").write_text(TEST)
    (folder / ".gitignore").write_text("__pycache__\n")
    identity = "-c", "user.name=Trial", "-c", "user.email=trial@example.invalid"
    for arguments in (
        ["init", "-q"],
        ["add", "-A"],
        ["commit", "-q", "--no-gpg-sign", "-m", "Add"],
    ):
        subprocess.run(["git", *identity, *arguments], cwd=folder, check=True)


def compare(folder, runs, variables):
    edited, report = folder / EDITED, folder.parent / "report.json"
    original = edited.read_text()
    gate = "--armprof-against=HEAD", f"--armprof-json={report}"
    for expected, line in EDITS.items():
        edited.write_text(original.replace(PLACE, line))
        ours, peers, verdicts = [], [], []
        for _ in range(runs):
            peers.append(timed_pytest(folder, "test_speed.py", variables=variables))
            ours.append(timed_pytest(folder, "test_speed.py", *gate, variables=variables))
            verdicts += [b["verdict"] for b in json.loads(report.read_bytes())["benchmarks"]]
        print(
            f"  {expected} in {verdicts.count(expected)} of {runs}: {median(ours):.1f} s against "
            f"{median(peers):.1f} s, {median(ours) / median(peers):.2f}x",
            flush=True,
        )
    edited.write_text(original)


def main(runs="3"):
    with tempfile.TemporaryDirectory(prefix="armprof-trial-") as scratch:
        folder = Path(scratch, "project")
        create_project(folder)
        no_writing = {"PYTHONDONTWRITEBYTECODE": "1"}
        print("PYTHONDONTWRITEBYTECODE=1, and no bytecode in the project")
        compare(folder, int(runs), no_writing)
        compileall.compile_dir(folder, quiet=2)
        print("PYTHONDONTWRITEBYTECODE=1, and bytecode from an earlier run")
        compare(folder, int(runs), no_writing)
        print("Python may write bytecode")
        compare(folder, int(runs), {})


if __name__ == "__main__":
    main(*sys.argv[1:])
