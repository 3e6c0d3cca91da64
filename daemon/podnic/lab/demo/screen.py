"""What the viewer sees: numbered steps and, on a terminal, the client's replies as they arrive."""

import bisect
import itertools
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

from podnic.lab.demo.stage import NODES
from podnic.lab.traffic import Reply

CELLS = 60
LIVE_CELL_SECONDS = 0.05
_INDENT = "   "
_COLOURS = dict(zip(NODES, ("cyan", "magenta"), strict=True))
_TOPOLOGY = """\
                            ┌── node-a
client ── router ── switch ─┤
                            └── node-b"""
_RACKS = """\
                  ┌── rack 1 ── node-a
client ── router ─┤
                  └── rack 2 ── node-b"""


class Screen:
    def __init__(self) -> None:
        self._console = Console(highlight=False)
        self._steps = itertools.count(1)

    def title(self, text: str) -> None:
        self._console.print(Text(text, "bold"))

    def step(self, text: str) -> None:
        self._pause()
        self._console.print()
        self._console.print(_coloured(f"{next(self._steps)}. {text}", "bold"))

    def say(self, text: str | Text, style: str = "") -> None:
        text = _coloured(text, style) if isinstance(text, str) else text
        for line in text.wrap(self._console, self._console.width - len(_INDENT)):
            line.rstrip()
            self._console.print(Text.assemble(_INDENT, line))

    def confirm(self, text: str) -> None:
        self.say(Text.assemble(("ok ", "bold green"), _coloured(text)))

    def topology(self, *, has_racks: bool = False) -> None:
        self.say(self._drawable(_RACKS if has_racks else _TOPOLOGY))

    def timeline(self, replies: Sequence[Reply], start: float, cell: float) -> None:
        self.say(strip(replies, start, cell))
        self.say(f"One character is {cell * 1000:.0f} ms. a: node-a answered, b: node-b, .: nobody")

    @contextmanager
    def watching(self, address: str, replies: Sequence[Reply]) -> Iterator[None]:
        """Keep the latest replies scrolling below the steps."""

        def render() -> Text:
            now = time.monotonic() // LIVE_CELL_SECONDS * LIVE_CELL_SECONDS
            cells = strip(replies, now - CELLS * LIVE_CELL_SECONDS, LIVE_CELL_SECONDS)
            caption = f"\n{_INDENT}client -> {address}: {len(replies)} replies\n{_INDENT}"
            return Text.assemble((caption, "dim"), cells)

        if not self._console.is_interactive:
            yield
            return
        with Live(
            console=self._console, get_renderable=render, refresh_per_second=10, transient=True
        ):
            yield
            self._pause()

    def _pause(self) -> None:
        if self._console.is_interactive:
            time.sleep(1.2)  # time to read

    def _drawable(self, text: str) -> str:
        if self._console.options.ascii_only:
            return text.translate(str.maketrans("┌└┤─", "+++-"))
        return text


def strip(replies: Sequence[Reply], start: float, cell: float) -> Text:
    """One character for each `cell` seconds: the last letter of the node that answered in it."""
    cells = Text()
    for number in range(CELLS):
        begin = start + number * cell
        index = bisect.bisect_left(replies, begin, key=lambda reply: reply.at)
        if index < len(replies) and replies[index].at < begin + cell:
            node = replies[index].name
            cells.append(node[-1], f"black on {_COLOURS.get(node, 'red')}")
        else:
            cells.append(".", "bold red" if index else "dim")
    return cells


def _coloured(text: str, style: str = "") -> Text:
    coloured = Text(text, style)
    for node, colour in _COLOURS.items():
        coloured.highlight_words([node], colour)
    return coloured
