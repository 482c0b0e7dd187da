"""What the profiler and the plugin cost, each beside its floor or its peers.

Usage: python benchmarks/cost.py    (needs codetiming, viztracer and opentelemetry-sdk)
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from contextlib import nullcontext
from pathlib import Path
from statistics import median

from codetiming import Timer
from opentelemetry.sdk.trace import TracerProvider
from viztracer import VizTracer

from pytest_armprof import Profiler, scope


class Empty:
    def __enter__(self):
        pass

    def __exit__(self, kind, error, traceback):
        pass


def scopes():
    """Short interleaved rounds, so that the machine's drift falls on all alike."""
    viz = VizTracer(verbose=0, log_sparse=True, tracer_entries=100_000)
    names = {
        "empty": Empty(),
        "now": time.perf_counter_ns,
        "scope": scope,
        "Timer": Timer,
        "viz": viz,
        "otel": TracerProvider().get_tracer("cost"),
    }
    statements = {
        "empty with": "with empty: pass",
        "floor": "with empty: now(); now()",
        "idle scope": "with scope('a'): pass",
        "recorded scope": "with profiler.scope('a'): pass",
        "recorded module-level scope": "with scope('a'): pass",
        "codetiming": "with Timer('a', logger=None): pass",
        "VizTracer": "with viz.log_event('a'): pass",
        "OpenTelemetry": "with otel.start_as_current_span('a'): pass",
    }
    rounds = []
    for _ in range(60):
        names["profiler"] = Profiler()
        rounds.append({})
        for name, statement in statements.items():
            if name == "VizTracer":
                viz.start()
            with names["profiler"] if name.startswith("recorded") else nullcontext():
                rounds[-1][name] = timeit.timeit(statement, number=2048, globals=names)
            viz.stop()
    for name in statements:
        base = "empty with" if name == "idle scope" else "floor"
        ratio = median(taken[name] / taken[base] for taken in rounds)
        cost = median(taken[name] for taken in rounds) / 2048e-9
        print(f"{name}: {cost:.0f} ns, {ratio:.2f}x {base}")


def pytest(folder, *arguments):
    started = time.perf_counter()
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "CI": ""}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-m", "pytest", "-q", *arguments]
    subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    return time.perf_counter() - started


def start_up(folder):
    Path(folder, "test_it.py").write_text("def test_it(): pass")
    ratios = [pytest(folder, "-p", "armprof") / pytest(folder) for _ in range(201)]
    print(f"start-up with the plugin unused: {median(ratios) - 1:+.1%}")


def short_function(folder, readings):
    # timeit runs just after our turns, in the worker that took them. A worker runs in a copy of the
    # project, so it writes its readings to a file outside.
    source = f"""
import os, timeit
def short(a): return a * a + a * 3 - a // 2
def test_it(profiler):
    profiler(short, 9)
    times = sorted(timeit.repeat("short(9)", number=25_000, repeat=21, globals=globals()))
    if profiler.results["short"].count > 1 and "PYTEST_XDIST_WORKER" in os.environ:
        with open({str(readings)!r}, "a") as file:
            print([profiler.results["short"].median, times[10] / 25e-6], file=file)
"""
    Path(folder, "test_it.py").write_text(source)
    for _ in range(3):
        pytest(folder, "-p", "armprof", "--armprof")
    pairs = [json.loads(line) for line in readings.read_text().splitlines()]
    ratio = median(ours / theirs for ours, theirs in pairs)
    print(
        f"a {median(theirs for _, theirs in pairs):.0f} ns function: {ratio - 1:+.1%} from timeit"
    )


if __name__ == "__main__":
    scopes()
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as outside:
        start_up(scratch)
        short_function(scratch, Path(outside, "readings"))
