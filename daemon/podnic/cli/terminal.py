"""Writing for people: colour only on a terminal, and never a control character from the store."""

import os
import sys
from collections.abc import Sequence
from contextvars import ContextVar

import typer

from podnic.model import hints
from podnic.model.errors import InvalidRequest

hinted_store = ContextVar("hinted_store", default=hints.DEFAULT_STORE)
"""What a command in a message needs for --store."""

_FAULTS_SHOWN = 20
_FAULT_LENGTH = 600


class SeveralFaults(InvalidRequest):
    """One line each, so that a file can be mended in one go."""

    def __init__(self, faults: Sequence[str]) -> None:
        super().__init__(faults[0])
        self.lines = [_shorten(fault) for fault in faults[:_FAULTS_SHOWN]]
        if len(faults) > _FAULTS_SHOWN:
            self.lines.append("and more; mend these first")


def is_fancy() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def paint(text: str, colour: str) -> str:
    wanted = colour and is_fancy() and not os.environ.get("NO_COLOR")
    return typer.style(text, fg=colour) if wanted else text


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(map(_escaped, text))


def pasteable(text: str) -> str:
    return hints.pasteable(text, hinted_store.get())


def say(line: str) -> None:
    print(printable(pasteable(line)), flush=True)


def complain(message: str) -> None:
    line = " ".join(part.strip() for part in message.splitlines())
    print(f"podnic: {printable(pasteable(line))}", file=sys.stderr)


def _escaped(character: str) -> str:
    return character if character.isprintable() else ascii(character)[1:-1]


def _shorten(fault: str) -> str:
    half = _FAULT_LENGTH // 2
    return fault if len(fault) <= _FAULT_LENGTH else f"{fault[:half]}...{fault[-half:]}"
