"""Checking a commit out. It reads the user's git objects, and writes nothing of theirs."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from pathlib import Path

from pytest_armprof.gate import problems
from pytest_armprof.gate.problems import ProblemError
from pytest_armprof.processes.trees import Scratch
from pytest_armprof.sides.checkout import Checkout, empty_checkout
from pytest_armprof.sides.digests import digest_of
from pytest_armprof.sides.git import GitError, Repository
from pytest_armprof.sides.paths import is_relative_name
from pytest_armprof.sides.project import Project

# The modes that git gives to a submodule and to a symbolic link.
_SUBMODULE = "160000"
_LINK = "120000"
_LFS_POINTER = re.compile(
    rb"version https://git-lfs[^\n]*\n(?:.*\n)*?oid sha256:(\w{64})\r?\nsize (\d+)"
)
_LFS_POINTER_BYTES = range(100, 1025)
# The user's settings that decide how a blob becomes a file.
_COPIED_SETTINGS = r"^(filter\.|core\.(autocrlf|eol|symlinks|attributesfile|longpaths)$)"
# LFS objects are taken from the user's store, since the LFS filter would use the network.
_OWN_SETTINGS = f"""
[filter "lfs"]
process =
smudge =
clean =
required = false
[core]
hooksPath = {os.devnull}
fsmonitor = false
[checkout]
workers = 0
[gc]
auto = 0
"""


def check_out(project: Project, commit: str, scratch: Scratch) -> Checkout:
    assert project.repository
    checkout = empty_checkout(commit[:7], project, scratch)
    checkout.commit = commit
    _Writer(checkout, project, scratch).write(project.repository, commit, "")
    return checkout


def add_history(root: Path, project: Project, commit: str | None, scratch: Scratch) -> None:
    """Make a copy of the project a git repository, for code that reads its version from git."""
    if project.repository and commit and not (root / ".git").exists():
        _init(root, project.repository, commit, scratch).text("read-tree", "HEAD")


def _init(root: Path, source: Repository, commit: str, scratch: Scratch) -> Repository:
    """A new repository with the source's objects and tags, whose HEAD is the commit."""
    theirs, ours = source.common_folder(), root / ".git"
    root.mkdir(parents=True, exist_ok=True)
    repository = Repository(root, scratch)
    object_format = "sha1" if len(commit) == 40 else "sha256"
    repository.text("init", "-q", "--template=", f"--object-format={object_format}")
    (ours / "objects/info/alternates").write_bytes(os.fsencode(theirs / "objects") + b"\n")
    for name in ("shallow", "info/attributes"):
        if (theirs / name).exists():
            (ours / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(theirs / name, ours / name)
    if (theirs / "git-crypt").exists():
        shutil.copytree(theirs / "git-crypt", ours / "git-crypt")
    copied = source.answer("config", "--local", "-z", "--get-regexp", _COPIED_SETTINGS) or ""
    for entry in filter(None, copied.split("\0")):
        name, _, value = entry.partition("\n")
        repository.text("config", name, value)
    with (ours / "config").open("a", encoding="utf-8") as settings:
        settings.write(_OWN_SETTINGS)
    tags = source.text("for-each-ref", "--format=create %(refname) %(objectname)", "refs/tags")
    updates = f"{tags}\noption no-deref\nupdate HEAD {commit}\n".lstrip()
    repository.feed(updates, "update-ref", "--stdin")
    return repository


class _Writer:
    def __init__(self, checkout: Checkout, project: Project, scratch: Scratch) -> None:
        self._checkout, self._project, self._scratch = checkout, project, scratch

    def write(self, source: Repository, commit: str, prefix: str) -> None:
        """Write the project's commit, or with a prefix a submodule's."""
        checkout, entries = self._checkout, source.tree(commit)
        for entry in entries:
            if not is_relative_name(entry.path):
                raise ProblemError(problems.file_outside_project(checkout.label, entry.path))
        self._read_tree(source, commit, checkout.root / prefix)
        paths = (checkout.root / prefix / e.path for e in entries if e.path.endswith("attributes"))
        uses_lfs = any(b"lfs" in path.read_bytes() for path in paths if path.is_file())
        for entry in entries:
            name = prefix + entry.path
            if entry.mode == _SUBMODULE:
                self._write_submodule(source, entry.path, entry.object_id, name)
            elif entry.mode == _LINK and (checkout.root / name).is_symlink():
                target = os.readlink(checkout.root / name)
                (checkout.root / name).unlink()
                checkout.add_link(name, target, self._project)
            else:
                checkout.files.add(name)
                if uses_lfs and (checkout.root / name).stat().st_size in _LFS_POINTER_BYTES:
                    self._replace_lfs_pointer(source, commit, name)

    def _read_tree(self, source: Repository, commit: str, root: Path) -> None:
        try:
            _init(root, source, commit, self._scratch).text("read-tree", "-u", "--reset", commit)
        except GitError as error:
            if source.answer("config", "--get-regexp", r"promisor|partialclone"):
                raise ProblemError(problems.partial_clone(commit[:7])) from None
            if re.search("No space left|too large|quota|unable to write", str(error)):
                raise OSError(str(error).rpartition("; ")[0]) from None
            raise

    def _write_submodule(self, parent: Repository, path: str, commit: str, name: str) -> None:
        for folder in (parent.root / path, parent.common_folder() / "modules" / path):
            is_repository = (folder / ".git").exists() or (folder / "HEAD").is_file()
            if is_repository and Repository(folder).commit(commit):
                self.write(Repository(folder), commit, f"{name}/")
                return
        self._checkout.borrow(name, self._project)
        if (parent.root / path / ".git").exists():
            where = shlex.quote(os.path.relpath(parent.root / path))
            self._checkout.not_fetched[name] = f"git -C {where} fetch origin {commit}"

    def _replace_lfs_pointer(self, source: Repository, commit: str, name: str) -> None:
        checkout, present = self._checkout, self._project.root / name
        text = (checkout.root / name).read_bytes()
        pointer = _LFS_POINTER.match(text)
        if pointer is None:
            return
        digest, size = pointer[1].decode(), int(pointer[2])
        present_size = present.stat().st_size if present.is_file() else None
        if present_size == len(text) and present.read_bytes() == text:
            return  # The working tree has only the pointer too.
        (checkout.root / name).unlink()
        store = source.common_folder() / (source.answer("config", "lfs.storage") or "lfs")
        stored = store / "objects" / digest[:2] / digest[2:4] / digest
        if present_size == size and digest_of(present) == digest:
            checkout.to_copy[name] = str(present)
        elif stored.is_file():
            checkout.to_copy[name] = str(stored)
        else:
            remote = shlex.quote(next(iter(source.text("remote").split()), "origin"))
            git = "git"
            if source.root != self._project.root:
                git += f" -C {shlex.quote(str(source.root))}"
            checkout.not_fetched[name] = f"{git} lfs fetch {remote} {commit}"
            checkout.borrow(name, self._project)
