"""A pool's addresses, against a plain set."""

from hypothesis import given
from hypothesis import strategies as st

from podnic.model.values import parse_ip
from tests.support.objects import pool

BASE = int(parse_ip("192.0.2.0"))
spans = st.lists(st.lists(st.integers(0, 31), min_size=2, max_size=2).map(sorted), max_size=3)


def as_ranges(pairs):
    return [{"startIP": f"192.0.2.{a}", "endIP": f"192.0.2.{b}"} for a, b in pairs]


def members(pairs):
    return {number for first, last in pairs for number in range(first, last + 1)}


@given(spans, spans, st.integers(1, 30), st.integers(0, 31))
def test_the_space_is_the_ranges_less_every_hole(ranges, exclusions, gateway, start):
    space = pool(
        subnet="192.0.2.0/27",
        gateway=f"192.0.2.{gateway}",
        ranges=as_ranges(ranges),
        exclusions=as_ranges(exclusions),
    ).space
    expected = sorted(members(ranges or [(0, 31)]) - members(exclusions) - {0, 31, gateway})
    assert [n for n in range(40) if parse_ip(f"192.0.2.{n}") in space] == expected
    assert [space.nth(n) - BASE for n in range(space.size)] == expected
    assert [n - BASE for n in space.lap(BASE + start)] == sorted(expected, key=lambda n: n < start)


def test_sizes_at_the_edges():
    sizes = {"192.0.2.0/30": 2, "192.0.2.0/31": 2, "192.0.2.1/32": 1, "2001:db8::/64": 2**64 - 1}
    assert {subnet: pool(subnet=subnet).space.size for subnet in sizes} == sizes
    assert parse_ip("::192.0.2.7") not in pool().space
