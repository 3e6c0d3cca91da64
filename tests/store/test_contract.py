"""What every backend must do. Each test runs on SQLite and on a real API server."""

import contextlib
import ipaddress
from concurrent.futures import ThreadPoolExecutor

import pytest

from podnic.model.base import FINALIZER, Key
from podnic.model.lifecycle import holds
from podnic.model.objects.allocation import CHUNK_LABEL, OWNER_LABEL, Allocation
from podnic.model.objects.claim import ClaimReference, Holder, NICClaim
from podnic.model.objects.pool import IPPool
from podnic.store.informer import Informer
from podnic.store.protocol import (
    AlreadyExists,
    Changed,
    Conflict,
    Gone,
    Refused,
    Removed,
    Selector,
    Snapshot,
)
from tests.support.objects import claim, pool, vxnet
from tests.support.waiting import eventually

OTHER_NAMESPACE = "kube-system"


def allocation(address, owner="one"):
    reference = ClaimReference(namespace="default", name=owner, uid=owner)
    return Allocation.of("lan", ipaddress.ip_address(address), "blue", reference)


def held(store, name, node):
    bound = holds.bind(store.create(claim(name)), "lan", {"192.0.2.9/24": "blue"}, "")
    return store.update_status(holds.take(bound, Holder(node=node)))


def names(items):
    return [item.name for item in items]


def watched(store, kind, **selector):
    changes = []
    subscription = store.watch(kind, changes.append, Selector(**selector))
    eventually(lambda: changes)
    return changes, subscription


def test_create_assigns_identity_and_drops_status(store):
    given = pool(gateway="192.0.2.1").with_status(used=7).with_metadata(uid="mine")
    created = store.create(given)
    assert created.uid not in ("", "mine")
    assert created.metadata.resource_version
    assert created.metadata.creation_timestamp
    assert created.metadata.generation == 1
    assert created.spec == given.spec
    assert created.status.used is None
    assert store.get(IPPool, "blue") == created


def test_a_name_is_taken_per_kind_and_namespace(store):
    first = store.create(claim("x"))
    with pytest.raises(AlreadyExists):
        store.create(claim("x", retain="never"))
    store.create(claim("x", OTHER_NAMESPACE))
    store.create(pool("x"))
    store.create(vxnet("x"))
    assert store.get(NICClaim, "x", "default") == first


@pytest.mark.parametrize("name", ["absent", "", "a/b", "x' OR '1'='1", "%"])
def test_get_of_what_is_absent_is_none(store, name):
    store.create(pool())
    assert store.get(IPPool, name) is None


def test_update_writes_metadata_and_spec_but_not_status(store):
    old = store.update_status(store.create(pool()).with_status(used=1))
    new = store.update(old.with_spec(paused=True).with_status(used=2))
    assert (new.spec.paused, new.status.used, new.metadata.generation) == (True, 1, 2)
    assert new.metadata.resource_version != old.metadata.resource_version
    labelled = store.update(new.with_metadata(labels={"team": "shop"}))
    assert (labelled.metadata.labels, labelled.metadata.generation) == ({"team": "shop"}, 2)
    assert (labelled.uid, store.get(IPPool, "blue")) == (old.uid, labelled)


def test_update_status_writes_nothing_else(store):
    old = store.create(pool())
    changed = old.with_spec(paused=True).with_metadata(labels={"a": "b"}).with_status(used=2)
    new = store.update_status(changed)
    assert (new.spec, new.metadata.labels, new.status.used) == (old.spec, {}, 2)
    assert new.metadata.generation == 1
    assert store.update_status(new.with_status(used=None)).status.used is None


@pytest.mark.parametrize("verb", ["update", "update_status"])
def test_a_write_that_changes_nothing_keeps_the_version(store, verb):
    stored = store.update_status(store.create(pool()).with_status(used=1))
    assert getattr(store, verb)(stored) == stored


@pytest.mark.parametrize("verb", ["update", "update_status"])
def test_a_write_needs_the_current_version_of_the_same_object(store, verb):
    def write(item):
        return getattr(store, verb)(item.with_spec(default=True).with_status(used=5))

    stale = store.create(pool())
    current = store.update(stale.with_spec(paused=True))
    for wrong in (stale, pool(), current.with_metadata(resource_version="")):
        with pytest.raises(Conflict):
            write(wrong)
    store.delete(current)
    with pytest.raises(Gone):
        write(current)
    successor = store.create(pool())
    with pytest.raises(Conflict):
        write(successor.with_metadata(uid=current.uid))
    assert store.get(IPPool, "blue") == successor


def test_delete_checks_the_uid_and_on_request_the_version(store):
    first = store.create(pool())
    store.update(first.with_spec(paused=True))
    with pytest.raises(Conflict):
        store.delete(first, same_version=True)
    store.delete(first)
    store.delete(first)
    assert store.list(IPPool) == []
    second = store.create(pool())
    with pytest.raises(Conflict):
        store.delete(first)
    assert store.get(IPPool, "blue") == second


