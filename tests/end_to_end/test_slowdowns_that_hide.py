"""Set-ups in which both sides could easily get the same code or the same input."""

import json

from scratch import FAST, SLOW, sleeper
from test_boards import LOG

TESTS = """
    import os, pathlib, time
    import ab_testing, lib

    FOLDER = "ab_testing"
    HERE = pathlib.Path(__file__).parent

    def own():
        time.sleep({own})

    def test_package_name(profiler):
        profiler(ab_testing.work)

    def test_code_in_test_file(profiler):
        profiler(own)

    def test_shrinking_input(profiler):
        profiler(lib.each, (HERE / "input.txt").read_text().split())

    def test_variable(profiler):
        profiler(lib.nap, os.environ["NAP"])

    def test_absolute_path(profiler):
        profiler(lib.nap, pathlib.Path({model!r}).read_text())
"""
LIB = """
    import os, time
    def configure():
        os.environ.setdefault("NAP", "{seconds}")
    def nap(seconds):
        time.sleep(float(seconds))
    def each(words):
        time.sleep({seconds} / 5 * len(words))
"""


def test_none_of_them_passes(project):
    project.configure("pythonpath = .")
    project.write("conftest.py", "import lib\ndef pytest_configure(): lib.configure()")
    for seconds, words in ((FAST, 25), (SLOW, 5)):
        project.commit()
        project.write("ab_testing/__init__.py", sleeper(seconds))
        project.write("lib.py", LIB.format(seconds=seconds))
        model = project.write("model.onnx", str(seconds))
        project.write("tests/input.txt", "word " * words)
        project.write("tests/test_it.py", TESTS.format(own=seconds, model=str(model)))

    run = project.against(CI="true").expect(1, "opened model.onnx in the working tree")

    assert run.verdicts == {
        "test_absolute_path": "uncompared",
        "test_code_in_test_file": "regressed",
        "test_package_name": "regressed",
        "test_shrinking_input": "regressed",
        "test_variable": "regressed",
    }


def test_old_firmware_that_fails_to_build_does_not_fall_back_to_the_baseline(project):
    project.write("flash.py", f"print({LOG.format(1000, 5)!r})")
    project.write("make.py", "raise SystemExit('no toolchain')")
    project.write(
        "test_it.py",
        """
        import sys
        def test_it(profiler):
            profiler.ingest_command([sys.executable, "flash.py"], board="b")
    """,
    )
    project.write("main.c", "int old;")
    project.update()
    project.configure(f"armprof_build = {json.dumps(project.python)} make.py")
    project.commit()
    project.write("make.py", "")
    project.write("main.c", "int new;")
    run = project.against(CI="true").expect(1, "no toolchain")
    assert set(run.verdicts.values()) == {"uncompared"}
