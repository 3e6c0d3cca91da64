"""Binding claims ahead, finishing their deletion, and collecting orphans."""

from contextlib import suppress

from podnic.controller.reconcilers.claims import Claims
from podnic.controller.reconcilers.orphans import Orphans
from podnic.ipam.claiming import claims
from podnic.model.base import FINALIZER
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import ClaimReference
from podnic.model.values import parse_ip
from podnic.store.protocol import Gone
from tests.support import objects
from tests.support.controller import (
    allocated,
    bound,
    by_hand,
    edit,
    fresh,
    leading,
    network,
    on_demand,
    ready,
    reconcile,
)
from tests.support.waiting import eventually

NOBODY = ClaimReference(namespace="default", name="db", uid="long-gone")


def allocation(store, address, owner):
    return store.create(Allocation.of("lan", parse_ip(address), "blue", owner))


def test_claims_that_take_any_address_leave_one_that_is_named_even_if_they_come_first(store):
    vip = store.create(objects.claim("vip", ips=["192.0.2.50"]))
    others = [store.create(objects.claim(name, pools=["blue"])) for name in "ab"]
    network(store, ranges=objects.span(50, 51))

    with by_hand(Claims, store) as duty:
        for each in others:
            reconcile(duty, each)

    addresses = [fresh(store, each).status.addresses for each in (vip, *others)]
    assert addresses == [("192.0.2.50/24",), ("192.0.2.51/24",), ()]


def test_a_users_claim_is_bound_ahead_as_soon_as_it_can_be(store):
    early = store.create(objects.claim("early", pools=["blue"], ips=["192.0.2.7"]))
    blank = store.create(objects.claim("blank"))
    with leading(store):
        eventually(lambda: ready(store, early) == ("False", "CannotBind"))
        assert "blue" in fresh(store, early).status.conditions[0].message
        network(store)
        eventually(lambda: ready(store, early) == ("True", "Ready"), timeout=20)
        early = fresh(store, early)
        assert (early.status.addresses, early.status.phase) == (("192.0.2.7/24",), "Retained")
        assert early.metadata.finalizers == (FINALIZER,)

        rival = store.create(objects.claim("rival", ips=["192.0.2.7"]))
        eventually(lambda: ready(store, rival) == ("False", "AddressTaken"))
        assert "default/early" in fresh(store, rival).status.conditions[0].message
        store.delete(early)
        eventually(lambda: fresh(store, rival).status.addresses == ("192.0.2.7/24",), timeout=20)
        assert (fresh(store, blank).status.phase, ready(store, blank)) == ("Pending", None)


def test_a_claim_made_by_hand_gets_nothing_from_a_pool_closed_to_it(store):
    network(store, namespaces=["shop"])
    by_name = store.create(objects.claim("by-name", pools=["blue"]))
    by_address = store.create(objects.claim("by-address", ips=["192.0.2.7"]))
    with leading(store):
        for claim in (by_name, by_address):
            eventually(lambda claim=claim: ready(store, claim) == ("False", "CannotBind"))
    assert allocated(store) == []


def test_faulty_claims_do_not_stall_the_others(sqlite_store, monkeypatch):
    store = sqlite_store
    network(store)
    update_status = store.update_status

    def failing(item, **more):
        if item.name.startswith("cursed"):
            raise RuntimeError("a bug")
        return update_status(item, **more)

    monkeypatch.setattr(store, "update_status", failing)
    for index in range(5):
        store.create(objects.claim(f"cursed-{index}", pools=["blue"]))
    invalid = store.create(objects.claim("invalid", pools=["blue"], retain="soon"))
    sound = store.create(objects.claim("sound", pools=["blue"]))
    with leading(store):
        eventually(lambda: ready(store, sound) == ("True", "Ready"))
        eventually(lambda: ready(store, invalid) == ("False", "InvalidSpec"))


def test_orphans_are_freed_and_owned_addresses_are_not(store):
    network(store)
    kept = bound(store, "db", ips=["192.0.2.7"])
    unbound = store.create(on_demand("unbound"))
    doomed = bound(store, "doomed", ips=["192.0.2.8"])
    allocation(store, "192.0.2.20", unbound.reference)
    allocation(store, "192.0.2.21", NOBODY)
    allocation(store, "192.0.2.22", kept.reference)
    with leading(store):
        eventually(lambda: allocated(store) == ["192.0.2.20", "192.0.2.7", "192.0.2.8"])
        with suppress(Gone):
            claims.remove(store, doomed)
        eventually(lambda: allocated(store) == ["192.0.2.20", "192.0.2.7"])


def test_a_claim_that_the_view_has_not_seen_yet_keeps_its_address(sqlite_store):
    store = sqlite_store
    network(store)
    with by_hand(Orphans, store) as orphans:
        orphans.view.claims.close()
        bound(store, ips=["192.0.2.7"])
        reconcile(orphans, store.list(Allocation)[0])
        assert orphans.view.claims.items() == []
    assert allocated(store) == ["192.0.2.7"]


def test_a_paused_pool_keeps_its_orphans_until_it_resumes(sqlite_store):
    store = sqlite_store
    pool = network(store, paused=True)
    address = allocation(store, "192.0.2.21", NOBODY)
    mac = store.create(Allocation.of("lan", "02:00:00:00:00:01", "", NOBODY))
    with by_hand(Orphans, store) as orphans:
        reconcile(orphans, address)
        reconcile(orphans, mac)
        assert len(allocated(store)) == 2
        woken = []
        orphans.queue.add = lambda key, delay=0: woken.append(key)
        edit(store, pool, lambda pool: pool.with_spec(paused=False))
        eventually(lambda: set(woken) == {address.key, mac.key})
        for key in woken:
            orphans.reconcile(key)
    assert allocated(store) == []
