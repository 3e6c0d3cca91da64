"""A StatefulSet's pod on real kubelets in two routed racks, behind a real BIRD router."""

import pytest

from podnic.lab import bgp
from tests.support import speakers
from tests.support.cluster.tenants import Tenant, node_of, podnic_object, soon, who, workload


@pytest.mark.parametrize("speaker", ["bird", pytest.param("frr", marks=pytest.mark.full)])
def test_it_keeps_its_addresses_over_a_drain_a_forced_delete_and_a_dead_node(new_lab, speaker):
    lab = new_lab(racks=True)
    cluster = lab.cluster
    speakers.start_router(cluster)
    for name in cluster.nodes:
        speakers.start_on_node(cluster, name, speaker)
    lab.api.apply(podnic_object("VxNet", "racks", routed={}))
    for name, subnet in (("four", bgp.SUBNET_V4), ("six", bgp.SUBNET_V6)):
        spec = {"subnet": subnet, "default": True, "leaseSeconds": 10, "failover": True}
        lab.api.apply(podnic_object("IPPool", name, vxnet="racks", **spec))
    lab.podnic.start()
    tenant = Tenant(cluster)
    probe = {"readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}}
    tenant.apply(workload("StatefulSet", "db", container=probe))
    pod = tenant.ready("db-0")
    identity = lab.identity(pod)
    assert len(identity.addresses) == 2

    def await_answers():
        soon(lambda: all(who(cluster.client, each) for each in identity.addresses))

    def drain(node):
        cluster.kubectl("drain", node, "--pod-selector=app=db")

    def force_delete(node):
        cluster.kubectl("cordon", node)
        tenant.delete("Pod", "db-0", gracePeriodSeconds=0)

    for leave in (drain, force_delete, lambda node: cluster.nodes[node].halt()):
        await_answers()
        leave(node := node_of(pod))
        pod = tenant.ready("db-0", after=pod)
        assert (node_of(pod) != node, lab.identity(pod)) == (True, identity)
        cluster.kubectl("uncordon", node)
    await_answers()
    for address in identity.addresses:
        lab.assert_handed_over(address, holders=4)
    cluster.close()
