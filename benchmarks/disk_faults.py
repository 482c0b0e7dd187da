"""Updates and gates on disks that really are full or read-only: is anything lost, or unexplained?

Usage: unshare --map-root-user --mount python benchmarks/disk_faults.py    (Linux)

The mounts are private to that command, and go with it.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_armprof.baselines.store import Store

PAGE = 4096
TESTS = """
import os, pytest
@pytest.mark.parametrize("n", "abc")
def test_it(profiler, n):
    profiler(int)

def test_fill():
    if room := os.environ.get("LEAVE_PAGES"):
        free = os.statvfs(".").f_bavail
        with open("filler", "wb") as filler:
            filler.write(bytes(4096 * (free - int(room))))
"""


def mount(*arguments):
    subprocess.run(["mount", *map(str, arguments)], check=True)


@contextmanager
def full(folder, pages_left=0):
    filler = folder / "ballast"
    filler.write_bytes(bytes(PAGE * (os.statvfs(folder).f_bavail - pages_left)))
    yield
    filler.unlink()


def baselines():
    return {file: file.read_bytes() for file in Path(".armprof").glob("*/*.json")}


def attempt(title, *arguments, **environment):
    before = baselines()
    options = "-q", "-p", "no:cacheprovider", "--armprof-max-time=0.01", *arguments
    run = subprocess.run(
        [sys.executable, "-B", "-m", "pytest", *options],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    with suppress(OSError):
        Path("filler").unlink()
    output = run.stdout + run.stderr
    errors = [line for line in output.splitlines() if line.startswith("ERROR: ")]
    changed = sum(before.get(file) != content for file, content in baselines().items())
    print(f"{title}: exit {run.returncode}, {changed} baselines changed", *errors, sep="\n  ")
    assert len(Store(Path(".armprof")).load()) == 3
    assert "Traceback" not in output, output
    assert not run.returncode or (len(errors), changed) == (1, 0), output
    assert not [*Path().rglob("*.tmp"), *Path(os.environ["TMPDIR"]).glob("armprof-*")]


def main(project, temporary):
    for folder in (project, temporary):
        folder.mkdir()
        mount("-t", "tmpfs", "-o", "size=4m", "tmpfs", folder)
    os.chdir(project)
    os.environ["TMPDIR"] = str(temporary)
    Path("test_it.py").write_text(TESTS)
    Path("data.bin").write_bytes(bytes(100 * PAGE))
    attempt("first update", "--armprof-update")
    with full(temporary, 20):
        attempt("gate, with no room for the old code", "--armprof")
    with full(temporary, 2):
        attempt("update, with no room for workers", "--armprof-update")
    with full(project):
        attempt("update on a full disk", "--armprof-update")
    for pages in (0, 2):
        title = f"update on a disk that fills meanwhile, to {pages} pages"
        attempt(title, "--armprof-update", LEAVE_PAGES=str(pages))
    attempt("report on a disk that fills meanwhile", "--armprof-json=r.json", LEAVE_PAGES="0")
    mount("-o", "remount,ro", project)
    attempt("update on a read-only disk", "--armprof-update")
    attempt("gate on a read-only disk", "--armprof")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        disks = Path(scratch, "project"), Path(scratch, "temporary")
        try:
            main(*disks)
        finally:
            os.chdir("/")
            subprocess.run(["umount", *disks])
