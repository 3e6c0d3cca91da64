"""The addresses that a CNI config allows, in Whereabouts' keys."""

import ipaddress
from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import Field

from podnic.model import values
from podnic.model.addressing.address_space import AddressSpace, Span, host_span
from podnic.model.base import Partial
from podnic.model.values import Network

WHEREABOUTS = "whereabouts"


class RangeKeys(Partial):
    range: str = ""
    range_start: str = Field(default="", alias="range_start")
    range_end: str = Field(default="", alias="range_end")
    exclude: tuple[str, ...] = ()


@dataclass(frozen=True)
class Bounds:
    subnet: Network
    span: Span
    holes: tuple[Span, ...] = ()

    @classmethod
    def of(cls, keys: RangeKeys) -> "Bounds":
        """As in Whereabouts, a start or an end outside the subnet is passed over."""
        first, _, cidr = keys.range.rpartition("-")
        if "/" not in cidr:
            raise ValueError(f"range: {keys.range!r} is no CIDR; write one like 192.0.2.0/24")
        subnet = _network("range", cidr)
        ends = (first, cidr.partition("/")[0]) if first else (keys.range_start, keys.range_end)
        low, high = host_span(subnet)
        for number in _numbers("range_start", ends[0], subnet):
            low = number if low <= number <= high else low
        for number in _numbers("range_end", ends[1], subnet):
            high = number if low <= number <= high else high
        excluded = (_network("exclude", text) for text in keys.exclude)
        holes = (
            (max(int(each[0]), low), min(int(each[-1]), high))
            for each in excluded
            if each.version == subnet.version
        )
        return cls(subnet, (low, high), tuple(each for each in holes if each[0] <= each[1]))

    @property
    def space(self) -> AddressSpace:
        return AddressSpace.of(self.subnet, [self.span], self.holes)

    def ruled_out(self, subnet: Network) -> Iterator[Span]:
        """The parts of an overlapping subnet that it does not allow."""
        first, last = int(subnet[0]), int(subnet[-1])
        for low, high in ((first, self.span[0] - 1), *self.holes, (self.span[1] + 1, last)):
            if max(low, first) <= min(high, last):
                yield max(low, first), min(high, last)


class WhereaboutsKeys(RangeKeys):
    ip_ranges: tuple[RangeKeys, ...] = ()
    network_name: str = Field(default="", alias="network_name")
    addresses: tuple[object, ...] = ()

    def bounds(self) -> tuple[Bounds, ...]:
        """One for each family. Raises ValueError, whose text begins with the key."""
        if self.addresses:
            raise ValueError("addresses: podnic adds no static ones; ask with the `ips` capability")
        if not self.range and (self.exclude or self.range_start or self.range_end):
            raise ValueError("range: is missing, though other keys narrow it; set it")
        found = tuple(map(Bounds.of, (*[self] * bool(self.range), *self.ip_ranges)))
        if len({each.subnet.version for each in found}) < len(found):
            raise ValueError(
                "ipRanges: an interface has one address of each family; give each range a network "
                "of its own"
            )
        return found


def _network(key: str, text: str) -> Network:
    try:
        return ipaddress.ip_network(text.strip(), strict=False)
    except ValueError:
        raise ValueError(f"{key}: {text!r} is no CIDR; write one like 192.0.2.0/24") from None


def _numbers(key: str, text: str, subnet: Network) -> list[int]:
    try:
        return [int(ip) for ip in map(values.parse_ip, [text] * bool(text)) if ip in subnet]
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None
