"""Keeping the values of environment variables out of messages, since one may be a token."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

# A shorter value, such as "true", would match by chance.
_SHORTEST = 6


def redacted(text: str, added: Mapping[str, str] | None = None) -> str:
    """The text with $NAME in place of each value. ``added`` are a command's own variables.

    Paths that exist are left, since messages need them.
    """
    variables = {**os.environ, **(added or {})}
    for name, value in sorted(variables.items(), key=lambda item: -len(item[1])):
        if len(value) >= _SHORTEST and value in text and not os.path.exists(value):
            replacement = f"${name}".replace("\\", r"\\")
            text = re.sub(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", replacement, text)
    return text
