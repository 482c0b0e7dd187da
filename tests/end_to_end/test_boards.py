"""A test hands a board's output to the profiler."""

LOG = "INFO - Profile for Inference:\nINFO - NPU ACTIVE: {} cycles\nINFO - NPU IDLE: {} cycles\n"
TESTS = """
    import os, sys

    def test_log(profiler):
        results = profiler.ingest("uart.log", board=os.environ["BOARD"])
        assert results["Inference"].counters["NPU ACTIVE"].unit == "cycles"

    def test_command(profiler):
        script = "open('../flashed', 'a').write('.'); print(open('uart.log').read())"
        profiler.ingest_command([sys.executable, "-c", script], board=os.environ["BOARD"])
"""


def test_a_boards_counters_are_stored_under_its_name_and_gated_on_any_host(project):
    project.write("test_board.py", TESTS)
    project.write("uart.log", LOG.format(1000, 5))
    project.update(BOARD="MPS3 AN547")
    assert {file.parent.name[:10] for file in project.baselines().values()} == {"mps3-an547"}
    assert project.root.with_name("flashed").read_text() == "."

    project.write("uart.log", LOG.format(1040, 50))
    options = "--armprof-threshold=5", "--armprof-machine=another-host"
    project.gate(*options, BOARD="MPS3 AN547", CI="true").expect(0, "direct", "2 ok")
    project.write("uart.log", LOG.format(1060, 5))
    project.gate(*options, BOARD="MPS3 AN547").expect(1, "(NPU ACTIVE) is 6% higher", "2 failed")
    project.gate(BOARD="Other", CI="true").expect(1, "no baseline for the board Other")
    project.write("uart.log", LOG.format(1000, 5).replace("Inference", "Renamed"))
    project.gate(BOARD="MPS3 AN547").expect(1, "the board did not report it")


def test_a_failing_or_stuck_command_and_an_unknown_log_are_explained(project):
    project.write(
        "test_board.py",
        """
        import sys
        def test_fails(profiler):
            profiler.ingest_command([sys.executable, "-c", "exit('no such port')"], board="b")
        def test_stuck(profiler):
            command = [sys.executable, "-c", "import time; time.sleep(600)"]
            profiler.ingest_command(command, board="b", timeout=0.2)
        def test_unknown(profiler):
            profiler.ingest("booting\\nready\\n", board="b")
    """,
    )
    project.pytest().expect(
        1, "3 failed", "no such port", "still running after 0.2 s", "nothing that can be read"
    )


def test_a_baseline_of_several_inferences_is_compared_per_inference(project):
    log = "NPU Inferences : 10\nethosu_pmu_cycle_cntr : {0}0 ({0}.00 per inference)\n"
    project.write("test_board.py", "def test_log(profiler): profiler.ingest('uart.log', board='b')")
    project.write("uart.log", log.format(100))
    project.update()
    project.gate().expect(0, "1 ok")
