"""The little Markdown that the pages need."""

import re
from collections.abc import Iterable, Sequence


def code(text: object) -> str:
    return f"`{text}`"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(map(_cell, row)) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _cell(text: str) -> str:
    """A star outside backticks is part of a shell pattern."""
    escaped = re.sub(r"(`[^`]*`)|\*", lambda match: match[1] or r"\*", text)
    return " ".join(escaped.split()).replace("|", r"\|")
