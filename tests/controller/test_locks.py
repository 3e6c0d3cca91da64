"""A bound claim gets its Allocations back, whoever deleted or edited them."""

import pytest

from podnic.controller.reconcilers import claims as claims_duty
from podnic.controller.reconcilers import orphans as orphans_duty
from podnic.controller.reconcilers.locks import Locks
from podnic.ipam.allocation import locks, orphans
from podnic.ipam.claiming import claims, deletion
from podnic.model.base import set_condition
from podnic.model.lifecycle import holds
from podnic.model.lifecycle.holds import Hold
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import ClaimReference
from podnic.model.objects.vxnet import VxNet
from podnic.model.values import parse_ip
from podnic.store.protocol import Conflict
from tests.support import objects
from tests.support.controller import (
    allocated,
    bound,
    by_hand,
    edit,
    events,
    fresh,
    hold,
    leading,
    network,
    on_demand,
    ready,
    reconcile,
    release,
)
from tests.support.kube import pod_document
from tests.support.waiting import eventually

ADDRESS, MAC = "192.0.2.7", "02:00:00:00:00:07"
NOBODY = ClaimReference(namespace="default", name="other", uid="long-gone")
IN_CONFLICT = ("False", "AddressConflict")

MISHAPS = {
    "deleted": lambda store, lock: store.delete(lock),
    "other owner": lambda store, lock: store.update(lock.owned_by(NOBODY)),
    "no owner": lambda store, lock: store.update(lock.with_spec(claim=None)),
    "older uid": lambda store, lock: store.update(lock.owned_by(lock.owner.replace(uid="old"))),
    "no labels": lambda store, lock: store.update(lock.with_metadata(labels={})),
    "other pool": lambda store, lock: store.update(lock.with_spec(pool=lock.spec.pool and "red")),
}


def stored_locks(store):
    return [(each.spec.to_wire(), each.metadata.labels) for each in store.list(Allocation)]


def lock_of(store):
    return store.get(Allocation, "lan.192-0-2-7")


@pytest.mark.parametrize("mishap", MISHAPS)
def test_locks_are_put_back_by_a_running_controller_and_by_the_next(store, mishap):
    network(store)
    hold(store, bound(store, ips=[ADDRESS], mac=MAC))
    bound(store, "idle")
    before = stored_locks(store)

    def damage():
        for lock in store.list(Allocation):
            MISHAPS[mishap](store, lock)

    damage()
    assert stored_locks(store) != before
    with leading(store):
        eventually(lambda: stored_locks(store) == before)
        damage()
        eventually(lambda: stored_locks(store) == before)


def test_a_lagging_view_puts_back_nothing_that_was_freed(sqlite_store):
    store = sqlite_store
    network(store)
    claim = hold(store, bound(store, retain="never"))
    with by_hand(Locks, store) as duty:
        duty.view.claims.close()
        release(store, claim)
        eventually(lambda: not duty.view.allocations.items())
        store.create = None  # It must not even try.
        duty.reconcile(claim.key)
    assert allocated(store) == []


def rivals(store):
    first = bound(store, "first", ips=[ADDRESS])
    store.delete(lock_of(store))
    return first, bound(store, "second", ips=[ADDRESS])


def test_two_running_pods_are_a_fault_until_one_goes(kube_store):
    store = kube_store
    network(store)
    first, second = rivals(store)
    first, second = hold(store, first), hold(store, second, node="b")
    with leading(store):
        eventually(lambda: ready(store, first) == IN_CONFLICT)
        assert "default/second also has 192.0.2.7" in locks.conflict_of(fresh(store, first))
        eventually(lambda: events(store, "AddressConflict"))
        store.delete(second)
        release(store, second)
        eventually(lambda: ready(store, first) is None)
    assert lock_of(store).owner == first.reference


def test_a_running_pod_gets_its_lock_back_from_an_idle_claim(store):
    network(store)
    first, second = rivals(store)
    assert locks.repair(store, hold(store, first)) == ([ADDRESS], "")
    assert (lock_of(store).owner, ready(store, second)) == (first.reference, IN_CONFLICT)
    assert fresh(store, second).status.fence, "an older daemon would not probe"
    assert locks.repair(store, fresh(store, second)).conflict


def test_an_add_that_has_locked_the_address_but_not_bound_it_loses_its_swap(store):
    network(store)
    first = bound(store, ips=[ADDRESS])
    store.delete(lock_of(store))
    coming = store.create(on_demand("coming"))
    store.create(Allocation.of("lan", parse_ip(ADDRESS), "blue", coming.reference))
    locks.repair(store, first)
    with pytest.raises(Conflict):
        store.update_status(holds.bind(coming, "lan", {f"{ADDRESS}/24": "blue"}, ""))
    assert lock_of(store).owner == first.reference


