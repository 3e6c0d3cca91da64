"""An operator deletes podnic's objects under running pods. Each rig fails on a shared address."""

import pytest

from podnic.cli import removal
from podnic.ipam.allocation import locks
from podnic.ipam.claiming import deletion
from podnic.lab.cluster.control_plane import ControlPlane
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.nic_node import NICNode
from podnic.model.objects.pool import IPPool
from podnic.model.objects.vxnet import VxNet
from tests.faults.invariants import await_settled
from tests.faults.rig import Rig
from tests.faults.test_restore import add
from tests.support import kube, objects
from tests.support.controller import bound, edit, events, fresh, hold, ready
from tests.support.node.site import QUICK, inspect
from tests.support.objects import span
from tests.support.waiting import eventually

ADDRESS = "192.0.2.50"
NO_PASSES = ["--reconcile-seconds", "3600"]


@pytest.fixture(params=["rig", "kube_rig"])
def site(request):
    rig = request.getfixturevalue(request.param)
    rig.network(ranges=span(50, 50))
    return rig


def unlock(rig):
    for lock in rig.store.list(Allocation):
        rig.store.delete(lock)


def test_a_daemon_puts_its_pods_lock_back_without_a_controller(site):
    a, b = site.start("a", "b", args=NO_PASSES)
    old, _ = add(site, a, "old")
    for _ in range(2):
        unlock(site)
        eventually(lambda: site.allocated() == [ADDRESS])
    assert "is full" in add(site, b, "new")[1].message
    assert "is taken" in add(site, b, "fixed", ip=ADDRESS)[1].message
    a.delete(old).checked()
    eventually(lambda: site.allocated() == [])


def test_an_idle_claim_whose_address_was_given_away_starts_no_pod(site):
    a, b = site.start("a", "b")
    idle = bound(site.store)
    unlock(site)
    new, added = add(site, b, "new")
    assert added.checked().addresses == [ADDRESS]
    refused = add(site, a, "db-0", claim="db")[1]
    assert (refused.code, f"also has {ADDRESS}" in refused.message) == (11, True)
    assert ready(site.store, idle) == ("False", "AddressConflict")
    b.delete(new).checked()
    assert add(site, a, "db-1", claim="db")[1].checked().addresses == [ADDRESS]
    assert (ready(site.store, idle), site.allocated()) == (None, [ADDRESS])


def test_a_node_that_was_down_takes_its_lock_from_a_claim_that_has_no_pod_yet(site):
    a, b = site.start("a", "b")
    add(site, a, "old")[1].checked()
    a.kill()
    unlock(site)
    rival = bound(site.store)
    a.start()
    eventually(lambda: ready(site.store, rival) == ("False", "AddressConflict"))
    assert f"also has {ADDRESS}" in add(site, b, "new", claim="db")[1].message
    assert site.who_answers(ADDRESS) == "old"


def test_doctor_shows_an_address_that_two_held_claims_have(rig):
    rig.network(ranges=span(50, 50))
    a = rig.start("a", args=QUICK)
    add(rig, a, "old")[1].checked()
    a.kill()
    unlock(rig)
    hold(rig.store, bound(rig.store), node="b")
    a.start()

    def faults():
        return [each.message for each in inspect(a, "Diagnose").findings if each.level == "fault"]

    assert f"default/db also has {ADDRESS}" in eventually(faults)[0]


@pytest.mark.timeout(300)
def test_the_crd_is_deleted_and_created_again_where_no_policy_refuses_it(tools, tmp_path):
    with ControlPlane(tools, tmp_path) as apiserver:
        kube.install_crds(apiserver)
        kube.install_rbac(apiserver)
        apiserver.kubectl("delete", "validatingadmissionpolicybinding", "--all")
        with Rig(apiserver) as rig:
            rig.network(ranges=span(50, 50))
            rig.start_controller()
            a, b = rig.start("a", "b")
            old, _ = add(rig, a, "old")
            a.kill()
            drop = ("delete", "crd", "allocations.podnic.io")
            eventually(lambda: apiserver.kubectl(*drop, check=False).returncode == 0)
            eventually(lambda: locks.missing_in(rig.store.get(IPPool, "blue")))
            rig.controller.kill()
            kube.install_crds(apiserver)
            assert "gives out no address now" in add(rig, b, "early")[1].message

            rig.start_controller()
            eventually(lambda: not locks.missing_in(rig.store.get(IPPool, "blue")))
            assert rig.allocated() == [ADDRESS]
            eventually(
                lambda: "is full" in add(rig, b, f"p{len(rig.fabric.sandboxes())}")[1].message
            )
            a.start()
            a.delete(old).checked()
            await_settled(rig)


