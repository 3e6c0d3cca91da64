"""An explanation: a title, and labelled facts under it."""

from collections.abc import Iterator
from typing import NamedTuple

Fact = tuple[str, str]


class Section(NamedTuple):
    title: str
    facts: list[Fact]

    def lines(self) -> Iterator[str]:
        yield self.title
        previous = ""
        for label, text in self.facts:
            yield f"  {'' if label == previous else label + ':':<12}{text}"
            previous = label
