"""Claims that an edit has left behind show in their own status and in their pool's."""

from podnic.controller.reconcilers.stranding import Stranding
from podnic.ipam.claiming.user_claims import bind_ahead
from podnic.model.base import find_condition, set_condition
from podnic.model.objects.readiness import stranded
from tests.support import objects
from tests.support.controller import (
    allocated,
    bound,
    by_hand,
    edit,
    fresh,
    hold,
    leading,
    network,
    ready,
    reconcile,
)
from tests.support.waiting import eventually

STRANDED = ("False", "Stranded")


def summary(store, pool):
    condition = find_condition(fresh(store, pool).status.conditions, "UpToDate")
    return f"{condition.reason}: {condition.message}" if condition else ""


def test_stranded_claims_are_marked_until_the_edit_is_undone(store):
    pool = network(store)
    held = hold(store, bound(store, "held", ips=["192.0.2.200"]))
    by_user = bind_ahead(store, store.create(objects.claim("by-user", ips=["192.0.2.201"])))
    inside = bound(store, "inside", ips=["192.0.2.7"])
    with leading(store):
        edit(store, pool, lambda pool: pool.with_spec(subnet="192.0.2.0/25"))
        eventually(lambda: [ready(store, each) for each in (held, by_user)] == [STRANDED] * 2)
        eventually(lambda: "stranded claims: 2, such as default/by-user" in summary(store, pool))
        assert (fresh(store, inside), ready(store, pool)) == (inside, ("True", "Ready"))
        assert (fresh(store, held).status.holder, len(allocated(store))) == (held.status.holder, 3)

        edit(store, pool, lambda pool: pool.with_spec(subnet="192.0.2.0/24"))
        eventually(lambda: (ready(store, held), ready(store, by_user)) == (None, ("True", "Ready")))
        eventually(lambda: not summary(store, pool))


def test_closing_a_pool_strands_its_claims_until_the_namespace_matches(crds, kube_store):
    store = kube_store
    pool, claim = network(store), bound(store)
    gold = objects.pool(namespaceSelector={"matchLabels": {"stranding": "gold"}})
    with leading(store):
        edit(store, pool, lambda pool: pool.replace(spec=gold.spec))
        eventually(lambda: "closed to namespace default" in stranded(fresh(store, claim)))
        crds.api.patch("Namespace", "default", {"metadata": {"labels": {"stranding": "gold"}}})
        eventually(lambda: ready(store, claim) is None)


def test_a_pool_that_the_view_has_not_seen_yet_strands_nothing(sqlite_store):
    with by_hand(Stranding, sqlite_store) as duty:
        duty.view.pools.close()
        network(sqlite_store)
        claim = bound(sqlite_store)
        reconcile(duty, claim)
    assert fresh(sqlite_store, claim) == claim


def test_pods_to_restart_are_counted_and_a_mark_without_a_holder_is_dropped(sqlite_store):
    store = sqlite_store
    pool = network(store)
    mark = set_condition((), "UpToDate", False, "RestartNeeded", "recreate it")
    held, idle = hold(store, bound(store, "held")), bound(store, "idle")
    for claim in (held, idle):
        store.update_status(claim.with_status(conditions=mark))
    with leading(store):
        eventually(lambda: "RestartNeeded: pods to restart: 1, such" in summary(store, pool))
        assert fresh(store, idle).status.conditions == ()


def test_the_api_server_lets_only_the_prefix_length_change(kube_store):
    network(kube_store)
    claim = bound(kube_store, ips=["192.0.2.7"])
    wider = kube_store.update_status(claim.with_status(addresses=("192.0.2.7/23",)))
    assert wider.status.addresses == ("192.0.2.7/23",)