def test_every_kind_is_removed_by_force_and_created_again(site):
    site.start_controller()
    a, b = site.start("a", "b", args=QUICK)
    old, _ = add(site, a, "old")
    site.controller.kill()  # Or it would put each finalizer back.
    for kind in (IPPool, VxNet, NICNode):
        for item in site.store.list(kind):
            site.store.delete(edit(site.store, item, deletion.unprotected))
    site.network(ranges=span(50, 50))
    [claim] = site.claims()
    site.store.delete(edit(site.store, claim, deletion.unprotected))
    site.start_controller()

    eventually(lambda: fresh(site.store, claim))
    await_settled(site)
    assert not add(site, b, "new")[1].ok
    assert site.who_answers(ADDRESS) == "old"
    a.delete(old).checked()
    await_settled(site)
    assert site.allocated() == []


@pytest.mark.parametrize("change", [{"vxnet": "other"}, {"mac": "02:00:00:00:00:99"}], ids=str)
def test_an_edit_of_a_held_claims_status_is_undone(site, change):
    site.start_controller()
    a, b = site.start("a", "b", args=NO_PASSES)
    old, _ = add(site, a, "old")
    [claim] = site.claims()
    edit(site.store, claim, lambda each: each.with_status(**change))
    eventually(lambda: locks.needed_by(fresh(site.store, claim)) == locks.needed_by(claim))
    assert not add(site, b, "new", ip=ADDRESS)[1].ok
    assert site.who_answers(ADDRESS) == "old"
    a.delete(old).checked()
    if site.apiserver:
        site.force_delete(old)  # A lock that a claim has lost is kept while its pod exists.
    eventually(lambda: site.allocated() == [], timeout=30)


def test_a_copy_of_a_held_claim_starts_no_pod_and_takes_nothing_along(site):
    a, b = site.start("a", "b")
    add(site, a, "old")[1].checked()
    [claim] = site.claims()
    copy = site.store.create(objects.claim())
    copy = site.store.update_status(copy.replace(status=claim.status.replace(holder=None)))
    assert f"also has {ADDRESS}" in add(site, b, "new", claim="db")[1].message
    assert removal.delete(site.store, copy) == ""
    assert (site.allocated(), site.who_answers(ADDRESS)) == ([ADDRESS], "old")


@pytest.mark.parametrize("wishes", [{"claim": "db"}, {"ip": ADDRESS}], ids=["claim", "address"])
def test_an_add_waits_quietly_for_a_foreign_finalizer(kube_rig, wishes):
    rig, audit = kube_rig, kube_rig.apiserver.audit
    rig.network()
    a = rig.start("a")
    claim = bound(rig.store, ips=[ADDRESS])
    rig.store.delete(rig.store.update(claim.with_metadata(finalizers=("example.com/backup",))))
    pod, options = rig.bound_pod("web", a, **wishes)
    start = audit.mark()
    assert a.add(pod, config={"timeoutSeconds": 3}, **options).code == 11
    asked = [each for each in audit.requests(since=start) if "podnic-daemon" in each.user]
    assert sum((each.verb, each.resource) == ("list", "allocations") for each in asked) <= 5

    waiting = a.begin("ADD", pod, **options)
    rig.await_waiting(a)
    edit(rig.store, claim, lambda each: each.with_metadata(finalizers=()))
    waiting.wait().checked()


def test_ordinary_pods_make_no_event_and_the_controller_writes_nothing_of_theirs(kube_rig):
    rig, audit = kube_rig, kube_rig.apiserver.audit
    rig.network()
    rig.start_controller()
    a = rig.start("a")
    eventually(lambda: ready(rig.store, rig.store.get(IPPool, "blue")))
    start = audit.mark()
    pods = [add(rig, a, f"web-{index}")[0] for index in range(20)]
    for call in [a.begin("DEL", pod) for pod in pods]:
        call.wait().checked()
    eventually(lambda: rig.store.get(IPPool, "blue").status.used == 0 and not rig.claims())
    writes = [
        (each.verb, each.resource)
        for each in audit.requests(since=start)
        if "podnic-controller" in each.user and each.verb in ("create", "update", "delete")
    ]
    assert [each for each in writes if each[1].startswith(("nicclaims", "allocations"))] == []
    for reason in ("OrphanFreed", "DeletionWaits", "AllocationRestored", "AddressConflict"):
        assert events(rig.store, reason) == []
