"""Pods and objects shaped as KubeVirt's, on a real API server. Its CRDs here check nothing."""

import json

import pytest

from podnic.lab import traffic
from podnic.lab.fabric import CLIENT_V4, GATEWAY_V4
from podnic.lab.node import pod_args
from podnic.model.kube import kubevirt, multus
from podnic.model.kube.kubevirt import IPAMClaim, VirtualMachine, VirtualMachineInstance
from podnic.net.background import wait_until
from podnic.store.kubernetes import paths
from tests.faults.rig import Rig
from tests.support import kube
from tests.support.migration import crd
from tests.support.node.site import PROVIDERS
from tests.support.objects import pool, span, vxnet
from tests.support.policy.cases import policy
from tests.support.policy.world import World, flags
from tests.support.vm.launcher import Guest, Launcher, Senders
from tests.support.waiting import eventually

KINDS = (VirtualMachine, VirtualMachineInstance, IPAMClaim)
CLAIM, MAC = "db.podnic.eth0", "02:00:00:00:0d:0b"
STORAGE = "pod49a25f9feef"
"""The first digits of the SHA-256 of "storage"."""


def stand_in(kind):
    return crd(kind.API_VERSION, kind.KIND, kind.PLURAL, "Namespaced", subresources={"status": {}})


class Cluster:
    def __init__(self, rig):
        self.rig, self.http = rig, rig.apiserver.api.http

    def start(self, *args):
        self.rig.network(retain="never")
        self.rig.start_controller()
        return self.rig.start("a", "b", args=args, nics=1)

    def create(self, kind, name="db", **spec):
        document = {"apiVersion": kind.API_VERSION, "kind": kind.KIND, "metadata": {"name": name}}
        self.http.post(paths.collection(kind, "default"), json=document | {"spec": spec})

    def launcher(self, node, suffix, *, is_target=False, annotations=None):
        pod = Launcher(node, f"virt-launcher-db-{suffix}")
        owner = {"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance", "name": "db"}
        document = kube.pod_document(
            pod.name,
            node=node.name,
            generateName="virt-launcher-db-",
            labels={kubevirt.MIGRATION_LABEL: "1"} if is_target else {},
            annotations=annotations or {},
            ownerReferences=[owner | {"uid": suffix, "controller": True}],
        )
        pod.uid = self.rig.apiserver.api.create(document)["metadata"]["uid"]
        return pod.ask(args=pod_args(pod))

    def stop(self, pod):
        pod.end()
        self.rig.force_delete(pod)


@pytest.fixture
def cluster(rbac):
    kube.install_crds(rbac, [stand_in(kind) for kind in KINDS])
    with Rig(rbac) as rig:
        yield Cluster(rig)
        World(rig).forget_policies()
    for kind in KINDS:
        kube.delete_all(rbac, paths.collection(kind))


def test_a_machine_keeps_its_claim_and_its_specs_mac_for_as_long_as_it_exists(cluster):
    rig, (a, b) = cluster.rig, cluster.start()
    interfaces = [{"name": "default", "macAddress": MAC.upper().replace(":", "-")}]
    cluster.create(VirtualMachine)
    cluster.create(
        VirtualMachineInstance,
        domain={"devices": {"interfaces": interfaces}},
        networks=[{"name": "default", "pod": {}}],
    )
    first = cluster.launcher(a, "one").start()
    cluster.stop(first)
    assert not wait_until(lambda: rig.claim(CLAIM).status.orphaned_since, 1)

    second = cluster.launcher(b, "two").start()
    Guest(second)
    assert (second.ips, second.mac, first.mac) == (first.ips, MAC, MAC)
    assert rig.who_answers(first.ips[0]) == second.name

    cluster.stop(second)
    kube.delete_all(rig.apiserver, paths.collection(VirtualMachine))
    eventually(lambda: rig.claim(CLAIM).status.orphaned_since)
    refused = cluster.launcher(a, "three", annotations={"podnic.io/retain": "never"}).add()
    assert "VirtualMachine db needs a claim that outlives the pod" in refused.message


def test_a_migration_needs_no_annotation_and_policy_follows_the_guest(cluster):
    rig, (a, b) = cluster.rig, cluster.start(*flags("enforce"))
    only_client = [{"from": [{"ipBlock": {"cidr": f"{CLIENT_V4}/32"}}]}]
    rig.apiserver.api.create(policy("p", "default", ingress=only_client))
    source = cluster.launcher(a, "one").start()
    target = cluster.launcher(b, "two", is_target=True).start()
    old, new = Guest(source), Guest(target)

    def assert_served_by(pod):
        eventually(lambda: rig.who_answers(source.ips[0], 0.2) == pod.name)
        assert traffic.ask(rig.fabric.neighbour, source.ips[0], timeout=0.3) is None

    with Senders(rig.fabric, old, new) as senders:
        assert_served_by(source)
        new.announce()
        assert_served_by(target)
    assert senders.turns() == [source.name, target.name]


def test_an_outage_of_the_store_delays_the_hand_over(cluster):
    rig, (a, b) = cluster.rig, cluster.start()
    source = cluster.launcher(a, "one").start()
    target = cluster.launcher(b, "two", is_target=True).start()
    old, new = Guest(source), Guest(target)
    with Senders(rig.fabric, old, new) as senders:
        rig.cut_off(a.host)
        rig.cut_off(b.host)
        eventually(senders.turns)
        new.announce()
        for node in (b, a):
            assert not wait_until(lambda: len(senders.turns()) > 1, 1)
            rig.connect(node.host)
        eventually(lambda: len(senders.turns()) > 1)
    assert senders.turns() == [source.name, target.name]


def test_the_standby_of_a_dead_node_goes_with_its_pod(cluster):
    rig, (a, b) = cluster.rig, cluster.start()
    source = cluster.launcher(a, "one").start()
    target = cluster.launcher(b, "two", is_target=True).start()
    b.kill()
    rig.force_delete(target)
    eventually(lambda: rig.claim(CLAIM).status.standby is None)
    b.start()
    eventually(lambda: not b.guards())
    assert rig.claim(CLAIM).status.holder.pod == source.name

    a.delete(source).checked()
    assert "does not hold claim" in cluster.launcher(b, "three", is_target=True).add().message


def test_a_secondary_network_goes_by_its_name_and_its_ipam_claim_is_served(cluster):
    rig, (a, _) = cluster.rig, cluster.start()
    cards = pool("cards", vxnet="cards", gateway=GATEWAY_V4, ranges=span(210, 219))
    rig.apply(vxnet("cards", wire="lan", **PROVIDERS["device"]), cards)
    cluster.create(IPAMClaim, "db.storage", network="podnic", interface=STORAGE)
    selection = {"name": "net", "interface": STORAGE, "ipam-claim-reference": "db.storage"}
    notes = {"podnic.io/pool.storage": "cards", multus.NETWORKS: json.dumps([selection])}
    pod = cluster.launcher(a, "one", annotations=notes).start()
    options = {"ifname": STORAGE, "args": pod_args(pod), "config": {"allowPersistentIPs": True}}

    added = a.add(pod, **options).checked()

    claim = rig.claim(f"db.podnic.{STORAGE}")
    assert (claim.status.pools, claim.spec.workload.kind) == (("cards",), "IPAMClaim")
    served = {"ips": [f"{added.addresses[0]}/24"], "ownerPod": {"name": pod.name}}
    eventually(lambda: rig.store.get(IPAMClaim, "db.storage", "default").status == served)
    rig.await_event(pod, "cannot migrate live", "VxNet cards is device")
    a.check(pod, added, **options).checked()
