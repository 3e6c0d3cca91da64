"""What `podnic doctor` reports."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["ok", "warning", "fault"]
    subject: str
    message: str
    fix: str = ""


def fine(subject: str, message: str) -> Finding:
    return Finding("ok", subject, message)


def warning(subject: str, message: str, fix: str) -> Finding:
    return Finding("warning", subject, message, fix)


def fault(subject: str, message: str, fix: str) -> Finding:
    return Finding("fault", subject, message, fix)
