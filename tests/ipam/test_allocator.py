"""The allocator's properties, on a real store, for any pool and any order of events."""

import tempfile
from collections import Counter
from contextlib import closing, contextmanager
from ipaddress import ip_address, ip_network

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from podnic.ipam.allocation import orphans
from podnic.ipam.allocation.allocator import Allocator
from podnic.ipam.allocation.rivals import Exhausted, Taken
from podnic.ipam.claiming import claims
from podnic.ipam.selection.plans import Source
from podnic.model.objects.allocation import Allocation
from podnic.store.sqlite.store import SQLiteStore
from tests.support.objects import claim, pool

# Each crosses the border between two chunks, in which allocations are read.
SUBNETS = {"10.0.0.0/22": ip_address("10.0.0.244"), "2001:db8::/64": ip_address("2001:db8::f4")}
WIDTH = 24

offsets = st.integers(0, WIDTH - 1)
spans = st.tuples(offsets, offsets).map(sorted)


@st.composite
def pools(draw, name="blue", subnet=None):
    """A pool, and its addresses worked out the slow way."""
    subnet = subnet or draw(st.sampled_from(sorted(SUBNETS)))
    first = SUBNETS[subnet]
    ranges, exclusions = (
        draw(st.lists(spans, min_size=1, max_size=3)),
        draw(st.lists(spans, max_size=2)),
    )
    gateway = first + draw(offsets)

    def written(listed):
        return [{"startIP": str(first + a), "endIP": str(first + b)} for a, b in listed]

    def members(listed):
        return {first + offset for a, b in listed for offset in range(a, b + 1)}

    spec = {"ranges": written(ranges), "exclusions": written(exclusions), "gateway": str(gateway)}
    return pool(name, subnet=subnet, **spec), members(ranges) - members(exclusions) - {gateway}


class Cluster:
    def __init__(self, store):
        self.store = store
        self.allocators = [Allocator(store, node) for node in "abc"]
        self.owners = {}
        self._made = 0

    def new_claim(self):
        self._made += 1
        return self.store.create(claim(f"claim-{self._made}"), durable=False)

    def allocate(self, node, *sources):
        """The address, or None if there is none."""
        owner = self.new_claim()
        try:
            allocation = self.allocators[node].allocate(owner.reference, sources)
        except Exhausted:
            return None
        address = ip_address(allocation.spec.address)
        assert address not in self.owners
        self.owners[address] = owner
        return address

    def fill(self, *sources):
        return list(iter(lambda: self.allocate(len(self.owners) % 3, *sources), None))

    def free(self, node, address):
        owner = self.owners.pop(address)
        claims.remove(self.store, owner)
        [freed] = orphans.free_orphans_of(self.store, owner.uid)
        self.allocators[node].was_freed(freed)


@contextmanager
def new_cluster():
    with tempfile.TemporaryDirectory() as home, closing(SQLiteStore(f"{home}/store.db")) as store:
        yield Cluster(store)


quick = settings(max_examples=30)


@quick
@given(pools(), st.lists(st.tuples(st.booleans(), st.integers(0, 2), offsets), max_size=50))
def test_a_pool_is_full_exactly_when_every_address_is_owned(described, events):
    blue, usable = described
    with new_cluster() as cluster:
        for frees, node, choice in events:
            if frees and cluster.owners:
                cluster.free(node, sorted(cluster.owners)[choice % len(cluster.owners)])
            else:
                free = usable - cluster.owners.keys()
                assert cluster.allocate(node, Source(blue)) in (free or {None})
        cluster.fill(Source(blue))
        stored = [ip_address(each.spec.address) for each in cluster.store.list(Allocation)]
        assert Counter(stored) == Counter(usable)


@quick
@given(pools("blue", "10.0.0.0/22"), pools("green", "10.0.0.0/22"))
def test_overlapping_pools_serve_in_order_and_share_no_address(first, second):
    with new_cluster() as cluster:
        given_out = cluster.fill(Source(first[0]), Source(second[0]))
    assert set(given_out[: len(first[1])]) == first[1]
    assert set(given_out) == first[1] | second[1]


@quick
@given(pools(), st.randoms(use_true_random=False))
def test_freed_addresses_come_last_and_oldest_first(described, random):
    blue, usable = described
    with new_cluster() as cluster:
        used = [cluster.allocate(0, Source(blue)) for _ in range(len(usable) // 2)]
        random.shuffle(used)
        for address in used:
            cluster.free(0, address)
        again = [cluster.allocate(0, Source(blue)) for _ in usable]
    assert again[len(usable) - len(used) :] == used


@quick
@given(pools().filter(lambda described: described[1]))
def test_a_retry_on_any_node_adopts_what_the_owner_has(described):
    with new_cluster() as cluster:
        owner = cluster.new_claim().reference
        answers = [each.allocate(owner, [Source(described[0])]) for each in cluster.allocators]
        assert answers == cluster.store.list(Allocation) * 3


def test_a_fixed_address_names_its_owner_and_is_free_once_that_is_gone():
    source = Source(pool(), ip_address("192.0.2.7"))
    with new_cluster() as cluster:
        cluster.allocate(0, source)
        rival = cluster.new_claim().reference
        with pytest.raises(Taken, match=r"192\.0\.2\.7 is taken by claim default/claim-1"):
            cluster.allocators[1].allocate(rival, [source])
        claims.remove(cluster.store, cluster.owners[source.address])
        assert cluster.allocators[1].allocate(rival, [source]).owner == rival


def test_a_slash_64_is_read_no_more_than_a_slash_24(monkeypatch):
    def reads(subnet):
        with new_cluster() as cluster:
            calls, listing = [], cluster.store.list
            monkeypatch.setattr(
                cluster.store, "list", lambda *a, **k: calls.append(a) or listing(*a, **k)
            )
            assert cluster.allocate(0, Source(pool(subnet=subnet))) in ip_network(subnet)
        return len(calls)

    assert reads("2001:db8::/64") == reads("192.0.2.0/24")
