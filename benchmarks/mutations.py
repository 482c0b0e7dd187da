"""Plants faults in gate/, one at a time in a copy, and counts those that the tests catch.

Usage: python benchmarks/mutations.py
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
TESTS = ["test_gate.py", "test_comparing.py", "test_error_rates.py", "test_measuring.py"]
# By file: what is there, and what takes its place.
FAULTS = {
    "paired": [
        ("RUN_ALPHA = 0.008", "RUN_ALPHA = 0.4"),
        ("RUN_ALPHA = 0.008", "RUN_ALPHA = 0.016"),
        ("RUN_ALPHA = 0.008", "RUN_ALPHA = 0.00008"),
        ("/ max(self.suspects, 1) / 2", "/ 2"),
        ("/ max(self.suspects, 1) / 2", "/ max(self.suspects, 1)"),
        ("self._alpha * LOOKS[len(fresh)]", "self._alpha"),
        ("fresh = pairs[SCREENING_PAIRS:]", "fresh = pairs"),
        ("_FEWEST_TO_TRIM = 9", "_FEWEST_TO_TRIM = 5"),
        ("SCREENING_PAIRS = 3", "SCREENING_PAIRS = 2"),
        (" and is_acceptable(summed, self.threshold)", " and summed.centre <= self._limit"),
        ("is_acceptable(typical, self.threshold) and ", ""),
        ("self._cleared(samples.pairs[:SCREENING_PAIRS])", "self._cleared(samples.pairs)"),
        ("range(SCREENING_PAIRS, len(pairs) + 1)", "[len(pairs)]"),
        ("overall.centre > self._limit and ", ""),
        (" and summed.centre < 0", ""),
        ("_REACH_OF_TWO = 3.5", "_REACH_OF_TWO = 2"),
        ("max(map(abs, readings))", "max(readings)"),
        ("summed and not is_acceptable(summed, self.threshold)", "False"),
        ("max(summed.error, within)", "within"),
        ("max(summed.error, within)", "summed.error"),
    ],
    "checks": [
        ("USUAL_ALPHA = 0.025", "USUAL_ALPHA = 0.25"),
        ("low > math.log1p(threshold / 2)", "low > 0"),
        ("log_ratio.centre > math.log1p(threshold) and ", ""),
        ("math.log1p(2 * threshold)", "math.log1p(4 * threshold)"),
        ("log_ratio.centre <= math.log1p(threshold) and ", ""),
        ("ENOUGH_TO_FAIL = 6", "ENOUGH_TO_FAIL = 3"),
    ],
    "../estimates": [
        ("math.sqrt(variance * count)", "math.sqrt(variance)"),
        ("error, len(kept) - 1)", "error, count)"),
        ("TRIM = 0.2", "TRIM = 0.0"),
    ],
    "stored": [
        ("_LEAST_CPU_NOISE = 0.4", "_LEAST_CPU_NOISE = 0.04"),
        ("_LEAST_CPU_NOISE = 0.4", "_LEAST_CPU_NOISE = 0.74"),
        ("_LENIENT_CPU_NOISE = 1.5", "_LENIENT_CPU_NOISE = 15"),
        ("_LEAST_MACHINE_FACTOR = 0.75", "_LEAST_MACHINE_FACTOR = 0.1"),
        ("_LEAST_WAITING_NOISE = 0.06", "_LEAST_WAITING_NOISE = 0.4"),
    ],
    "recorded": [
        ("_RUN_BIAS = 0.05", "_RUN_BIAS = 0.0"),
        ("_RUN_ALPHA = 0.01", "_RUN_ALPHA = 0.49"),
    ],
    "budget": [("best = min(", "best = max(")],
    "verdict": [
        ('return "new", "waived"\n', 'return "new", "waived", "failed"\n'),
        ('"new", "waived", "failed"', '"new", "waived", "failed", "missed"'),
        (" and not any(map(is_slower, decisions))", ""),
    ],
    "policy": [("self.strict or self.fail_uncompared", "self.fail_uncompared")],
}


def passes(folder):
    command = [sys.executable, "-m", "pytest", "-xq", *(f"tests/unit/{name}" for name in TESTS)]
    environment = os.environ | {
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True).returncode == 0


def main(folder):
    for name in ("pytest_armprof", "tests"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(ROOT / "schemas", folder / "pytest_armprof/schemas")
    shutil.copy(ROOT / "pyproject.toml", folder)
    assert passes(folder), "the tests fail with no fault planted"
    caught = []
    for name, faults in FAULTS.items():
        path = folder / f"pytest_armprof/gate/{name}.py"
        sound = path.read_text()
        for before, after in faults:
            assert before in sound, before
            path.write_text(sound.replace(before, after, 1))
            caught.append(not passes(folder))
            if not caught[-1]:
                print(f"  missed: {name}.py, {before!r} to {after!r}", flush=True)
        path.write_text(sound)
    print(f"the tests caught {sum(caught)} of {len(caught)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
