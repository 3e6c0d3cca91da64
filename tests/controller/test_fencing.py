"""Ending a dead node's holds, and telling the pods that wait for a silent one."""

from types import SimpleNamespace

import pytest

from podnic.controller.fencing import end_hold
from podnic.controller.reconcilers import stopwatch, terms, waiters
from podnic.controller.reconcilers.dead_nodes import fence_if_dead
from podnic.controller.reconcilers.suspects import Suspects
from podnic.model.base import now
from podnic.model.kube.core import OUT_OF_SERVICE_TAINT, Node
from podnic.model.lifecycle import expiry
from podnic.model.lifecycle.waiting import advice
from podnic.model.objects.claim import Holder, PodOnNode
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
    nic_node,
    reconcile,
    release,
)
from tests.support.kube import pod_document
from tests.support.waiting import eventually


def node(name, *taints):
    spec = {"taints": [{"key": key, "effect": "NoExecute"} for key in taints]}
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": spec}


def suspects(store):
    return {each.address: each.node for each in fresh(store, objects.pool()).status.suspects}


def fence_of(store, claim):
    fence = fresh(store, claim).status.fence
    return fence and (fence.reason, fence.node)


def want(store, claim, pod, uid=""):
    wanted_by = PodOnNode(node="b", pod=pod, pod_uid=uid, since=now())
    return edit(store, claim, lambda claim: claim.with_status(wanted_by=wanted_by))


def test_the_taint_ends_a_nodes_holds_and_leaves_a_warning_for_each_address(kube_store, apiserver):
    store = kube_store
    network(store)
    retained = hold(store, bound(store, "retained", ips=["192.0.2.7"]))
    hold(store, bound(store, "passing", ips=["192.0.2.8"], retain="never"))
    elsewhere = hold(store, bound(store, "elsewhere", ips=["192.0.2.9"]), node="b")
    with leading(store):
        apiserver.api.create(node("a", OUT_OF_SERVICE_TAINT))
        eventually(lambda: allocated(store) == ["192.0.2.7", "192.0.2.9"])
        assert suspects(store) == {"192.0.2.8": "a"}
        eventually(lambda: fence_of(store, retained) == ("OutOfService", "a"))
        assert fresh(store, retained).ips == retained.ips
        assert fresh(store, elsewhere) == elsewhere
        eventually(lambda: len(events(store, "Fenced")) == 2)

        store.delete(retained)
        eventually(lambda: allocated(store) == ["192.0.2.9"])
        assert suspects(store) == {"192.0.2.7": "a", "192.0.2.8": "a"}
        hold(store, bound(store, "next", ips=["192.0.2.8"]), node="b")
        eventually(lambda: suspects(store) == {"192.0.2.7": "a"})


def test_an_unreachable_or_deleted_node_frees_nothing(kube_store, apiserver):
    network(kube_store)
    claim = hold(kube_store, bound(kube_store), term=0)
    apiserver.api.create(node("a", "node.kubernetes.io/unreachable"))
    assert fence_if_dead(kube_store, claim.key) is None
    apiserver.api.delete("Node", "a")
    assert fence_if_dead(kube_store, claim.key) is None
    assert fresh(kube_store, claim) == claim


def test_evidence_about_one_hold_does_not_end_the_next(kube_store, apiserver, monkeypatch):
    store = kube_store
    network(store)
    claim = hold(store, bound(store))
    apiserver.api.create(node("a", OUT_OF_SERVICE_TAINT))
    get = store.get

    def moved_meanwhile(kind, *key):
        if kind is Node:
            hold(store, release(store, claim), node="b")
        return get(kind, *key)

    monkeypatch.setattr(store, "get", moved_meanwhile)
    with pytest.raises(Conflict):
        fence_if_dead(store, claim.key)
    assert fresh(store, claim).status.holder.node == "b"


def test_a_suspect_stays_until_its_holder_has_probed(sqlite_store):
    store = sqlite_store
    pool = network(store)
    first = hold(store, bound(store, "first", ips=["192.0.2.8"], retain="never"))
    with by_hand(Suspects, store) as lagging:
        lagging.view.claims.close()
        fence = end_hold(store, first, "Forced").status.fence
        reconcile(lagging, pool)
    second = bound(store, "second", ips=["192.0.2.8"])
    hold(store, edit(store, second, lambda claim: claim.with_status(fence=fence)), node="b")
    with by_hand(Suspects, store) as current:
        reconcile(current, pool)
    assert suspects(store) == {"192.0.2.8": "a"}


