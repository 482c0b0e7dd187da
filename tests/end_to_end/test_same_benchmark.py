"""Both versions of the code are put the same question, whatever became of the test."""

import random

import edits
from scratch import AS_SHIPPED, NO_LIMIT

LIB = "import time\n\ndef work(items):\n    time.sleep({} * len(items))\n"
TESTS = """
    import pytest, lib
    from helpers import twice
    N = {n}

    @pytest.fixture
    def rows():
        return [0] * {n}

    def test_constant(profiler):
        profiler(lib.work, [0] * N)

    def test_fixture(profiler, rows):
        profiler(lib.work, rows)

    def test_conftest(profiler, items):
        profiler(lib.work, items)

    def test_helper(profiler):
        profiler(twice, lib.work)

    def own():
        import time
        time.sleep({own})

    def test_own(profiler):
        profiler(own)
"""


def version(project, n, cost, own):
    project.configure("pythonpath = . tests")
    project.write("lib.py", LIB.format(cost))
    project.write("tests/test_it.py", TESTS.format(n=n, own=own))
    project.write("conftest.py", f"import pytest\n@pytest.fixture\ndef items(): return [0] * {n}")
    project.write("tests/helpers.py", f"def twice(work):\n    work([0] * {n})")
    return project


def test_a_smaller_input_hides_nothing_and_a_larger_one_is_not_blamed(project):
    version(project, 10, 0.0003, 0.003).commit()
    version(project, 2, 0.0015, 0.015)
    project.write(
        "tests/test_new.py", "import lib\ndef test_new(profiler): profiler(lib.work, 'ab')"
    )
    run = project.against(NO_LIMIT)
    assert len(run.expect_slower(*run.benchmarks).benchmarks) == 6

    run = version(project, 30, 0.0003, 0.003).against(CI="true").expect(0)

    assert {*run.verdicts.values()} == {"ok"}
    [(name, [caveat])] = (
        (name, b["caveats"]) for name, b in run.benchmarks.items() if b["caveats"]
    )
    assert (name, "twice (tests/helpers.py)" in caveat) == ("test_helper", True)


def test_a_module_beside_a_test_and_its_data_stay_each_sides_own(project):
    reader = "import time\ndef work():\n    '''\n    >>> 1\n    1\n    '''\n    time.sleep({})\n"
    project.write("work.py", reader.format(0.003))
    project.write("tests/naps/input.txt", "0.003")
    project.write(
        "test_work.py",
        """
        import pathlib, time, work
        def test_work(profiler):
            profiler(work.work)
        def test_data(profiler):
            profiler(time.sleep, float(pathlib.Path("tests/naps/input.txt").read_text()))
    """,
    )
    project.commit()
    project.write("work.py", reader.format(0.015))
    project.write("tests/naps/input.txt", "0.015")
    project.write("conftest.py", "")
    run = project.against("--doctest-modules")
    run.expect(1, "conftest.py, tests/naps/input.txt", test_work="regressed", test_data="regressed")


def test_sizes_in_objects_and_in_plugins_are_part_of_the_benchmark(project):
    def sized(n):
        project.write(
            "tests/sizes.py", f"import pytest\n@pytest.fixture\ndef items(): return [0] * {n}"
        )
        project.write(
            "test_it.py",
            f"""
            import lib, pytest, types
            pytest_plugins = ["tests.sizes"]
            @pytest.mark.parametrize("case", [types.SimpleNamespace(n={n})], ids=["big"])
            def test_object(profiler, case):
                profiler(lambda: lib.work([0] * case.n))
            def test_plugin(profiler, items):
                profiler(lib.work, items)
        """,
        )
        return project

    project.write("lib.py", LIB.format(0.001))
    sized(15).update()
    assert [*sized(3).gate("--armprof-no-pairing").verdicts.values()] == ["uncompared"] * 2


def test_orders_that_follow_the_hash_seed_mix_nothing_up(project):
    project.starter = AS_SHIPPED
    project.write("lib.py", "import time\ndef nap(word):\n    time.sleep(len(word) ** 2 / 1000)")
    project.write(
        "test_it.py",
        """
        import lib, pytest
        WORDS = {"a", "bbb", "cccccc"}

        @pytest.mark.parametrize("words", [[word] for word in WORDS])
        def test_ids(profiler, words):
            profiler.info["word"] = words[0]
            profiler(lib.nap, *words)

        def test_loop(profiler):
            for word in WORDS:
                profiler(lib.nap, word)
    """,
    )
    project.update()
    run = project.gate("--armprof-no-pairing", CI="true").expect(0)
    assert [*run.verdicts.values()] == ["ok"] * 6
    for benchmark in run.benchmarks.values():
        assert max(benchmark["new_samples"]) < 3 * min(benchmark["new_samples"])
        if word := benchmark.get("info", {}).get("word"):
            assert 0.5 < benchmark["new"] / len(word) ** 2 / 1e6 < 3


def test_random_edits_with_and_without_a_fivefold_slowdown(project):
    """One case of unit/test_edits.py, with real workers."""

    def write(sketch):
        for stale in project.root.glob("*.py"):
            stale.unlink()
        prelude = "import time\nfrom pytest_armprof import scope\n"
        for name, text in sketch.files(prelude + "def spend(n): time.sleep(n / 2e9)").items():
            project.write(name, text)

    rng = random.Random(0)
    write(before := edits.sketch(rng))
    project.commit()
    write(after := edits.edited(before, rng))
    assert "regressed" not in project.against(CI="true").verdicts.values()
    write(edits.slowed(before, after, rng))
    run = project.against(CI="true")
    assert run.status == 1 or "so not compared" in run.output, run.output
