"""armprof bisect, on real histories."""

import signal
import sys

import pytest
from scratch import CALLS_WORK, FAST, SLOW, sleeper


def history(project, *sources):
    """The benchmark is written afterwards, and is not committed."""
    commits = []
    for source in sources:
        project.write("work.py", source if isinstance(source, str) else sleeper(source))
        commits.append(project.commit())
    project.write("test_work.py", CALLS_WORK)
    return commits


def bisect(project, *arguments):
    return project.run(project.starter, "pytest_armprof", "bisect", *arguments)


def test_a_later_benchmark_finds_the_commit_past_a_broken_one_in_a_dirty_tree(project):
    commits = history(project, FAST, FAST, "import nowhere", FAST, SLOW)
    project.write("work.py", sleeper(FAST) + "# Unfinished.\n")
    before = project.git("status", "--porcelain", "--ignored"), project.git("diff")

    run = bisect(project, commits[0], "--", "-k", "work")

    run.expect(0, f"First slow commit: {commits[4]}", "Stepped over 1 commit", f"sleep({SLOW})")
    run.expect(0, f"x as slow at HEAD, compared with {commits[0]}")
    assert (project.git("status", "--porcelain", "--ignored"), project.git("diff")) == before


def test_the_exit_status_tells_not_slower_from_cannot_tell(project):
    commits = history(project, "import nowhere", SLOW, FAST)
    bisect(project, commits[1]).expect(1, "is not slower")
    bisect(project, commits[0]).expect(2, "Cannot tell")
    bisect(project, "v9").expect(2, "v9 is not a commit")


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_an_interrupted_search_resumes(project, request):
    # A shell starts background jobs with SIGINT ignored, and children inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    commits = history(project, FAST, FAST, SLOW)
    with project.start(project.starter, "pytest_armprof", "bisect", commits[0]) as first:
        next(line for line in first.stdout if "searching" in line)
        first.send_signal(signal.SIGINT)
        assert "the same command resumes" in first.stdout.read()
    bisect(project, commits[0]).expect(0, "resuming after", f"First slow commit: {commits[2]}")