def test_a_term_ends_only_after_its_lease_and_margin_of_silence(sqlite_store, monkeypatch):
    store = sqlite_store
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(terms, "time", clock)
    leased, plain = nic_node(store, "a", lease_seconds=60), nic_node(store, "b")

    def beat():
        return edit(store, leased, lambda node: node.with_status(heartbeat=now()))

    with by_hand(terms.Terms, store) as duty:
        clock.now = 64
        assert duty.reconcile(leased.key) == 1
        beat()
        eventually(lambda: duty.reconcile(leased.key) == 65)

        duty.view.nic_nodes.close()
        unseen = beat()
        clock.now += 65
        with pytest.raises(Conflict):
            duty.reconcile(leased.key)
        assert fresh(store, leased) == unseen

    with by_hand(terms.Terms, store) as duty:
        assert duty.reconcile(leased.key) == 65, "a new leader counts afresh"
        clock.now += 65
        duty.reconcile(leased.key)
        duty.reconcile(plain.key)
    status = fresh(store, leased).status
    assert (status.term, status.lease_seconds, fresh(store, plain)) == (1, 0, plain)


def test_every_hold_of_an_ended_term_is_cleared_even_a_late_one(store, monkeypatch):
    monkeypatch.setattr(terms, "MARGIN_SECONDS", 0.0)
    network(store)
    leased = hold(store, bound(store, "leased"), term=0)
    unleased = hold(store, bound(store, "unleased"))
    nic_node(store, "a", lease_seconds=1)
    with leading(store):
        eventually(lambda: fence_of(store, leased) == ("LeaseExpired", "a"))
        renewed = hold(store, bound(store, "renewed"), term=1)
        late = hold(store, bound(store, "late"), term=0)
        eventually(lambda: fence_of(store, late) == ("LeaseExpired", "a"))
    assert (fresh(store, unleased), fresh(store, renewed)) == (unleased, renewed)


def test_a_waiting_pod_is_told_what_to_do_and_forgotten_when_it_goes(
    kube_store, apiserver, monkeypatch
):
    monkeypatch.setattr(waiters, "_PATIENCE_SECONDS", 0.1)
    store = kube_store
    network(store)
    claim = hold(store, bound(store), pod="db-0", pod_uid="the-old-one")
    uid = apiserver.api.create(pod_document("db-0", node=""))["metadata"]["uid"]
    with leading(store):
        want(store, claim, "db-0", uid)
        (event,) = eventually(lambda: events(store, "WaitingForClaim"))
        assert (event.involved_object.kind, event.involved_object.uid) == ("Pod", uid)
        assert f"kubectl taint node a {OUT_OF_SERVICE_TAINT}" in event.message
        assert "podnic release db -n default --force" in event.message
        apiserver.api.delete("Pod", "db-0", "default")
        eventually(lambda: fresh(store, claim).status.wanted_by is None, timeout=20)
    assert fresh(store, claim).status.holder == claim.status.holder


def test_without_a_cluster_a_waiter_is_forgotten_after_a_grace(sqlite_store, monkeypatch):
    store = sqlite_store
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(stopwatch, "time", clock)
    network(store)
    claim = want(store, hold(store, bound(store)), "next")
    with by_hand(waiters.Waiters, store) as duty:
        assert reconcile(duty, claim) == expiry.ADD_GRACE_SECONDS
        assert fresh(store, claim) == claim
        clock.now += expiry.ADD_GRACE_SECONDS
        reconcile(duty, claim)
    assert fresh(store, claim).status.wanted_by is None


def replica(name, **more):
    labels = {"pod-template-hash": name}
    return objects.pod(name, owner=("ReplicaSet", f"web-{name}"), labels=labels, **more)


@pytest.mark.parametrize(
    ("holding", "holder", "cloud_nic", "words"),
    [
        (replica("old"), {}, "", "Recreate or maxSurge: 0"),
        (objects.pod("old"), {}, "", "Nothing is taken from a live pod"),
        (replica("new"), {"pod_uid": "uid-new"}, "", "an earlier sandbox"),
        (replica("old", deletionTimestamp=now()), {}, "", "is still terminating"),
        (None, {"term": 0}, "", "its lease ends the hold"),
        (None, {}, "nic-1", "podnic get cloudnics nic-1"),
    ],
)
def test_the_advice_fits_the_wait(holding, holder, cloud_nic, words):
    holder = Holder(**{"node": "a", "pod": "old", "pod_uid": "uid-old", **holder})
    claim = objects.claim().with_status(cloud_nic=cloud_nic)
    assert words in advice(claim, holder, holding, replica("new"))


def test_a_daemon_set_that_surges_is_told_so_too():
    old, new = (objects.pod(name, owner=("DaemonSet", "dns")) for name in ("old", "new"))
    holder = Holder(node="a", pod="old", pod_uid=old.uid)
    assert "same DaemonSet, so a rolling update waits" in advice(objects.claim(), holder, old, new)