def test_finalizers_keep_an_object_until_the_last_is_removed(store):
    created = store.create(pool().with_metadata(finalizers=(FINALIZER, "example.com/other")))
    store.delete(created)
    marked = store.get(IPPool, "blue")
    assert marked.deleting
    assert marked.metadata.generation == 2
    store.delete(marked)
    assert store.get(IPPool, "blue") == marked
    with pytest.raises(AlreadyExists):
        store.create(pool())
    with pytest.raises(Refused):
        store.update(marked.with_metadata(finalizers=(FINALIZER, "example.com/late")))
    marked = store.update(marked.with_metadata(finalizers=(FINALIZER,), deletion_timestamp=None))
    assert marked.deleting
    store.update(store.update_status(marked.with_status(used=0)).with_metadata(finalizers=()))
    assert store.get(IPPool, "blue") is None


def test_list_is_sorted_by_key_and_selects_by_namespace(store):
    keys = [Key("default", "a"), Key("default", "a-b"), Key(OTHER_NAMESPACE, "a")]
    for key in reversed(keys):
        store.create(claim(key.name, key.namespace))
    assert [item.key for item in store.list(NICClaim)] == keys
    assert [item.key for item in store.list(NICClaim, Selector(OTHER_NAMESPACE))] == keys[2:]


def test_list_selects_by_all_labels_as_they_are_now(store):
    def addresses(**labels):
        return [each.spec.address for each in store.list(Allocation, Selector(labels=labels))]

    first = store.create(allocation("10.0.0.1"))
    store.create(allocation("10.0.0.2", "two"))
    store.create(allocation("10.0.1.1"))
    assert addresses(**{OWNER_LABEL: "one"}) == ["10.0.0.1", "10.0.1.1"]
    assert addresses(**{OWNER_LABEL: "one", CHUNK_LABEL: "a0000"}) == ["10.0.0.1"]
    assert addresses(**{OWNER_LABEL: "on"}) == addresses(absent="") == []
    passed_on = store.update(first.owned_by(allocation("10.0.0.2", "two").owner))
    assert addresses(**{OWNER_LABEL: "one"}) == ["10.0.1.1"]
    store.delete(passed_on)
    assert addresses(**{OWNER_LABEL: "two"}) == ["10.0.0.2"]


def test_list_selects_by_fields(store):
    def selected(path, value):
        return names(store.list(NICClaim, Selector(fields={path: value})))

    held(store, "b", node="a")
    held(store, "a", node="ab")
    store.create(claim("idle"))
    assert selected("status.holder.node", "a") == ["b"]
    assert selected("status.holder.node", "") == ["idle"]
    assert selected("metadata.name", "a") == ["a"]
    assert selected("status.holder.node", "a,metadata.name=b") == []


def test_one_of_many_creators_wins(store):
    def attempt(number):
        with contextlib.suppress(AlreadyExists):
            return store.create(allocation("10.0.0.1", f"owner-{number}"))

    with ThreadPoolExecutor(8) as threads:
        winners = list(filter(None, threads.map(attempt, range(16))))
    assert winners == store.list(Allocation)
    assert len(winners) == 1


def test_compare_and_swap_loses_no_increment(store):
    def increment(_):
        for _ in range(500):
            current = store.get(IPPool, "blue")
            with contextlib.suppress(Conflict):
                return store.update_status(current.with_status(used=current.status.used + 1))
        raise AssertionError("starved")

    store.update_status(store.create(pool()).with_status(used=0))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(increment, range(20)))
    assert store.get(IPPool, "blue").status.used == 20


def test_a_watch_gives_a_snapshot_and_then_each_change(store):
    before = store.create(pool("before"))
    changes, _ = watched(store, IPPool)
    store.create(vxnet())
    created = store.create(pool())
    eventually(lambda: len(changes) == 2)
    updated = store.update_status(created.with_status(used=1))
    eventually(lambda: len(changes) == 3)
    store.delete(updated)
    eventually(lambda: len(changes) == 4)
    assert changes[:3] == [Snapshot([before]), Changed(created), Changed(updated)]
    assert isinstance(changes[3], Removed)
    assert (changes[3].item.uid, changes[3].item.status) == (created.uid, updated.status)


def test_leaving_the_selector_is_a_removal(store):
    changes, _ = watched(store, NICClaim, fields={"status.holder.node": "a"})
    held(store, "elsewhere", node="b")
    here = held(store, "here", node="a")
    eventually(lambda: changes == [Snapshot([]), Changed(here)])
    store.update_status(here.with_status(holder=None))
    eventually(lambda: len(changes) == 3)
    assert (type(changes[2]), changes[2].item.name) == (Removed, "here")


def test_a_closed_watch_is_silent_and_a_failing_one_goes_on(store):
    def fail(change):
        calls.append(change)
        raise RuntimeError("a bug in a listener")

    closed, subscription = watched(store, IPPool)
    subscription.close()
    calls = []
    store.watch(IPPool, fail)
    eventually(lambda: calls)
    store.create(pool())
    eventually(lambda: len(calls) >= 2)
    assert closed == [Snapshot([])]


def test_a_mirror_that_starts_amid_churn_ends_equal_to_the_store(store):
    def churn(number):
        item = store.create(pool(f"p{number}"))
        item = store.update_status(item.with_status(used=number))
        if number % 3:
            store.delete(item)
        if number % 3 == 1:
            store.create(pool(f"p{number}", paused=True))

    with ThreadPoolExecutor(3) as threads:
        work = threads.map(churn, range(12))
        mirror = Informer(store, IPPool)
        list(work)
    expected = store.list(IPPool)
    assert len(expected) == 8
    eventually(lambda: sorted(mirror.items(), key=lambda item: item.key) == expected)
