"""Refusing a pod must not read a large pool's every Allocation."""

from ipaddress import ip_address

import pytest

from podnic.ipam.allocation.allocator import Allocator
from podnic.ipam.allocation.rivals import Exhausted
from podnic.ipam.selection.plans import Source
from podnic.model.errors import TryAgain
from podnic.model.objects.allocation import Allocation
from podnic.runtime.deadline import Deadline
from tests.support.objects import claim, pool

CHUNKS = 8
FIRSTS = {"10.0.0.0/16": ip_address("10.0.1.0"), "2001:db8::/64": ip_address("2001:db8::100")}


class LikeAnAPIServer:
    """It cannot count."""

    def __init__(self, store):
        self.get, self.list, self.create = store.get, store.list, store.create


@pytest.fixture(params=FIRSTS)
def full(request, sqlite_store):
    """A full pool, its claim, and the number of Allocations in each list since."""
    first, size = FIRSTS[request.param], CHUNKS * 256
    ranges = [{"startIP": str(first), "endIP": str(first + size - 1)}]
    blue = pool(subnet=request.param, ranges=ranges)
    owner = sqlite_store.create(claim()).reference
    for number in range(size):
        sqlite_store.create(Allocation.of("lan", first + number, "blue", owner), durable=False)
    listed, real = [], sqlite_store.list

    def spy(kind, *arguments, **options):
        found = real(kind, *arguments, **options)
        listed.extend([len(found)] if kind is Allocation else [])
        return found

    sqlite_store.list = spy
    return blue, owner, listed


def allocate(allocator, blue, owner, **options):
    return allocator.allocate(owner, [Source(blue)], owned=(), **options)


def free_one(store, blue):
    address = blue.space.address(blue.space.nth(1000))
    freed = store.get(Allocation, Allocation.of("lan", address, "blue", claim().reference).name)
    store.delete(freed)
    return freed


def test_on_one_host_it_reads_only_the_chunk_that_has_room(sqlite_store, full):
    blue, owner, listed = full
    allocator = Allocator(sqlite_store, "a")
    with pytest.raises(Exhausted):
        allocate(allocator, blue, owner)
    freed = free_one(sqlite_store, blue)
    assert (allocate(allocator, blue, owner).name, listed) == (freed.name, [255])


def test_in_a_cluster_it_takes_the_pools_word_but_keeps_looking(sqlite_store, full):
    blue, owner, listed = full
    blue, allocator = (
        blue.with_status(used=CHUNKS * 256),
        Allocator(LikeAnAPIServer(sqlite_store), "a"),
    )
    with pytest.raises(Exhausted):
        allocate(allocator, blue, owner)
    assert len(listed) == 1
    freed, found = free_one(sqlite_store, blue), []
    for _ in range(CHUNKS + 1):
        try:
            found.append(allocate(allocator, blue, owner).name)
        except Exhausted:
            continue
    assert found == [freed.name]


def test_a_pool_that_others_have_filled_is_read_once_for_each_count(sqlite_store, full):
    blue, owner, listed = full
    allocator = Allocator(LikeAnAPIServer(sqlite_store), "a")
    for _ in range(3):
        with pytest.raises(Exhausted):
            allocate(allocator, blue.with_status(used=7), owner)
    assert len(listed) == CHUNKS + 2
    freed = free_one(sqlite_store, blue)
    assert allocate(allocator, blue.with_status(used=6), owner).name == freed.name


def test_what_the_node_freed_itself_is_found_at_once(sqlite_store, full):
    blue, owner, _ = full
    blue, allocator = (
        blue.with_status(used=CHUNKS * 256),
        Allocator(LikeAnAPIServer(sqlite_store), "a"),
    )
    with pytest.raises(Exhausted):
        allocate(allocator, blue, owner)
    allocator.was_freed(freed := free_one(sqlite_store, blue))
    assert allocate(allocator, blue, owner).name == freed.name


def test_the_search_ends_when_its_caller_has_left(sqlite_store, full):
    blue, owner, listed = full
    deadline = Deadline(60)
    deadline.cancel("the caller left")
    with pytest.raises(TryAgain, match="the caller left"):
        allocate(Allocator(LikeAnAPIServer(sqlite_store), "a"), blue, owner, deadline=deadline)
    assert listed == []
