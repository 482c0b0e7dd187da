"""A default CI checkout has one commit, and is still paired with its baseline's code."""

from scratch import SLOW


def test_a_slowdown_is_caught_in_a_clone_of_one_commit_that_stays_as_it_was(project):
    project.sleeping().commit()
    project.update()
    project.commit()
    project.sleeping(SLOW * 4).commit()
    clone = project.clone("--depth=1")

    def git_files():
        return {p: p.read_bytes() for p in (clone.root / ".git").rglob("*") if p.is_file()}

    before = git_files()
    clone.gate(CI="true").expect(1, test_work="regressed paired")
    assert git_files() == before
    refused = clone.gate("--armprof-against=HEAD^1", "--armprof-no-fetch")
    refused.expect(4, "fetching is switched off")
