"""Budgets and gates as people state them: percentiles, cycles and real memory."""

import pytest

RARELY = """
    import itertools, time
    calls = itertools.count(1)
    def work():
        time.sleep({} if next(calls) % 8 == 0 else 0.001)
"""
ALLOCATES = """
    import ctypes, sys
    def work():
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        block = ctypes.c_void_p(libc.malloc({0} << 20))
        ctypes.memset(block, 1, {0} << 20)
        libc.free(block)
    if __name__ == "__main__":
        work()
"""
TOOL = """
    import json, random, sys
    row = dict(name="BM_A", real_time={} * random.uniform(0.99, 1.01), time_unit="us")
    json.dump(dict(context={{}}, benchmarks=[row]), open(sys.argv[1].partition("=")[2], "w"))
"""


def suite(body, **markers):
    tests = (
        f"@pytest.mark.armprof({marker})\ndef test_{name}(profiler):\n    {body}\n"
        for name, marker in markers.items()
    )
    return "import sys, pytest\n" + "\n".join(tests)


def test_a_rare_slow_call_breaks_a_percentile_and_not_the_median(project):
    marks = {"gate": "gate_on={'p90': '200%'}, threshold='900%'"}
    marks["budget"] = "budget={'p90': '10ms', 'p50': '10ms'}, threshold='900%'"
    project.write("test_it.py", suite("from work import work; profiler(work)", **marks))
    project.write("work.py", RARELY.format(0.001))
    project.commit()
    project.write("work.py", RARELY.format(0.02))
    verdicts = project.against().expect(1, "the budget is 10.0 ms", "single calls").verdicts
    assert {name for name, verdict in verdicts.items() if verdict != "ok"} == {
        "test_gate (p90)",
        "test_budget (p90)",
    }


def test_a_budget_that_cannot_be_checked_does_not_pass(project):
    body = "import time; profiler(profiler.scope('nap')(time.sleep), 0.003)"
    marks = {"few": "budget={'p999': '1s'}", "unit": "budget='9 cycles'"}
    marks |= {"name": "budget={'nop': '1s'}", "stage": "budget={'nap': '1ms'}"}
    project.write("test_it.py", suite(body, **marks))
    run = project.gate("--armprof-max-time=1")
    run.expect(1, "p999 needs 1000 single calls", "unit that was not measured", "are: nap")
    assert [run.verdicts[f"test_{name}"] for name in ("few (p999)", "stage::nap")] == [
        "uncompared",
        "regressed",
    ]


@pytest.mark.skipif("sys.platform != 'linux'")
def test_peak_rss_sees_native_memory_and_a_commands(project):
    marker = "gate_on={'peak_rss': '100000%'}, threshold='100000%'"
    command = suite("profiler.command([sys.executable, 'work.py'])", command=marker)
    call = suite("from work import work; profiler(work)", call=marker)
    project.write("test_it.py", command + call)
    project.write("work.py", ALLOCATES.format(8))
    project.commit()
    project.write("work.py", ALLOCATES.format(64))
    found = project.against().expect(0).benchmarks
    for name, most in (("test_call (peak_rss)", 10), ("test_command (peak_rss)", 30)):
        assert found[name]["method"] == "paired"
        assert 6 << 20 < found[name]["old"] < most << 20 < 60 << 20 < found[name]["new"]


def test_budgets_on_a_board_are_in_its_own_units(project):
    log = "Profile for Inference:\nNPU ACTIVE: 900 cycles\nNPU TOTAL: 950 cycles\n" * 3
    marks = {
        "time": "budget='5ms'",
        "several": "budget='1000 cycles'",
        "within": "budget={'Inference (NPU ACTIVE)': '1k cycles'}",
        "over": "budget={'NPU TOTAL': '920 cycles'}",
        "tail": "budget={'Inference (NPU TOTAL) (p99)': '990 cycles'}",
    }
    project.write("test_it.py", suite(f"profiler.ingest({log!r}, board='b')", **marks))
    run = project.gate().expect(1, "has only cycles", "could be meant", "the budget is 920 cycles")
    assert {name: verdict for name, verdict in run.verdicts.items() if verdict != "new"} == {
        "test_time": "error",
        "test_several": "error",
        "test_within::Inference (NPU ACTIVE)": "ok",
        "test_over::Inference (NPU TOTAL)": "regressed",
        "test_tail::Inference (NPU TOTAL) (p99)": "uncompared",
    }


def test_a_file_that_a_tool_writes_is_paired_and_a_stale_one_is_refused(project):
    run = "profiler.ingest_command([sys.executable, 'tool.py', '--out=out.json']{})"
    stale = suite(run.format(", output='old.json'"), stale="")
    project.write("test_it.py", suite(run.format(""), named="") + stale)
    project.write("old.json", "{}")
    project.write(".gitignore", "out.json")
    project.write("tool.py", TOOL.format(10))
    project.commit()
    project.write("tool.py", TOOL.format(50))
    found = project.against().expect(1, "did not write old.json").benchmarks["test_named::BM_A"]
    assert (found["verdict"], found["method"], found["pairs"]) == ("regressed", "paired", 6)
