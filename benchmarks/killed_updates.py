"""SIGKILL at random moments of an update: is anything lost, or left running?

Usage: python benchmarks/killed_updates.py [KILLS]

Half of the kills fall anywhere in the run. Writing is a small part of it, so the other half fall
in the milliseconds after it begins.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from pytest_armprof.baselines.store import Store

UPDATE = [sys.executable, "-m", "pytest", "--armprof-update", "--armprof-max-time=0.01"]
TESTS = (
    "import pytest\n@pytest.mark.parametrize('n', 'abc')\ndef test_it(profiler, n): profiler(int)"
)


def survivors():
    everyone = psutil.process_iter(["environ", "status"])
    alive = (p for p in everyone if p.info["status"] != psutil.STATUS_ZOMBIE)
    return [p for p in alive if (p.info["environ"] or {}).get("KILLED_UPDATE") == os.getcwd()]


def main(kills="100"):
    rng, cache, lost, left, killed = random.Random(1), Path(".armprof/.cache"), 0, 0, 0
    Path("test_it.py").write_text(TESTS)
    started = time.monotonic()
    subprocess.run(UPDATE, capture_output=True, check=True)
    whole = time.monotonic() - started
    while killed < int(kills):
        (cache / "lock").unlink(missing_ok=True)
        environment = os.environ | {"KILLED_UPDATE": os.getcwd()}
        update = subprocess.Popen(UPDATE, env=environment, stdout=subprocess.DEVNULL)
        while killed % 2 and update.poll() is None and not (cache / "lock").exists():
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 0.08 if killed % 2 else whole))
        update.kill()
        killed += update.wait() < 0
        deadline = time.monotonic() + 5
        while survivors() and time.monotonic() < deadline:
            time.sleep(0.05)
        left += len(survivors())
        lost += 3 - len(Store(Path(".armprof")).load())
    subprocess.run(UPDATE, capture_output=True, check=True)
    stray = len(list(Path(".armprof").rglob("*.tmp")))
    print(f"{killed} kills: {lost} baselines lost, {left} processes left, {stray} stray files")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(*sys.argv[1:])
