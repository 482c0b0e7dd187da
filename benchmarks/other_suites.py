"""The times that asv and pytest-codspeed report for their own suites, beside the gate's.

Usage: python benchmarks/other_suites.py [RUNS]

It needs asv and pytest-codspeed. Each figure is the lowest of the runs' medians, since the tools
run one after another and the machine's load may change between them.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from suite import timed_pytest

LIBRARY = """
def fill(rows):
    for row in rows:
        if row[0] is None:
            row[0] = sum(range(200))

def blank(count):
    return [[None] for _ in range(count)]

def total(count):
    return sum(i * i for i in range(count))
"""
ASV = """
import gc, lib

def setup_cache():
    return 3000

def time_no_setup(cached):
    lib.total(cached)

class Table:
    def setup(self, cached):
        self.rows = lib.blank(500)

    def time_in_place(self, cached):
        lib.fill(self.rows)

    def time_number_5(self, cached):
        lib.fill(self.rows)

    time_number_5.number = 5

    def time_short(self, cached):
        lib.total(100)

    def time_allocating(self, cached):
        lib.blank(20_000)

    def time_allocating_gc_off(self, cached):
        gc.disable()
        lib.blank(20_000)
        gc.enable()

def timeraw_env(cached):
    return "lib.total(int(os.environ['COUNT']))", "import lib, os"

timeraw_env.env = {"COUNT": 50_000}
"""
CODSPEED = """
import lib, pytest

def test_fixture(benchmark):
    benchmark(lib.total, 3000)

def test_pedantic(codspeed_benchmark):
    def reset(rows):
        rows[:] = lib.blank(500)

    codspeed_benchmark.pedantic(lib.fill, args=([],), setup=reset, rounds=50)

@pytest.mark.benchmark
def test_marker():
    lib.total(3000)

@pytest.mark.benchmark
def test_marker_and_fixture(monkeypatch):
    lib.total(3000)
"""


def asv_times(root):
    asv = [sys.executable, "-m", "asv"]
    commit = run(["git", "rev-parse", "HEAD"], root).strip()
    run([*asv, "machine", "--yes"], root)
    run([*asv, "run", "--python=same", f"--set-commit-hash={commit}"], root)
    [file] = root.glob("results/*/*-*.json")
    results = json.loads(file.read_bytes())["results"]
    return {name.partition(".")[2]: row[0][0] * 1e9 for name, row in results.items()}


def codspeed_times(root):
    limits = "--codspeed-warmup-time=0.1", "--codspeed-max-time=0.3"
    timed_pytest(root, "test_codspeed.py", "--codspeed", *limits)
    results = json.loads(max(root.glob(".codspeed/*.json")).read_bytes())["benchmarks"]
    return {result["name"]: result["stats"]["median_ns"] for result in results}


def our_times(root):
    timed_pytest(root, "--armprof-json=ours.json")
    results = json.loads((root / "ours.json").read_bytes())["benchmarks"]
    return {result["id"].partition("::")[2]: result["new"] for result in results}


def run(command, root):
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    return done.stdout


def main(runs="5"):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        # asv keeps its description of the machine in the home folder.
        os.environ |= {"HOME": folder, "PYTHONPATH": folder, "ASV_PYTHONPATH": folder}
        (root / "benchmarks").mkdir()
        files = {"lib.py": LIBRARY, "test_codspeed.py": CODSPEED, "benchmarks/suite.py": ASV}
        files["asv.conf.json"] = json.dumps(
            {"version": 1, "repo": ".", "branches": ["main"], "environment_type": "existing"}
        )
        for name, text in (files | {"benchmarks/__init__.py": ""}).items():
            (root / name).write_text(text)
        identity = "-c", "user.name=Trial", "-c", "user.email=trial@example.invalid"
        run(["git", "init", "-b", "main"], root)
        run(["git", *identity, "commit", "--allow-empty", "-m", "Start"], root)
        trials = [
            (asv_times(root) | codspeed_times(root), our_times(root)) for _ in range(int(runs))
        ]
    for name in trials[0][0]:
        theirs, ours = (min(times[name] for times in tool) for tool in zip(*trials, strict=True))
        times = f"theirs {theirs / 1e3:7.1f} us, ours {ours / 1e3:7.1f} us"
        print(f"{name:28} {times}, {ours / theirs:.2f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
