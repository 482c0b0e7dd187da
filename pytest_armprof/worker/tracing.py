"""Recording which of the project's functions a test runs, inside its timed calls and outside."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType

from pytest_armprof.gate.values.rounds import Trace


class Tracer:
    """It sees this thread and those that start later, but no child process."""

    def __init__(self, root: str, is_timed: Callable[[], bool]) -> None:
        self._prefix, self._is_timed = os.path.join(root, ""), is_timed
        self._timed: set[CodeType] = set()
        self._untimed: set[CodeType] = set()
        self._is_in_project: dict[str, bool] = {}

    def start(self) -> None:
        sys.settrace(self._on_call)
        threading.settrace(self._on_call)

    def take(self) -> Trace:
        """What ran since the last time."""
        timed, self._timed = self._timed, set()
        untimed, self._untimed = self._untimed, set()
        names = {
            (self._file_of(code), name)
            for code in timed | untimed
            for name in (code.co_name, *code.co_names)
        }
        return Trace(
            timed=tuple({(self._file_of(code), code.co_qualname) for code in timed}),
            names=tuple(names),
        )

    def _on_call(self, frame: FrameType, event: str, argument: object) -> None:
        code = frame.f_code
        file = code.co_filename
        if file not in self._is_in_project:
            self._is_in_project[file] = os.path.realpath(file).startswith(self._prefix)
            self._is_in_project[file] &= not file.startswith("<")
        if self._is_in_project[file]:
            (self._timed if self._is_timed() else self._untimed).add(code)

    def _file_of(self, code: CodeType) -> str:
        return os.path.realpath(code.co_filename).removeprefix(self._prefix).replace(os.sep, "/")
