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
        if self._is_projects(code):
            (self._timed if self._is_timed() else self._untimed).add(code)
        # A function that opens a scope was called before the timing began, so it is seen only as
        # the caller of what runs in the scope, which includes the scope's __exit__.
        caller = frame.f_back.f_code if frame.f_back else code
        if caller not in self._timed and self._is_projects(caller) and self._is_timed():
            self._timed.add(caller)

    def _is_projects(self, code: CodeType) -> bool:
        file = code.co_filename
        if file not in self._is_in_project:
            is_inside = os.path.realpath(file).startswith(self._prefix)
            self._is_in_project[file] = is_inside and not file.startswith("<")
        return self._is_in_project[file]

    def _file_of(self, code: CodeType) -> str:
        return os.path.realpath(code.co_filename).removeprefix(self._prefix).replace(os.sep, "/")
