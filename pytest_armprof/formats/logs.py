"""Taking off a log what terminals, serial lines, CI systems and mail programs put on it."""

from __future__ import annotations

import re

from pytest_armprof.units import plural

_ESCAPES = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_STRAY = re.compile("[\x00-\x08\x0b-\x1f\x7f\ufeff\ufffd]")
_CLOCK = r"(?:\d{4}[-/]\d\d[-/]\d\d[T ])?\d\d?:\d\d:\d\d(?:[.,:]\d{1,9})?(?:Z|[-+]\d\d:?\d\d)?"
_BRACKETED = r"\[ {0,8}(?:\w{3} \w{3} [ \d]\d )?\d{1,10}[-/:.][-/\d:., TZ+]{1,50}\]"
_PREFIXES = re.compile(
    rf"^(?:[ \t]{{0,8}}(?:>|{_BRACKETED}|{_CLOCK}(?::| ->)?(?=\s))){{1,8}} ?", re.MULTILINE
)


def clean(text: str) -> tuple[str, list[str]]:
    """The bare text, with its lines where they were, and a note on anything that was dropped."""
    # What an editor or a web page makes of a pasted log's spaces and hyphens.
    text = text.replace("\u00a0", " ").replace(" \u2013 ", " - ").replace(" \u2014 ", " - ")
    text, stray = _STRAY.subn("", _ESCAPES.sub("", text))
    notes = [f"Ignored {plural(stray, 'stray byte')}."] if stray else []
    return _PREFIXES.sub("", text), notes


def line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1
