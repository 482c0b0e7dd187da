"""Digests of the project code that a test imported."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from pathlib import Path, PurePosixPath

from pytest_armprof.measure.code.project import Project

_MOST_SOURCES = 12
_IMPORTS_AND_COMMENTS = re.compile(rb"^[ \t]*(from \S+ )?import (\([^)]*\)|.*)|#.*", re.MULTILINE)
_WORDS_AND_OPERATORS = re.compile(rb"\w+|[-+*/%<>=!&|^@~]")


def sources_of(imported: Iterable[str], files: Collection[str]) -> tuple[str, ...]:
    """A short list of packages and modules that covers the imported files."""
    sources = {top_package(file, files) for file in imported if file.endswith(".py")}
    while len(sources) > _MOST_SOURCES:
        deepest = max(len(source.parts) for source in sources)
        sources = {s.parent if len(s.parts) == deepest else s for s in sources}
    return tuple(sorted(map(str, sources)))


def top_package(file: str, files: Collection[str]) -> PurePosixPath:
    path = PurePosixPath(file)
    while path.parent.name and f"{path.parent}/__init__.py" in files:
        path = path.parent
    return path


class Digester:
    """Digests one tree: exactly, and in outline, which a formatter leaves unchanged."""

    def __init__(self, root: Path, files: Iterable[str]) -> None:
        self._root = root
        self._files = sorted(file for file in files if file.endswith(".py"))
        self.digests = lru_cache(maxsize=None)(self._digests)
        self._of_file = lru_cache(maxsize=None)(self._digest_file)

    @classmethod
    def of(cls, project: Project) -> Digester:
        return cls(project.root, project.files)

    def _digests(self, sources: tuple[str, ...]) -> tuple[str, str]:
        folders = tuple("" if source == "." else f"{source}/" for source in sources)
        exact, outline = hashlib.sha256(), hashlib.sha256()
        for file in self._files:
            if file in sources or file.startswith(folders):
                for digest, part in zip((exact, outline), self._of_file(file), strict=True):
                    digest.update(file.encode("utf-8", "replace") + part)
        return exact.hexdigest()[:12], outline.hexdigest()[:12]

    def _digest_file(self, file: str) -> tuple[bytes, bytes]:
        text = source_text(self._root / file) or b""
        words = b" ".join(_WORDS_AND_OPERATORS.findall(_IMPORTS_AND_COMMENTS.sub(b"", text)))
        return hashlib.sha256(text).digest(), hashlib.sha256(words).digest()


def source_text(path: Path) -> bytes | None:
    """A file with plain newlines, as git stores it; None if there is no such file."""
    try:
        return path.read_bytes().replace(b"\r\n", b"\n")
    except OSError:
        return None
