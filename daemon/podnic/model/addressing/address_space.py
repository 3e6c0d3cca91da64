"""The addresses that a pool may hand out, as spans, so that a /64 costs no more than a /24."""

import bisect
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import netaddr

from podnic.model.values import IP, Network

Span = tuple[int, int]
"""The first and the last address, as integers."""


@dataclass(frozen=True)
class AddressSpace:
    subnet: Network
    spans: tuple[Span, ...]
    """Sorted and disjoint."""

    @classmethod
    def of(cls, subnet: Network, ranges: Iterable[Span], holes: Iterable[Span]) -> "AddressSpace":
        def as_set(spans: Iterable[Span]) -> netaddr.IPSet:
            address = type(subnet.network_address)
            return netaddr.IPSet(
                netaddr.IPRange(str(address(first)), str(address(last))) for first, last in spans
            )

        hosts = [host_span(subnet)]
        usable = (as_set(list(ranges) or hosts) & as_set(hosts)) - as_set(holes)
        return cls(subnet, tuple((each.first, each.last) for each in usable.iter_ipranges()))

    @property
    def size(self) -> int:
        return sum(last - first + 1 for first, last in self.spans)

    def __contains__(self, address: IP) -> bool:
        index = bisect.bisect_right(self.spans, int(address), key=lambda span: span[0])
        return (
            address.version == self.subnet.version
            and index > 0
            and int(address) <= self.spans[index - 1][1]
        )

    def address(self, number: int) -> IP:
        return type(self.subnet.network_address)(number)

    def nth(self, position: int) -> int:
        for first, last in self.spans:
            if position <= last - first:
                return first + position
            position -= last - first + 1
        raise IndexError("past the end of the address space")

    def within(self, low: int, high: int) -> "AddressSpace":
        clipped = ((max(first, low), min(last, high)) for first, last in self.spans)
        return AddressSpace(self.subnet, tuple(span for span in clipped if span[0] <= span[1]))

    def lap(self, start: int) -> Iterator[int]:
        return itertools.chain.from_iterable(self.ranges_from(start))

    def ranges_from(self, start: int) -> Iterator[range]:
        """Every address once: from `start` to the end, then from the beginning."""
        after = (range(max(first, start), last + 1) for first, last in self.spans)
        before = (range(first, min(last + 1, start)) for first, last in self.spans)
        return filter(None, itertools.chain(after, before))


def host_span(subnet: Network) -> Span:
    """The subnet without its network and broadcast address, unless it is point-to-point."""
    first, last = int(subnet.network_address), int(subnet.broadcast_address)
    if last - first < 2:
        return first, last
    return first + 1, last - 1 if subnet.version == 4 else last
