"""A freed address rests before another workload gets it."""

import pytest

from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.pool import IPPool
from tests.support.commands import manifest
from tests.support.node.site import QUICK
from tests.support.objects import claim, pool, span, vxnet
from tests.support.waiting import eventually

ONLY = "192.0.2.50"


def of(pod, namespace="default", **more):
    return {"args": {"K8S_POD_NAME": pod, "K8S_POD_NAMESPACE": namespace, **more}}


def test_it_holds_across_nodes_and_restarts_but_not_for_the_same_workload(rig):
    rig.network(ranges=span(50, 50), reuseDelay="1h")
    a, b = rig.start("a", "b")
    a.add(old := rig.pod("old"), **of("billing")).checked()
    a.delete(old).checked()
    b.restart()

    for node in (a, b):
        for stranger in (of("web"), of("billing", "other"), of("web", IP=ONLY)):
            refused = node.add(rig.pod("stranger"), **stranger)
            assert "reuseDelay" in refused.message
            assert "billing" not in refused.message.replace("other/billing", "")
            rig.fabric.sandboxes()[-1].close()

    for again in (of("billing"), of("billing", IP=ONLY)):
        assert b.add(old, **again).checked().addresses == [ONLY]
        b.delete(old).checked()


def test_a_failed_add_neither_starts_a_rest_nor_ends_one(rig):
    rig.network("device", ranges=span(50, 50), reuseDelay="1h")
    a, without_nic = rig.start("a", nics=1), rig.start("b")
    pod = rig.pod()

    assert not without_nic.add(pod, **of("web")).ok
    assert rig.allocated() == []

    a.add(pod, **of("billing")).checked()
    a.delete(pod).checked()
    (rested,) = rig.store.list(Allocation)
    assert not without_nic.add(pod, **of("billing")).ok
    assert [each.spec for each in rig.store.list(Allocation)] == [rested.spec]


@pytest.mark.parametrize("ended_by", ["the daemon", "the controller", "the next pod"])
def test_an_edit_counts_for_live_pods_and_for_what_rests(rig, ended_by):
    rig.network(ranges=span(50, 50))
    a = rig.start("a", args=QUICK if ended_by == "the daemon" else ["--reconcile-seconds=600"])
    a.add(old := rig.pod("old"), **of("billing")).checked()
    rig.edit_pool(reuseDelay="1h")
    a.delete(old).checked()
    if ended_by == "the controller":
        rig.start_controller()
        eventually(lambda: rig.store.get(IPPool, "blue").status.resting == 1)
        a.kill()
    assert "resting" in rig.podnic("explain", ONLY)

    rig.edit_pool(reuseDelay="0s" if ended_by == "the next pod" else "1s")

    if ended_by == "the next pod":
        assert a.add(old, **of("web")).checked().addresses == [ONLY]
    else:
        eventually(lambda: rig.allocated() == [])


def test_a_deleted_claim_rests_and_may_come_back_and_its_pool_can_still_go(podnic, store):
    db = claim(pools=["blue"])
    podnic.apply(vxnet(), pool(ranges=span(50, 50), reuseDelay="1H"), db)
    podnic.ok("delete claim db")

    assert f"[{'~' * 20}]" in podnic.ok("get pools")
    assert "reuseDelay" in podnic("apply -f -", manifest(claim("other", pools=["blue"]))).err
    assert ONLY in podnic.apply(db)

    podnic.ok("delete claim db other")
    assert podnic.ok("delete pool blue") == "pool/blue deleted\n"
    assert store.list(Allocation) == []


def test_an_operator_may_end_a_rest(podnic, store):
    podnic.apply(vxnet(), pool(ranges=span(50, 50), reuseDelay="1h"), claim(pools=["blue"]))
    podnic.ok("delete claim db")

    podnic.ok("delete allocation lan.192-0-2-50")

    assert ONLY in podnic.apply(claim("other", pools=["blue"]))


def test_what_cannot_hold_is_refused(podnic):
    assert "spec.reuseDelay" in podnic.refuses("apply -f -", manifest(pool(reuseDelay="1 hour")))
    podnic.apply(vxnet(qingcloud={"id": "vxnet-1"}), pool(reuseDelay="1h"))
    assert "cannot hold on VxNet lan" in podnic.ok("get pools -o wide")


def test_a_claim_that_is_applied_again_gets_its_own_address(podnic, store):
    db = claim(pools=["blue"])
    first = podnic.apply(vxnet(), pool(reuseDelay="1h"), db).splitlines()[-1]
    podnic.ok("delete claim db")

    assert podnic.apply(db).strip() == first


def test_an_address_that_was_passed_on_rests_if_its_heir_goes_unused(podnic, store):
    podnic.apply(vxnet(), pool(ranges=span(50, 50), reuseDelay="1h"), claim(pools=["blue"]))
    heir = store.create(claim("heir"))
    store.update(store.list(Allocation)[0].with_spec(next=heir.reference))
    podnic.ok("delete claim db")
    assert [each.owner for each in store.list(Allocation)] == [heir.reference]

    podnic.ok("delete claim heir")

    assert [each.spec.rest.claim for each in store.list(Allocation) if each.is_resting]


def test_an_orphan_that_is_deleted_does_not_rest(podnic, store):
    podnic.apply(vxnet(), pool(ranges=span(50, 50), reuseDelay="1h"), claim(pools=["blue"]))
    store.delete(store.update(store.list(NICClaim)[0].with_metadata(finalizers=())))

    podnic.ok("delete allocation lan.192-0-2-50")

    assert store.list(Allocation) == []
