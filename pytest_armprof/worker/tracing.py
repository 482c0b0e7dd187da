"""Recording which of the project's code a test runs, inside its timed calls and outside."""

from __future__ import annotations

import dis
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from types import CodeType, FrameType
from typing import Any

from pytest_armprof.gate.values.changes import EditedCode
from pytest_armprof.gate.values.rounds import Trace

_Line = tuple[CodeType, int]


class Tracer:
    """It sees this thread and those that start later, but no child process.

    It records every function, and those lines that were edited or that use an edited name.
    """

    def __init__(
        self, root: str, is_timed: Callable[[], bool], edited: EditedCode | None = None
    ) -> None:
        self._prefix, self._is_timed = os.path.join(root, ""), is_timed
        self._edited = edited or EditedCode()
        self._name_of = cache(self._name_within_project)
        self._edited_lines: dict[tuple[str, CodeType], frozenset[int]] = {}
        self._timed_lines: set[_Line] = set()
        self._forget()

    def start(self) -> None:
        sys.settrace(self._on_call)
        threading.settrace(self._on_call)

    def after_first_call(self, key: str, repeat: Callable[[], object]) -> None:
        """Call it when a measured call has been made once. ``repeat`` makes it once more."""
        first, self._timed_lines = self._timed_lines, set()
        self._first_lines[key] = first
        if first or self._untimed_lines:
            repeat()
        self._repeated_lines |= self._timed_lines
        self._timed_lines = set()

    def take(self) -> Trace:
        """What ran since the last time."""
        # What was timed after the last first call is the rounds of a call that is not repeated.
        repeated = self._repeated_lines | self._timed_lines
        every = self._untimed_lines.union(*self._first_lines.values())
        in_repeats = {self._function(code) for code, _ in repeated}
        in_first = {key: lines - repeated for key, lines in self._first_lines.items()}
        trace = Trace(
            timed=tuple(map(self._function, self._timed)),
            names=tuple(
                {
                    (self._function(code)[0], name)
                    for code in self._timed | self._untimed
                    for name in (code.co_name, *code.co_names)
                }
            ),
            edited_in_first_call={
                key: tuple({self._function(code) for code, _ in lines})
                for key, lines in in_first.items()
                if lines
            },
            edited_but_not_repeated=tuple({self._function(code) for code, _ in every} - in_repeats),
        )
        self._forget()
        return trace

    def _forget(self) -> None:
        self._timed: set[CodeType] = set()
        self._untimed: set[CodeType] = set()
        # The edited lines that ran. The timed ones are sorted into the last two after each call.
        self._untimed_lines: set[_Line] = set()
        self._timed_lines = set()
        self._first_lines: dict[str, set[_Line]] = {}
        self._repeated_lines: set[_Line] = set()

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        # A function that opens a scope was called before the timing began, so it is seen only as
        # the caller of what runs in the scope, which includes the scope's __exit__.
        caller = frame.f_back.f_code if frame.f_back else code
        if self._name_of(caller.co_filename) and caller not in self._timed and self._is_timed():
            self._timed.add(caller)
        if not self._name_of(code.co_filename):
            return None
        (self._timed if self._is_timed() else self._untimed).add(code)
        return self._on_line if self._lines_to_record(code) else None

    def _on_line(self, frame: FrameType, event: str, argument: object) -> Any:
        if event == "line" and frame.f_lineno in self._lines_to_record(frame.f_code):
            lines = self._timed_lines if self._is_timed() else self._untimed_lines
            lines.add((frame.f_code, frame.f_lineno))
        return self._on_line

    def _lines_to_record(self, code: CodeType) -> frozenset[int]:
        # Equal code in two files compares equal, so the file is part of the key.
        key = code.co_filename, code
        if key not in self._edited_lines:
            own = {line for _, _, line in code.co_lines()}
            lines = own.intersection(self._edited.lines.get(self._function(code)[0], ()))
            if code.co_name != "<module>" and not set(code.co_names).isdisjoint(self._edited.names):
                loads = (i for i in dis.get_instructions(code) if i.opcode in dis.hasname)
                uses = (i.positions for i in loads if i.argval in self._edited.names)
                lines.update(position.lineno for position in uses if position)
            self._edited_lines[key] = frozenset(filter(None, lines))
        return self._edited_lines[key]

    def _function(self, code: CodeType) -> tuple[str, str]:
        return self._name_of(code.co_filename), code.co_qualname

    def _name_within_project(self, file: str) -> str:
        """Empty for a file elsewhere."""
        path = os.path.realpath(file)
        if file.startswith("<") or not path.startswith(self._prefix):
            return ""
        return path.removeprefix(self._prefix).replace(os.sep, "/")