def test_a_claim_that_is_restored_with_a_new_uid_keeps_its_lock(store):
    network(store)
    old = bound(store, ips=[ADDRESS])
    claims.remove(store, old)
    new = store.update_status(store.create(old).replace(status=old.status))
    orphans.free_if_orphan(store, lock_of(store))
    assert lock_of(store).owner == new.reference


def test_the_address_of_a_claim_removed_by_force_stays_locked_while_its_pod_runs(
    kube_store, apiserver, monkeypatch
):
    store = kube_store
    monkeypatch.setattr(orphans_duty, "GRACE_SECONDS", 0)
    network(store)
    uid = apiserver.api.create(pod_document("web"))["metadata"]["uid"]
    claim = hold(store, bound(store, ips=[ADDRESS]), pod_uid=uid)
    with by_hand(orphans_duty.Orphans, store) as duty:
        store.delete(store.update(deletion.unprotected(claim)))
        eventually(lambda: not duty.view.claims.items())
        duty.view.claims.listen(lambda old, new: None)  # Waits for the listeners before it.
        reconcile(duty, lock_of(store))
        assert allocated(store) == [ADDRESS]
        apiserver.api.delete("Pod", "web", gracePeriodSeconds=0)
        eventually(lambda: not duty.view.pods.items())
        reconcile(duty, lock_of(store))
    assert allocated(store) == []


def test_a_vxnet_outlasts_a_claim_whose_pool_was_removed_by_force(kube_store):
    store = kube_store
    pool = network(store)
    claim = hold(store, bound(store, retain="never"))
    store.delete(pool)
    store.delete(edit(store, store.get(VxNet, "lan"), deletion.protected))
    with leading(store):
        assert "1 of the claims" in eventually(lambda: events(store, "DeletionWaits"))[0].message
        release(store, claim)
        eventually(lambda: not store.list(VxNet))


def test_the_controller_leaves_a_slow_del_alone(sqlite_store, monkeypatch):
    """It looks after each of the DEL's writes, as it would on a busy node."""
    store = sqlite_store
    for module in (claims_duty, orphans_duty):
        monkeypatch.setattr(module, "GRACE_SECONDS", 3600)
    network(store)
    claim = hold(store, bound(store, ips=[ADDRESS], retain="never"))
    with by_hand(claims_duty.Claims, store) as ends, by_hand(orphans_duty.Orphans, store) as frees:
        told = []
        ends.events.normal = frees.events.normal = lambda *event: told.append(event)
        store.delete(claim)
        reconcile(ends, claim)
        store.update(deletion.unprotected(fresh(store, claim)))
        eventually(lambda: not frees.view.claims.items())
        frees.view.claims.listen(lambda old, new: None)
        reconcile(frees, lock_of(store))
    assert (told, allocated(store)) == ([], [ADDRESS])


def test_a_view_that_lags_behind_a_del_makes_no_event(sqlite_store, monkeypatch):
    store = sqlite_store
    for module in (claims_duty, orphans_duty):
        monkeypatch.setattr(module, "GRACE_SECONDS", 0)
    network(store)
    claim = hold(store, bound(store, ips=[ADDRESS], retain="never"))
    lock = lock_of(store)
    store.delete(claim)
    with by_hand(claims_duty.Claims, store) as ends, by_hand(orphans_duty.Orphans, store) as frees:
        told = []
        ends.events.normal = frees.events.normal = lambda *event: told.append(event)
        ends.view.claims.close()
        frees.view.allocations.close()
        claims.release(store, claim.key, Hold.on(claim))
        eventually(lambda: not frees.view.claims.items())
        ends.reconcile(claim.key)
        frees.reconcile(lock.key)
    assert told == []


def test_a_deleted_claim_that_a_pod_keeps_is_still_reported(kube_store, monkeypatch):
    store = kube_store
    monkeypatch.setattr(claims_duty, "GRACE_SECONDS", 0.1)
    network(store)
    store.delete(hold(store, bound(store)))
    with leading(store):
        assert "pod web" in eventually(lambda: events(store, "DeletionWaits"))[0].message


def test_a_claim_kept_by_a_foreign_finalizer_costs_no_list(sqlite_store):
    store = sqlite_store
    store.delete(store.create(objects.claim().with_metadata(finalizers=("example.com/backup",))))
    claim, store.list = fresh(store, objects.claim()), None
    assert deletion.finish_deletion(store, claim) == "finalizer example.com/backup is still set"


def test_a_new_leader_keeps_a_pool_shut_until_its_locks_are_back(sqlite_store):
    store = sqlite_store
    pool, claim = network(store), bound(store)
    store.delete(store.list(Allocation)[0])
    shut = set_condition((), locks.LOCKED, False, "Refused", "its CRD was gone")
    pool = edit(store, pool, lambda each: each.with_status(conditions=shut))
    with by_hand(Locks, store) as duty:
        reconcile(duty, pool)
        assert locks.missing_in(fresh(store, pool))
        reconcile(duty, claim)
        eventually(lambda: reconcile(duty, pool) is None)
    assert not locks.missing_in(fresh(store, pool))
