"""A dead node's pods answer from another node, with no operator."""

import pytest

from podnic.model.lifecycle.failover import TAINT
from tests.support.cluster.tenants import (
    address_of,
    is_ready,
    node_of,
    pod,
    soon,
    uid_of,
    who,
    workload,
)


@pytest.fixture(scope="module")
def lab(new_lab):
    lab = new_lab(proxy_mode="")
    lab.podnic.start()
    return lab


def start_on_n2(lab, tenant):
    """A StatefulSet and a Deployment that may run anywhere, and a pod that nothing owns."""
    lab.cluster.kubectl("cordon", "n1")
    tenant.apply(workload("StatefulSet", "db"), workload("Deployment", "vip", {"claim": "vip"}))
    tenant.apply(pod("bare"))
    pods = {app: tenant.all_ready(app, 1)[0] for app in ("db", "vip", "bare")}
    lab.cluster.kubectl("uncordon", "n1")
    return pods


def is_tainted(lab):
    return TAINT in [each["key"] for each in lab.api.get("Node", "n2")["spec"].get("taints", [])]


@pytest.mark.parametrize("fault", ["partition", pytest.param("power cut", marks=pytest.mark.full)])
def test_one_of_two_nodes_fails_over(lab, fault):
    cluster, tenant = lab.cluster, lab.tenant(leaseSeconds=8, failover=True)
    old = start_on_n2(lab, tenant)
    identities = {app: lab.identity(each) for app, each in old.items()}
    cluster.partition("n2") if fault == "partition" else cluster.nodes["n2"].halt()

    for app in ("db", "vip"):
        (new,) = tenant.all_ready(app, 1, after=[old[app]])
        assert (node_of(new), lab.identity(new)) == ("n1", identities[app])
        assert who(cluster.client, address_of(new))[0] == new["metadata"]["name"]
        lab.assert_handed_over(address_of(new), holders=2)
    tenant.warning("bare", "has lost its network", "nothing would create it again")
    left = tenant.get("Pod", "bare")
    assert (uid_of(left), is_ready(left), is_tainted(lab)) == (uid_of(old["bare"]), False, True)
    assert "Silent" in lab.podnic.cli("get", "nodes", "n2")

    cluster.heal("n2") if fault == "partition" else lab.podnic.restart("n2")
    soon(lambda: not is_tainted(lab))
    soon(lambda: who(cluster.client, address_of(tenant.ready("bare"))))
    if fault == "partition":
        tenant.warning("bare", "had no network for")


def test_an_outage_of_the_api_server_replaces_nothing(lab):
    cluster, tenant = lab.cluster, lab.tenant(leaseSeconds=5, failover=True)
    old = start_on_n2(lab, tenant)
    cluster.control_plane.pause()
    try:
        soon(lambda: not who(cluster.client, address_of(old["db"])))
        soon(lambda: "no longer leading" in lab.podnic.controller.output())
    finally:
        cluster.control_plane.resume()
    soon(lambda: lab.podnic.controller.output().count("started the core duties") == 2)
    soon(lambda: who(cluster.client, address_of(old["db"])))
    assert {uid_of(each) for each in tenant.items("Pod")} == set(map(uid_of, old.values()))
