"""SIGKILL at random moments of an update: is anything lost, or left running?

Usage: python benchmarks/killed_updates.py [KILLS]

Half of the kills fall anywhere in the run. Writing is a small part of it, so the other half fall
in the milliseconds after the first baseline is staged.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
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


def staged():
    return {*Path(".armprof").rglob("*.tmp")}


def main(temporary, kills="100"):
    rng, count = random.Random(1), Counter()
    Path("test_it.py").write_text(TESTS)
    started = time.monotonic()
    subprocess.run(UPDATE, capture_output=True, check=True)
    whole = time.monotonic() - started
    environment = os.environ | {"KILLED_UPDATE": os.getcwd(), "TMPDIR": temporary}
    while count["kills"] < int(kills):
        while_writing, before = count["kills"] % 2, staged()
        update = subprocess.Popen(UPDATE, env=environment, stdout=subprocess.DEVNULL)
        while while_writing and update.poll() is None and staged() <= before:
            time.sleep(0.0005)
        time.sleep(rng.uniform(0, 0.006 if while_writing else whole))
        update.kill()
        count["kills"] += update.wait() < 0
        deadline = time.monotonic() + 5
        while survivors() and time.monotonic() < deadline:
            time.sleep(0.05)
        count["of them with a file half staged"] += bool(staged() - before)
        count["baselines lost"] += 3 - len(Store(Path(".armprof")).load())
        count["processes left"] += len(survivors())
    subprocess.run(UPDATE, capture_output=True, check=True)
    count["files left after the next update"] = len([*staged(), *Path(temporary).iterdir()])
    print(", ".join(f"{number} {what}" for what, number in count.items()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as project, tempfile.TemporaryDirectory() as scratch:
        os.chdir(project)
        main(scratch, *sys.argv[1:])
