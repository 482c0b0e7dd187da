"""Each side is built for itself, with a real compiler and on an invented clock."""

import shutil

import pytest
from invented_project import InventedProject
from scratch import FAST, SLOW

pytestmark = pytest.mark.programs("cc", "make")

NAP = "int nap(void) {{ return {:.0f}; }}\n"
MAKEFILE = """\
build/libnap.so: nap.c Makefile
\tmkdir -p build && echo built >> $(LOG)
\tcc {flags} -shared -fPIC -o $@ nap.c
"""
# The library returns how many microseconds to sleep.
TESTS = """
    import ctypes, pathlib, time
    BUILD = pathlib.Path(__file__).with_name("build")

    def test_python(profiler):
        profiler(time.sleep, 0.003)

    def test_library(profiler):
        nap = ctypes.CDLL(str(BUILD / "libnap.so")).nap
        profiler(lambda: time.sleep(nap() / 1e6))
"""


@pytest.fixture
def project(tmp_path):
    return InventedProject(tmp_path / "project")


def make(project):
    with project.start("-c", "import subprocess; subprocess.check_call(['make', '-B'])") as process:
        assert process.communicate()[0]
    assert process.returncode == 0


def files_of(project):
    paths = (p for p in project.root.rglob("*") if p.is_file() and ".pytest_cache" not in p.parts)
    return {path: path.read_bytes() for path in paths}


@pytest.fixture
def native(project, tmp_path):
    project.environment["LOG"] = str(tmp_path / "builds.log")
    project.write(".gitignore", "build/\n")
    project.write("nap.c", NAP.format(FAST * 1e6))
    (project.root / "Makefile").write_text(MAKEFILE.format(flags=""))
    project.write("test_nap.py", TESTS)
    project.commit()
    make(project)
    return project


def test_both_sides_are_built_once_and_the_working_tree_is_left_alone(native, tmp_path):
    def builds():
        return len((tmp_path / "builds.log").read_text().split()) - 1

    native.configure("armprof_build = make")
    native.write("helper.py", "")
    run = native.against("-k", "library").expect(0, test_library="ok paired")
    assert (builds(), run.benchmarks["test_library"]["caveats"]) == (0, ())

    native.write("nap.c", NAP.format(SLOW * 1e6))
    before = files_of(native)
    native.against("-k", "library").expect(1, test_library="regressed paired")
    assert (builds(), files_of(native)) == (2, before)

    native.write("helper.py", "EDITED = True")
    native.against("-k", "library").expect(1, test_library="regressed paired")
    assert builds() == 2

    native.write("nap.c", "no C at all")
    native.against("-k", "library").expect(1, "nap.c:1:1: error", test_library="uncompared")
    assert len([*tmp_path.glob("cache/pytest-armprof/build-*")]) == 2


def test_a_test_that_runs_make_does_not_rebuild_the_working_tree_as_the_old_code(native):
    native.write("conftest.py", "import subprocess\nsubprocess.run(['make', '-s'], check=True)")
    native.commit()
    native.write("nap.c", NAP.format(SLOW * 1e6))
    make(native)
    before = files_of(native)
    native.against("-k", "library").expect(1, test_library="regressed paired")
    assert files_of(native) == before


def test_the_old_side_is_built_by_its_own_recipe(native):
    native.configure("armprof_build = make")
    native.commit()
    native.git("mv", "Makefile", "rules.mk")
    (native.root / "Makefile").touch()
    native.configure("armprof_build = make -f rules.mk")
    native.write("nap.c", NAP.format(SLOW * 1e6))
    native.against("-k", "library").expect(1, test_library="regressed paired")


def test_a_rebuilt_program_is_paired_with_its_old_self_from_a_baseline(native):
    native.update("-k", "library")
    native.write("nap.c", NAP.format(SLOW * 1e6))
    native.gate("-k", "library").expect(1, "nap.c changed", test_library="uncompared")
    make(native)
    native.gate("-k", "library").expect(1, "build/libnap.so", test_library="regressed paired")


def test_without_git_a_build_that_was_not_made_again_does_not_pass(native):
    shutil.rmtree(native.root / ".git")
    native.update("-k", "library")
    native.write("nap.c", NAP.format(SLOW * 1e6))
    native.gate("-k", "library").expect(1, "nap.c changed", test_library="uncompared")
    native.gate("-k", "library", "--armprof-build=make").expect(1, test_library="regressed paired")


def test_each_commit_of_a_bisection_is_built(native):
    native.configure("armprof_build = make")
    good = native.commit()
    native.write("nap.c", NAP.format(SLOW * 1e6))
    slow = native.commit()
    native.commit()
    [rise] = native.bisect(good).rises
    assert (rise.good, rise.bad, rise.is_sure) == (good, slow, True)
    assert "nap.c" in str(rise.benchmark.cause)
