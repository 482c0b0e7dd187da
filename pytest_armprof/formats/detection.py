"""Telling the formats apart."""

from __future__ import annotations

import re
from dataclasses import replace

from pytest_armprof.formats import (
    armnn,
    armnn_syntax,
    armnn_text,
    evalkit,
    json_text,
    logs,
    native,
    pytest_benchmark,
)
from pytest_armprof.formats.json_text import InvalidFileError
from pytest_armprof.model import Baseline, Report

_OURS_OR_PEERS = re.compile(r'"(schema_version|benchmarks|machine_info|format)"\s{0,9}:')


def read_any(text: str) -> Report | Baseline:
    """Whatever the text holds. Raises InvalidFileError, saying where it went wrong."""
    if not text.strip():
        raise InvalidFileError("it is empty")
    is_json = text.lstrip().startswith("{") and not armnn_syntax.START.match(text.lstrip()[:500])
    if is_json and _OURS_OR_PEERS.search(text):
        document = json_text.parse(text)
        if {"machine_info", "benchmarks"} <= document.keys():
            return pytest_benchmark.read(document)
        return native.from_document(document)
    text, notes = logs.clean(text)
    if armnn_syntax.START.search(text):
        report = armnn.read(text)
    elif armnn_text.HEADER in text:
        report = armnn_text.read(text)
    elif "Profile for" in text and evalkit.OPENING.search(text):
        report = evalkit.read(text)
    else:
        if is_json:
            json_text.parse(text)
        raise InvalidFileError(
            f"up to its end at line {logs.line_at(text, len(text.rstrip()))} it holds no Arm NN "
            "profile, evaluation-kit block, pytest-benchmark JSON, report or baseline"
        )
    return replace(report, notes=(*notes, *report.notes))
