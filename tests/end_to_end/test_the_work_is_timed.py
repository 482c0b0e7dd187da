"""Work that is lazy, cached, done once or between scopes is timed, or the verdict is not ok."""

import pytest
from scratch import FAST, SLOW

LIBRARY = """
    import functools, itertools, time
    from concurrent.futures import ThreadPoolExecutor
    from pytest_armprof import scope

    SECONDS = {seconds}
    table = {{}}
    pool = ThreadPoolExecutor(1)

    def nap():
        time.sleep({seconds})

    def drain(queue):
        while queue:
            queue.pop()
            nap()

    def look(key):
        if key not in table:
            table[key] = time.sleep(SECONDS)
        time.sleep(0.002)

    @functools.cache
    def cached(key):
        nap()

    def slowly_cached(key):
        time.sleep(0.002)
        return cached(key)

    def rows():
        nap()
        yield 1

    def holder():
        return {{"rows": rows()}}

    def promise():
        return pool.submit(nap)

    def pipeline():
        with scope("first"):
            time.sleep(0.002)
        nap()
        with scope("second"):
            time.sleep(0.002)

    def unused():
        return {unused}
"""
TESTS = """
    import lib

    def test_once(profiler):
        profiler.run(lib.drain, args=([1, 2],), once=True)

    def test_used_up(profiler):
        profiler(lib.drain, [1, 2])

    def test_filled_by_first_call(benchmark):
        benchmark(lib.look, 1)

    def test_warm(benchmark):
        lib.cached(1)
        benchmark(lib.slowly_cached, 1)

    def test_generator(benchmark):
        assert list(benchmark(lib.rows)) == [1]

    def test_counted_generator(benchmark):
        assert list(benchmark.pedantic(lib.rows, rounds=3)) == [1]

    def test_held_generator(benchmark):
        benchmark(lib.holder)

    def test_future(benchmark):
        benchmark(lib.promise)

    def test_between(profiler):
        lib.pipeline()

    def test_own_scope(profiler):
        lib.pipeline()
        with profiler.scope("mine"):
            lib.time.sleep(0.002)
"""


@pytest.fixture
def committed(project):
    project.write("lib.py", LIBRARY.format(seconds=FAST, unused=0))
    project.write("test_it.py", TESTS)
    project.commit()
    return project


def test_each_slowdown_is_red_or_named(committed):
    committed.write("lib.py", LIBRARY.format(seconds=SLOW, unused=0))
    run = committed.against("--armprof-threshold=100%").expect(1)
    assert {name for name, verdict in run.verdicts.items() if verdict == "regressed"} == {
        "test_once",
        "test_used_up (first_call)",
        "test_filled_by_first_call (first_call)",
        "test_generator",
        "test_counted_generator",
        "test_held_generator",
        "test_future",
        "test_between",
    }, run
    assert "test_own_scope" not in run.verdicts


def test_an_edit_behind_a_warm_cache_is_said_not_to_be_timed(committed):
    committed.write("lib.py", LIBRARY.format(seconds=SLOW, unused=0))
    run = committed.against("--armprof-threshold=300%", "-k", "test_warm")
    run.expect(0, "Not timed: nap (lib.py:", "ran only outside the timed calls")


def test_an_edit_that_none_of_them_runs_is_green_and_silent(committed):
    committed.write("lib.py", LIBRARY.format(seconds=FAST, unused=1))
    run = committed.against("--armprof-threshold=300%", CI="true").expect(0)
    assert set(run.verdicts.values()) == {"ok"}, run.output
    assert not any(benchmark["caveats"] for benchmark in run.benchmarks.values()), run.output
    assert "(first_call)" not in run.output


def test_a_result_that_does_not_end_is_uncompared_and_fails_outside_ci(project):
    project.write(
        "test_it.py",
        """
        import itertools

        def test_endless(benchmark):
            assert next(benchmark(itertools.chain, itertools.repeat(1))) == 1

        def test_raises(benchmark):
            benchmark(lambda: (1 / 0 for _ in "a"))
    """,
    )
    project.commit()
    run = project.against().expect(1, "2 failed", "could not be consumed to its end")
    assert set(run.verdicts.values()) == {"uncompared"}
