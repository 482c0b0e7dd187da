"""The baseline's code is found however the update reached the repository."""

from scratch import FAST, NO_LIMIT, SLOW, Project


def test_a_baseline_from_another_machine_gates_a_fresh_clone_after_a_dirty_update_and_squash(
    project,
):
    project.sleeping(SLOW).commit()
    project.git("switch", "-qc", "feature")
    project.commit()
    project.sleeping(FAST).update("--armprof-machine=laptop")
    project.commit()
    project.git("switch", "-q", "main")
    project.git("merge", "-q", "--squash", "feature")
    squashed = project.commit()
    project.git("branch", "-D", "feature")
    project.sleeping(SLOW).commit()
    clone = project.clone()
    state = clone.git("status", "--porcelain"), (clone.root / ".git/index").read_bytes()

    run = clone.gate("-p", "no:cacheprovider", CI="true", PYTHONDONTWRITEBYTECODE="1")

    run.expect(1, f"paired with {squashed[:7]}", test_work="regressed paired")
    assert (clone.root / ".git/index").read_bytes() == state[1]
    assert clone.git("status", "--porcelain") == state[0]


def test_a_worktree_with_the_rootdir_below_the_root_uses_the_recorded_commit(project):
    inner = Project(project.root / "services" / "api").sleeping()
    project.write(".gitignore", "report.json\n")
    recorded = project.commit()
    inner.update()
    project.commit()
    project.git("worktree", "add", "-q", project.root.with_name("tree"))
    elsewhere = Project(project.root.with_name("tree") / "services" / "api").sleeping(SLOW)
    run = elsewhere.gate(NO_LIMIT).expect_slower("test_work")
    assert run.benchmarks["test_work"]["against"] == recorded[:7]
