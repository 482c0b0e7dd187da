"""Finding Arm NN's JSON in a log, and repairing the invalid forms that Arm NN writes."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

from pytest_armprof.formats.json_text import InvalidFileError, too_deep
from pytest_armprof.formats.logs import line_at


class Members(tuple[tuple[str, Any], ...]):
    """An object's keys and values. Not a dict, because old versions repeat keys."""

    def get(self, key: str) -> Any:
        return next((value for name, value in self if name == key), None)


START = re.compile(r'\{\s{0,400}+"(ArmNN|inference_measurements(_#\d+)?)"\s{0,9}+:')

_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_LABEL = re.compile(r'^([ \t]*+)"(.*)(_#\d{1,12}"[ \t]*+:[ \t]*+\{[ \t]*+)$', re.MULTILINE)
_ENTRY = rf'"Name"\s*+:\s*+{_STRING}[ \t]*+'
_UNCLOSED_GRAPH = re.compile(rf'("Graph"\s*+:\s*+\[\s*+)\{{(?=\s*+{_ENTRY}\{{)')
_BARE_ENTRY = re.compile(rf'("Graph"\s*+:\s*+\[)|^[ \t]*+(\])|({_ENTRY})\{{', re.MULTILINE)
# An unclosed string matches too, or each quote in it would start the search again.
_TRAILING_COMMA = re.compile(rf"({_STRING}?)|,(?=\s*+[}}\]])")
_MISSING_COMMA = re.compile(r'(?<=["}\]])(?=[ \t]*+\n\s*+["{])')
_DECODER = json.JSONDecoder(object_pairs_hook=Members, strict=False)


def last_document(text: str) -> tuple[Members, list[str]]:
    """The last profile in the text, and a note for each repair or choice that was made."""
    notes: list[str] = []
    try:
        document, count = _documents(text)
    except json.JSONDecodeError:
        for note, repair in _REPAIRS.items():
            if (repaired := repair(text)) != text:
                text, notes = repaired, [*notes, f"Repaired {note}."]
        try:
            document, count = _documents(text)
        except json.JSONDecodeError as error:
            raise _where_it_failed(error) from None
    if count > 1:
        notes.append(
            f"There are {count} profiles, which Arm NN makes cumulative; the last was used."
        )
    return document, notes


def _documents(text: str) -> tuple[Members, int]:
    document, count, position = Members(), 0, 0
    while start := START.search(text, position):
        try:
            document, position = _DECODER.raw_decode(text, start.start())
        except RecursionError:
            raise too_deep() from None
        except json.JSONDecodeError:
            raise
        except ValueError:
            raise InvalidFileError("it holds a number with too many digits") from None
        count += 1
    return document, count


def _where_it_failed(error: json.JSONDecodeError) -> InvalidFileError:
    # Whatever a log prints after a profile that broke off, it does not close the profile.
    if "}" not in error.doc[error.pos :] or error.msg.startswith("Unterminated"):
        line = line_at(error.doc, min(error.pos, len(error.doc.rstrip())))
        return InvalidFileError(
            f"Arm NN's JSON is cut off at line {line}; capture all of the output"
        )
    return InvalidFileError(f"Arm NN's JSON is broken at line {error.lineno} ({error.msg})")


def _escape_labels(text: str) -> str:
    def escaped(match: re.Match[str]) -> str:
        try:
            _DECODER.decode(f'"{match[2]}"')
        except ValueError:
            return match[1] + json.dumps(match[2])[:-1] + match[3]
        return match[0]

    return _LABEL.sub(escaped, text)


def _enclose_entries(text: str) -> str:
    """Turn ``"Name": "X" {`` into an object with that name, in the Graph or beside it."""
    in_graph = False

    def enclosed(match: re.Match[str]) -> str:
        nonlocal in_graph
        if match[3] is None:
            in_graph = match[1] is not None
            return match[0]
        return ("" if in_graph else '"Graph": ') + f"{{{match[3]},"

    return _BARE_ENTRY.sub(enclosed, text)


_REPAIRS: dict[str, Callable[[str], str]] = {
    "labels that were not escaped": _escape_labels,
    "a brace in Graph that never closes": lambda text: _UNCLOSED_GRAPH.sub(r"\1", text),
    "details that were named outside their braces": _enclose_entries,
    "trailing commas": lambda text: _TRAILING_COMMA.sub(r"\1", text),
    "missing commas": lambda text: _MISSING_COMMA.sub(",", text),
}
