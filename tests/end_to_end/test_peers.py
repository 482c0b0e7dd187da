"""The far corners of pytest-benchmark's surface, and asv's suites."""

import json

import pytest
from scratch import SLOW

needs = pytest.mark.needs


@needs("pytest_benchmark", "aspectlib")
def test_wrapped_subclassed_fetched_and_woven_fixtures_are_gated(project):
    project.sleeping().write(
        "conftest.py",
        """
        import pytest
        from pytest_benchmark.fixture import BenchmarkFixture

        class Quiet(BenchmarkFixture):
            def __call__(self, function):
                return super().__call__(function).upper()

        @pytest.fixture
        def quiet(benchmark):
            benchmark.__class__ = Quiet
            return benchmark
        """,
    )
    project.write(
        "test_work.py",
        """
        import work

        def test_subclass(quiet):
            assert quiet(work.work) == "DONE"

        def test_fetched(request):
            request.getfixturevalue("benchmark")(work.work)

        def test_woven(benchmark):
            benchmark.weave("work.work", lazy=True)
            work.work()
        """,
    )
    project.commit()
    run = project.sleeping(SLOW).against("-p", "benchmark").expect(1, "3 failed")
    assert [*run.verdicts.values()] == ["regressed"] * 3


@pytest.mark.parametrize(
    "plugins", [[], pytest.param(["-p", "benchmark"], marks=needs("pytest_benchmark"))], ids=str
)
def test_the_peers_options_are_honoured_or_said_to_have_no_effect(project, plugins, armprof):
    project.configure("addopts = --benchmark-skip --benchmark-sort=mean")
    project.sleeping().write(
        "test_work.py",
        """
        import gc, pytest
        from work import work

        @pytest.mark.benchmark(disable_gc=True, group="naps")
        def test_work(benchmark):
            assert benchmark(lambda: work() and gc.isenabled()) is False
            assert gc.isenabled()
            stats = benchmark.stats.stats
            assert stats.min <= stats.q1 <= stats.median <= stats.q3 <= stats.max
        """,
    )
    project.commit()
    dashboard = project.root.with_name("dashboard.json")
    run = project.sleeping(SLOW).against(
        *plugins, "--benchmark-only", f"--benchmark-json={dashboard}"
    )
    run.expect(1, "No effect under --armprof: --benchmark-sort.", test_work="regressed paired")
    [entry] = json.loads(dashboard.read_bytes())["benchmarks"]
    assert (entry["fullname"], entry["group"]) == ("test_work.py::test_work", "naps")
    assert entry["stats"]["median"] >= SLOW
    assert armprof("compare", dashboard, dashboard, "--threshold=900%")[0] == 0


ASV_SUITE = """
    import os
    import work

    class Naps:
        params = [[1, 2], ["a", "unbuilt"]]

        def setup_cache(self):
            open("prepared", "w").close()
            return "cache"

        def setup(self, cache, count, letter):
            if letter == "unbuilt":
                raise NotImplementedError
            assert cache == "cache" and os.path.exists("prepared")
            self.count = count

        def time_naps(self, cache, count, letter):
            for _ in range(self.count):
                work.work()

        def track_size(self, *_):
            return 1

    class Queue:
        number = 1

        def setup(self):
            self.rows = [1]

        def teardown(self):
            assert not self.rows

        def time_pop(self):
            self.rows.pop()
            work.work()

    def timeraw_nap():
        return "work.work()", "import work"

    def peakmem_table():
        return bytearray(work.SIZE)

    def time_skipped():
        raise RuntimeError

    time_skipped.skip_benchmark = True
"""


def test_an_asv_suite_is_collected_and_gated(project):
    def version(seconds, size):
        project.sleeping(seconds)
        (project.root / "test_work.py").unlink()
        with (project.root / "work.py").open("a") as file:
            print(f"SIZE = {size}", file=file)

    project.write("asv.conf.json", '{\n// "benchmark_dir": "old",\n"benchmark_dir": "perf",}')
    project.write("perf/__init__.py", "")
    project.write("perf/naps.py", ASV_SUITE)
    version(0.003, 2_000_000)
    project.commit()
    project.pytest().expect(5)
    version(SLOW, 8_000_000)
    run = project.against().expect(1, "5 failed, 2 skipped", "mem_ and track_ benchmarks are left")
    assert {name for name, verdict in run.verdicts.items() if verdict == "regressed"} >= {
        "Naps.time_naps[1-a]",
        "Naps.time_naps[2-a]",
        "Queue.time_pop",
        "timeraw_nap",
        "peakmem_table (peak_rss)",
    }
