"""The baseline's code is found however the update reached the repository."""

import json
import shutil
import zipfile

from scratch import CALLS_WORK, FAST, SLOW, Project, sleeper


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
    elsewhere.gate().expect(1, f"paired with {recorded[:7]}", test_work="regressed paired")


def test_a_formatter_that_ran_before_the_commit_is_mentioned(project):
    project.commit()
    project.sleeping().update()
    project.write("work.py", sleeper(FAST).replace("'", '"'))
    project.commit()
    shutil.rmtree(project.root / ".armprof/.cache")
    project.gate().expect(0, "only in formatting", test_work="ok paired")


def test_code_slowed_between_update_and_commit_is_not_paired_with_itself(project):
    project.commit()
    project.sleeping().update()
    project.sleeping(SLOW * 4).commit()
    project.clone().gate().expect(1, "with itself", test_work="regressed stored")


def test_against_the_unedited_checkout_says_that_both_sides_are_the_same_code(project):
    project.sleeping().commit()
    project.against().expect(0, "SAME CODE: HEAD is checked out", test_work="ok paired")
    assert "SAME CODE" not in project.sleeping(SLOW).against().expect(1).output
    project.commit()
    assert "SAME CODE" not in project.gate("--armprof-against=HEAD~1").expect(1).output


def test_against_a_folder_needs_no_git(project, tmp_path):
    Project(tmp_path / "before").sleeping()
    project.sleeping(SLOW).gate("--armprof-against=../before").expect(
        1, test_work="regressed paired"
    )


def test_old_code_that_no_longer_runs_falls_back_with_the_reason(project):
    project.sleeping(SLOW).write(
        "work.py", "import os\nos.environ['OLD_SETTING']\n" + sleeper(SLOW)
    )
    project.update(OLD_SETTING="1")
    run = project.sleeping(SLOW).gate("--armprof-threshold=300")
    run.expect(0, "the old code no longer runs", "OLD_SETTING", test_work="ok stored")


def test_ignored_data_is_reachable_and_generated_code_is_built(project):
    project.write(".gitignore", "data/\nwork.py\n")
    project.write("data/input.txt", "done")
    project.write("test_work.py", CALLS_WORK.replace('"done"', 'open("data/input.txt").read()'))
    project.write("work.in", sleeper(FAST))
    project.write("build.py", "import shutil\nshutil.copy('work.in', 'work.py')")
    project.commit()
    project.write("work.in", sleeper(SLOW))
    project.sleeping(SLOW)

    project.against(f'--armprof-build="{project.python}" build.py').expect(
        1, test_work="regressed paired"
    )

    assert (project.root / "work.py").read_text() == sleeper(SLOW)
    project.against("--armprof-build=exit 3").expect(
        1, "the build command failed", test_work="uncompared"
    )


def test_snapshots_leave_out_ignored_files_environments_and_large_data(project):
    project.sleeping().write(".gitignore", "secret.txt\n")
    project.commit()
    project.write("secret.txt", "key")
    project.write("env/pyvenv.cfg", "")
    project.write("env/bin/tool.py", "")
    (project.root / "large.bin").write_bytes(bytes(6 << 20))
    project.update()
    [snapshot] = (project.root / ".armprof/.cache").glob("*.zip")
    with zipfile.ZipFile(snapshot) as archive:
        kept = {entry.filename for entry in archive.infolist() if entry.file_size}
    assert kept == {".gitignore", "pytest.ini", "test_work.py", "work.py"}
    assert ".cache" not in project.git("status", "--porcelain", "-uall")


def test_a_snapshot_that_came_with_the_checkout_is_not_run(project):
    project.commit()
    project.sleeping().update()
    project.git("add", "-f", ".armprof/.cache")
    committed = project.commit()
    assert project.gate().benchmarks["test_work"]["against"] == committed[:7]


def test_a_hostile_baseline_is_refused_before_git_or_the_disk_see_it(project):
    project.sleeping().commit()
    project.update()
    file = project.baselines()["test_work"]
    good = json.loads(file.read_text())
    for part, key, value in [
        ("code", "commit", "--output=stolen"),
        ("code", "snapshot", "../../outside"),
        ("code", "sources", ["../outside"]),
        ("machine", "name", "../outside"),
    ]:
        file.write_text(json.dumps(good | {part: good[part] | {key: value}}))
        project.gate("--armprof-update").expect(4, f"{part}.{key}")
