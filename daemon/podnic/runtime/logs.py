"""Structured logs: one JSON object a line on stderr, with the fields of the work at hand."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

_fields: ContextVar[dict[str, object] | None] = ContextVar("log_fields", default=None)


@contextmanager
def context(**fields: object) -> Iterator[None]:
    """Add fields to every line that this thread logs inside the block."""
    token = _fields.set({**(_fields.get() or {}), **fields})
    try:
        yield
    finally:
        _fields.reset(token)


def note(**fields: object) -> None:
    """Add fields for the rest of the enclosing `context`."""
    if (current := _fields.get()) is not None:
        current.update(fields)


class _JSONFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "msg": record.getMessage(),
            **(_fields.get() or {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


def configure(level: str = "info") -> None:
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False  # Not shown.
    handler = logging.StreamHandler()
    handler.setFormatter(_JSONFormatter())
    # Libraries stay at ERROR whatever the level: HTTP clients log signed URLs and tokens.
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    logging.getLogger("podnic").setLevel(level.upper())
