"""An explanation: a title, and labelled facts under it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from podnic.cli import terminal
from podnic.store.protocol import Refused, Unreadable

Fact = tuple[str, str]


class Section(NamedTuple):
    title: str
    facts: list[Fact]

    def to_wire(self) -> dict[str, object]:
        facts = [{"label": label, "text": terminal.pasteable(text)} for label, text in self.facts]
        return {"title": self.title, "facts": facts}

    def lines(self) -> Iterator[str]:
        yield self.title
        previous = ""
        for label, text in self.facts:
            yield f"  {'' if label == previous else label + ':':<12}{text}"
            previous = label


HIDDEN = "the rest needs the cluster's pools and nodes, which you may not read"


def readable(facts: Iterable[Fact]) -> Iterator[Fact]:
    """As many as the user's rights allow. A tenant reads only its own namespace."""
    try:
        yield from facts
    except Unreadable:
        raise
    except Refused:
        return
