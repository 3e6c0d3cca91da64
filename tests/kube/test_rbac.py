"""packaging/rbac on a real API server: what nodes, the controller and tenants may do."""

import pytest

from podnic.ipam.claiming import claims
from podnic.model.base import FINALIZER, Metadata, OwnerReference, now
from podnic.model.kube.lease import Lease
from podnic.model.lifecycle import holds
from podnic.model.lifecycle.holds import Hold
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import Holder, Move, NICClaim, PodOnNode, Standby
from podnic.model.objects.cloud_nic import CloudNIC
from podnic.model.objects.nic_node import NICNode
from podnic.model.objects.pool import IPPool
from podnic.model.sandbox import NIC
from podnic.store.kubernetes.store import KubernetesStore
from podnic.store.protocol import Refused
from tests.support.kube import controller_kubeconfig, daemon_kubeconfig
from tests.support.objects import claim, pool, vxnet
from tests.support.waiting import eventually


@pytest.fixture
def connect(rbac, kube_store):
    stores = []

    def connect(kubeconfig):
        stores.append(KubernetesStore.connect(kubeconfig))
        return stores[-1]

    yield connect
    for store in stores:
        store.close()


@pytest.fixture(params=["pod token", "system:node"])
def node_a(request, rbac, connect):
    by_token = request.param == "pod token"
    return connect(daemon_kubeconfig(rbac, "a") if by_token else rbac.node_kubeconfig("a"))


def bound(store, name="db", **spec):
    created = store.create(claim(name, **spec).with_metadata(finalizers=(FINALIZER,)))
    return store.update_status(holds.bind(created, "lan", {"192.0.2.5/24": "blue"}, ""))


def held(store, node, **spec):
    return claims.take(store, bound(store, **spec), Holder(node=node, pod="db-0", since=now()))


def refused(words, write, item):
    with pytest.raises(Refused, match=words):
        write(item)


@pytest.mark.parametrize("retain", ["always", "never"])
def test_a_node_takes_and_frees_its_own_holds(node_a, retain):
    db = held(node_a, "a", retain=retain)
    claims.release(node_a, db.key, Hold.on(db))
    phases = [each.status.phase for each in node_a.list(NICClaim)]
    assert phases == (["Retained"] if retain == "always" else [])


def test_a_node_cannot_touch_a_hold_of_another(node_a, kube_store):
    db = held(kube_store, "b")
    for write, item in [
        (node_a.update_status, holds.release(db, now())),
        (node_a.update_status, db.with_status(holder=Holder(node="a"))),
        (node_a.update_status, db.with_status(holder=db.status.holder.replace(term=7))),
        (node_a.update_status, db.with_status(epoch=9)),
        (node_a.update_status, db.with_status(phase=None)),
        (node_a.update_status, db.with_status(idle_since=now())),
        (node_a.update, db.with_metadata(finalizers=())),
        (node_a.update, db.with_spec(retain="never")),
        (node_a.delete, db),
    ]:
        refused("held by node b, so node a may only set status.wantedBy", write, item)
    refused("only for its own", node_a.update_status, db.with_status(wanted_by=PodOnNode(node="c")))
    assert kube_store.get(NICClaim, "db", "default") == db
    wanted = node_a.update_status(db.with_status(wanted_by=PodOnNode(node="a")))
    assert node_a.update_status(wanted.with_status(wanted_by=None)).status == db.status


def standby(node, announced=False):
    return Standby(holder=Holder(node=node, containerID="new"), beside="old", announced=announced)


def with_guest(store, node):
    nic = NIC(provider="guarded-macvlan", index=2, for_guest=True)
    return claims.take(store, bound(store, "vm"), Holder(node=node, nic=nic))


def test_a_node_stands_by_only_for_itself_beside_a_guest_that_has_none(node_a, kube_store):
    write, words = node_a.update_status, "status.standby only for its own"
    refused(words, write, held(kube_store, "b").with_status(standby=standby("a")))
    vm = with_guest(kube_store, "b")
    refused(words, write, vm.with_status(standby=standby("c")))
    vm = write(vm.with_status(standby=standby("a", announced=True)))
    refused("held by node b", write, holds.release(vm, now()))
    vm = write(vm.with_status(standby=None))
    vm = kube_store.update_status(vm.with_status(standby=standby("c")))
    for other in (None, standby("a"), standby("c", announced=True)):
        refused(words, write, vm.with_status(standby=other))


def test_a_node_hands_its_hold_only_to_a_standby_that_has_the_guest(node_a, kube_store):
    write, vm = node_a.update_status, with_guest(kube_store, "a")
    refused("status.standby only", write, vm.with_status(standby=standby("b", announced=True)))
    vm = kube_store.update_status(vm.with_status(standby=standby("b")))
    refused("a hold for node b", write, vm.with_status(holder=standby("b").holder, standby=None))
    vm = kube_store.update_status(vm.with_status(standby=standby("b", announced=True)))
    refused("a hold for node c", write, vm.with_status(holder=standby("c").holder, standby=None))
    assert write(holds.release(vm, now())).status.holder.node == "b"


