"""A run that measured nothing names the cause."""

import pytest

SUITE = """
    import pytest

    @pytest.mark.slow
    def test_speed(benchmark):
        assert sum([1, 2]) == 4, "wrong total"
        benchmark(sum, [1, 2])
"""


@pytest.mark.parametrize(
    ("addopts", "status", "cause"),
    [
        ("--benchmark-skip", 1, "test_it.py::test_speed was skipped: --benchmark-skip is set"),
        ("-m 'not slow'", 5, "Every benchmark was deselected by -m 'not slow'."),
        ("", 1, "test_it.py::test_speed failed: AssertionError: wrong total."),
    ],
)
def test_the_cause_is_named(project, addopts, status, cause):
    project.configure(f"addopts = {addopts}", "markers = slow")
    project.write("test_it.py", SUITE)
    project.gate(CI="true").expect(status, f"Nothing was measured, so this run fails. {cause}")
