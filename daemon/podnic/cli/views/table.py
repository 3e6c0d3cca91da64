"""Aligned columns as kubectl prints them: never cut or wrapped, so that awk can read them."""

import sys
from collections.abc import Sequence
from datetime import datetime

from podnic.cli import terminal
from podnic.cli.views import times
from podnic.cli.views.columns import Cell, Row
from podnic.cli.views.usage import Usage

_BAR_WIDTH = 20
_BAR_COLOURS = ("green", "yellow", "blue", "magenta", "bright_black")
_GAP = 3
_ROOM = {"NAMESPACE": 16, "NAME": 32, "PHASE": 11, "ADDRESSES": 18, "MAC": 17, "NODE": 16}
_ROOM |= {"POD": 24, "ADDRESS": 18, "CLAIM": 40, "STATUS": 14, "AGE": 7}


class Table:
    """Keeps its widths for rows that come later. If one does not fit, the header comes again."""

    def __init__(self, *, grows: bool = False) -> None:
        """With `grows`, it leaves room for what later rows are likely to have."""
        self._widths: dict[str, int] = {}
        self._room = _ROOM if grows else {}

    def print(self, rows: Sequence[Row]) -> None:
        before = self._widths.copy()
        for row in rows:
            for name, cell in row.items():
                least = self._widths.get(name) or self._room.get(name, 0)
                self._widths[name] = max(least, len(name), _width(cell))
        if [*self._widths.items()][:-1] != [*before.items()][:-1]:  # Nothing follows the last.
            rows = [{name: name for name in rows[0]}, *rows]
        for row in rows:
            padded = (
                _text(cell) + " " * (self._widths[name] - _width(cell) + _GAP)
                for name, cell in row.items()
            )
            print("".join(padded).rstrip())
        sys.stdout.flush()


def _width(cell: Cell) -> int:
    return _BAR_WIDTH + 2 if isinstance(cell, Usage) else len(_text(cell))


def _text(cell: Cell) -> str:
    match cell:
        case Usage():
            return _bar(cell)
        case datetime():
            return times.age(cell)
        case int():
            return str(cell) if cell < 10**9 else f"{cell:.1e}"
    return terminal.printable(cell or "-")


def _bar(used: Usage) -> str:
    blocks = terminal.is_fancy() and sys.stdout.encoding.lower().startswith("utf")
    shares = used.cells(_BAR_WIDTH)
    parts = zip("█▒=~·" if blocks else "#+=~.", shares, _BAR_COLOURS, strict=True)
    bar = "".join(terminal.paint(mark * cells, colour) for mark, cells, colour in parts if cells)
    return f"[{bar or '-' * _BAR_WIDTH}]"