def test_a_node_cannot_act_for_another(node_a, kube_store):
    db = bound(kube_store)
    refused("a hold for node b", node_a.update_status, holds.take(db, Holder(node="b")))
    move = Move(node="a", pod_uid="u", requested_at=now())
    refused("status.move", node_a.update_status, db.with_status(move=move))
    owner = OwnerReference(kind="Pod", name="x", uid="x", apiVersion="v1")
    refused("ownerReferences", node_a.update, db.with_metadata(owner_references=(owner,)))
    nic = CloudNIC(metadata=Metadata(name="nic"), spec={"vxnet": "lan", "node": "b"})
    refused("only for itself", node_a.create, nic)
    nic = node_a.create(nic.with_spec(node="a"))
    refused("cannot update", node_a.update_status, nic)
    refused("cannot delete", node_a.delete, nic)


def test_a_node_writes_only_its_own_nicnode_and_no_term(node_a, kube_store):
    refused("NICNode of b", node_a.create, NICNode(metadata=Metadata(name="b")))
    refused("NICNode of", node_a.create, NICNode(metadata=Metadata(name="b", generate_name="a")))
    other = kube_store.create(NICNode(metadata=Metadata(name="b")))
    refused("NICNode of b", node_a.update, other.with_spec(instance_id="i-a"))
    refused("NICNode of b", node_a.update_status, other.with_status(lease_seconds=5))
    own = node_a.create(NICNode(metadata=Metadata(name="a")))
    own = kube_store.update_status(own.with_status(term=3))
    own = node_a.update_status(own.with_status(heartbeat=now(), lease_seconds=5))
    refused("only the controller", node_a.update_status, own.with_status(term=4))
    refused("cannot delete", node_a.delete, own)


def test_a_node_only_reads_networks_and_pools(node_a, kube_store):
    blue = kube_store.create(pool())
    assert node_a.list(IPPool) == [blue]
    for write in (node_a.update, node_a.update_status, node_a.delete):
        refused("cannot", write, blue)
    refused("cannot create", node_a.create, vxnet())


def test_what_the_policy_cannot_guard_is_as_docs_security_says(node_a, kube_store):
    """If one of these starts to fail, the page promises too little."""
    db = held(kube_store, "b")
    node_a.delete(kube_store.create(Allocation.of("lan", db.ips[0], "blue", db.reference)))
    idle = bound(kube_store, "idle")
    assert claims.take(node_a, idle, Holder(node="a")).status.holder.node == "a"
    node_a.delete(bound(kube_store, "retained"))


def test_a_daemon_token_without_a_pod_writes_nothing(rbac, connect):
    store = connect(rbac.token_kubeconfig(rbac.token("podnic-daemon", "kube-system")))
    refused("name no node", store.create, claim())


def test_the_controller_fences_but_has_only_its_own_leases(rbac, connect, kube_store):
    controller = connect(controller_kubeconfig(rbac))
    assert controller.update_status(holds.fence(held(kube_store, "b"), "Forced", now()))
    node = kube_store.create(NICNode(metadata=Metadata(name="b")))
    assert controller.update_status(node.with_status(term=1))
    own = Lease(metadata=Metadata(name="podnic-controller", namespace="kube-system"))
    assert controller.update(controller.create(own).held_by("me", 15, now()))
    foreign = kube_store.create(own.with_metadata(name="kube-scheduler"))
    refused("cannot update", controller.update, foreign)
    refused("cannot delete", controller.delete, kube_store.create(pool()))


@pytest.mark.parametrize("account", ["podnic-daemon", "podnic-controller"])
def test_nobody_reads_secrets_or_makes_pods(rbac, account):
    user = {"Impersonate-User": f"system:serviceaccount:kube-system:{account}"}
    assert rbac.api.http.get("/api/v1/pods", headers=user).status_code == 200
    assert rbac.api.http.get("/api/v1/secrets", headers=user).status_code == 403
    assert rbac.api.http.post("/api/v1/namespaces/default/pods", headers=user).status_code == 403


def test_a_tenant_asks_but_never_grants(rbac, connect, kube_store):
    rbac.kubectl("create", "rolebinding", "ann", "--clusterrole=podnic-claims-edit", "--user=ann")
    tenant = connect(rbac.user_kubeconfig("ann"))
    review = ("auth", "can-i", "create", "nicclaims", "--as=ann")
    eventually(lambda: rbac.kubectl(*review, check=False).returncode == 0)
    own = tenant.create(claim("own", pools=["blue"]).with_status(addresses=("192.0.2.9/24",)))
    assert own.status.addresses == ()
    refused("cannot update", tenant.update_status, own.with_status(addresses=("192.0.2.9/24",)))
    refused("cannot create", tenant.create, claim(namespace="kube-system"))
    refused("cannot create", tenant.create, pool())
    tenant.delete(own)

    db = tenant.update(held(kube_store, "b").with_spec(retain="1h"))
    refused("keeps the finalizer", tenant.update, db.with_metadata(finalizers=()))
    tenant.delete(db)
    db = kube_store.get(NICClaim, "db", "default")
    assert db.deleting
    refused("keeps the finalizer", tenant.update, db.with_metadata(finalizers=()))
