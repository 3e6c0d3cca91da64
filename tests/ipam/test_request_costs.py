"""What a pod's start and end ask of the API server must not go through every Allocation."""

import pytest

from podnic.ipam.allocation.allocator import Allocator
from podnic.ipam.allocation.rivals import Exhausted
from podnic.ipam.claiming import claims
from podnic.ipam.selection.plans import Source
from podnic.model.lifecycle.holds import Hold
from podnic.model.objects.allocation import Allocation
from tests.support import objects
from tests.support.controller import allocated, bound, hold, network


def fresh_lists(store):
    """The kinds that are listed from now on, other than from the server's cache."""
    kinds, real = [], store.list

    def spy(kind, *arguments, stale_ok=False):
        kinds.extend([] if stale_ok else [kind])
        return real(kind, *arguments, stale_ok=stale_ok)

    store.list = spy
    return kinds


def take(store, allocator, pool, name):
    owner = store.create(objects.claim(name)).reference
    return allocator.allocate(owner, [Source(pool)], owned=[])


@pytest.mark.parametrize("spec", [{}, {"mac": "02:00:00:00:00:07"}])
def test_a_release_frees_by_name(kube_store, spec):
    network(kube_store)
    claim = hold(kube_store, bound(kube_store, retain="never", **spec))
    locked, listed = allocated(kube_store), fresh_lists(kube_store)
    freed = claims.release(kube_store, claim.key, Hold.on(claim))
    assert listed == []
    assert sorted(each.spec.address for each in freed) == locked
    assert (len(locked), allocated(kube_store)) == (1 + len(spec), [])


def test_only_calling_a_pool_full_takes_a_fresh_list(kube_store):
    pool = network(kube_store, ranges=objects.span(1, 2))
    block = {"nodeName": "a", "startIP": "192.0.2.1", "endIP": "192.0.2.1"}
    pool = pool.replace(status=pool.status.model_validate({"allocations": [block]}))
    allocator, listed = Allocator(kube_store, "a"), fresh_lists(kube_store)
    taken = [take(kube_store, allocator, pool, name).spec.address for name in ("own", "borrowed")]
    assert (taken, listed) == (["192.0.2.1", "192.0.2.2"], [])
    with pytest.raises(Exhausted):
        take(kube_store, allocator, pool, "late")
    assert listed == [Allocation]
