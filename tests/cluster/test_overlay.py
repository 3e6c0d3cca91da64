"""docs/multus.md: podnic for some pods, beside an overlay that stays the main network."""

import json
import re
import shutil
import subprocess

import pytest

from podnic.lab.cluster import wiring
from podnic.lab.cluster.nodes import CNI_BIN
from podnic_cni.install import install
from tests.support.cluster.helm import render
from tests.support.cluster.lab import ip_json, send_to, stateful_set
from tests.support.cluster.multus import OVERLAY, install_overlay, on_networks
from tests.support.cluster.tenants import Tenant, address_of, manifest, node_of, pod, soon, who
from tests.support.migration import (
    FOREIGN_KINDS,
    crd,
    definition,
    populate,
    whereabouts_network,
    whereabouts_records,
)
from tests.support.tools import CNI_PLUGINS

pytestmark = pytest.mark.together
PROBED = {"readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 30}}


@pytest.fixture(scope="module")
def lab(new_lab):
    lab = new_lab(proxy_mode="iptables,nftables", cluster_cidr=OVERLAY)
    install_overlay(lab)
    chart = render("--set", f"multus.enabled=true,hostCIDRs={{{OVERLAY}}}")
    populate(lab, [chart["NetworkAttachmentDefinition", "podnic"]])
    (daemon,) = chart["DaemonSet", "podnic-daemon"]["spec"]["template"]["spec"]["containers"]
    lab.podnic.writes_config = any("--cni-conf-dir" in each for each in daemon["args"])
    lab.podnic.start([each for each in daemon["args"] if each.startswith("--host-cidr")])
    return lab


def define(lab, tenant, name, **config):
    populate(lab, [definition(name, {"type": "podnic", **config}, tenant.name)])


def with_service(tenant, name):
    spec = {"selector": {"app": name}, "ports": [{"port": 8080}]}
    tenant.apply(manifest("v1", "Service", name, spec))
    return tenant.get("Service", name)["spec"]["clusterIP"]


def assert_reaches(lab, client, address, name):
    assert soon(lambda: who(lab.cluster.sandbox(client), address))[0] == name


def doctor(lab, node):
    return lab.cluster.nodes[node].run(*lab.podnic.daemon_program, "doctor", check=False).stdout


def test_both_kinds_of_pod_reach_each_other_and_only_those_that_ask_get_claims(lab):
    tenant = lab.tenant()
    for node in lab.cluster.nodes:
        tenant.apply(on_networks(pod(f"fixed-{node}", node=node, container=PROBED), "podnic"))
    fixed = [tenant.ready(f"fixed-{node}") for node in lab.cluster.nodes]
    command = ["get", "nicclaims", "--watch-only", "-o", "name", "-n", tenant.name]
    kubectl = [lab.cluster.tools / "kubectl", f"--kubeconfig={lab.cluster.kubeconfig}"]
    with subprocess.Popen([*kubectl, *command], stdout=subprocess.PIPE, text=True) as watch:
        try:
            for node in lab.cluster.nodes:
                tenant.apply(pod(f"plain-{node}", node=node))
            plain = [tenant.ready(f"plain-{node}") for node in lab.cluster.nodes]
        finally:
            watch.terminate()
        made = watch.stdout.read()

    assert "plain" not in made
    assert all(address_of(each) in tenant.pool for each in fixed)
    assert all(address_of(each).startswith("10.244.") for each in plain)
    services = {
        p["metadata"]["name"]: with_service(tenant, p["metadata"]["name"]) for p in fixed + plain
    }
    for clients, servers in ((fixed, plain), (plain, fixed)):
        for client in clients:
            for server in servers:
                name = server["metadata"]["name"]
                assert_reaches(lab, client, address_of(server), name)
                assert_reaches(lab, client, services[name], name)


def test_a_stateful_pod_keeps_its_address_and_mac(lab):
    tenant = lab.tenant()
    tenant.apply(on_networks(stateful_set(), "podnic"))
    old = tenant.ready("db-0")
    identity = lab.identity(old)

    send_to(tenant, "db", "n2")
    tenant.delete("Pod", "db-0")

    new = tenant.ready("db-0", after=old)
    assert (node_of(new), lab.identity(new)) == ("n2", identity)


def test_an_annotation_for_the_overlays_interface_gets_a_warning(lab):
    tenant = lab.tenant()
    tenant.apply(pod("web", {"ip": tenant.pool.address(9)}))

    tenant.warning("web", "podnic.io/ip is ignored", "no interface")
    assert tenant.items("NICClaim") == []


def test_a_secondary_on_the_nodes_subnet_leaves_the_node_in_reach(lab):
    tenant, node = lab.tenant(), lab.cluster.nodes["n1"]
    define(lab, tenant, "lan")
    tenant.apply(on_networks(pod("web", node="n1", container=PROBED), networks="lan"))
    tenant.apply(pod("host", node="n1", hostNetwork=True))
    web = tenant.ready("web")
    (address,) = lab.identity(web, "net1").addresses

    assert_reaches(lab, web, node.address, "n1")
    assert soon(lambda: who(lab.cluster.client, address))[0] == "web"
    assert soon(lambda: who(lab.cluster.nodes["n2"], address_of(web)))[0] == "web"

    empty = {"cniVersion": "1.1.0", "name": "lan", "type": "podnic"}
    gc = json.dumps(empty | {"cni.dev/valid-attachments": None})
    node.run(f"{CNI_BIN}/podnic", stdin=gc, env={"CNI_COMMAND": "GC", "CNI_PATH": CNI_BIN})
    assert lab.identity(web, "net1").addresses == (address,)
    report = doctor(lab, "n1")
    assert "names Multus" in report
    assert re.search(f"^ok +pod {tenant.name}/web net1", report, re.MULTILINE), report


def test_explain_names_the_interface_that_fails(lab):
    tenant, paused = lab.tenant(), lab.pool(paused=True)
    define(lab, tenant, "lan", pools=[paused.name])
    tenant.apply(on_networks(pod("web"), networks="lan"))
    tenant.apply(on_networks(pod("both"), "podnic", "lan"))

    for name in ("web", "both"):
        tenant.warning(name, "is paused")
        told = lab.podnic.cli("explain", name, "-n", tenant.name)
        waiting = [line for line in told.splitlines() if "Waiting" in line]
        assert [f"net1: pool {paused.name} is paused" in line for line in waiting] == [True], told


def test_services_work_with_sbr_chained_and_a_moved_default_route_stays_moved(lab):
    tenant, leased = lab.tenant(), lab.pool(leaseSeconds=60)
    chain = {"plugins": [{"type": "podnic", "pools": [leased.name]}, {"type": "sbr"}]}
    populate(lab, [definition("by-source", chain, "kube-system")])
    define(lab, tenant, "lan")
    moved = [{"name": "lan", "default-route": [wiring.GATEWAY]}]
    tenant.apply(on_networks(pod("sbr", container=PROBED), "by-source"), pod("plain"))
    tenant.apply(on_networks(pod("moved"), "podnic", moved))
    cluster_ip = with_service(tenant, "plain")

    for name in ("sbr", "moved"):
        client = tenant.ready(name)
        assert_reaches(lab, client, cluster_ip, "plain")
        assert soon(lambda client=client: who(lab.cluster.client, address_of(client)))[0] == name
    assert "100" in [r["table"] for r in ip_json(lab.cluster.sandbox(tenant.ready("sbr")), "rule")]


def test_whereabouts_pods_run_on_and_a_stateful_one_then_keeps_its_address(lab):
    """host-local plays Whereabouts' part, and the test writes its records."""
    tenant, first = Tenant(lab.cluster), "10.77.200.1"
    lab.api.apply(crd(*next(each for each in FOREIGN_KINDS if "whereabouts" in each[0])))
    span = {"range": wiring.SUBNET, "range_start": first, "range_end": "10.77.200.4"}
    of_host_local = {"ranges": [[{"subnet": wiring.SUBNET, "rangeStart": first}]]}
    network = whereabouts_network(
        "old", tenant.name, exclude=["10.77.200.3/32"], **span, **of_host_local
    )
    populate(lab, [network])
    nodes = lab.cluster.nodes.values()
    shutil.copy(CNI_PLUGINS / "host-local", lab.cluster.nodes["n1"].path(f"{CNI_BIN}/whereabouts"))
    tenant.apply(on_networks(stateful_set(), networks="old"))
    old = tenant.ready("db-0")
    records = {200 * 256 + 1: f"{tenant.name}/db-0", 200 * 256 + 2: f"{tenant.name}/gone"}
    populate(lab, [whereabouts_records(records, wiring.SUBNET)])

    for node in nodes:
        install(node.path(CNI_BIN), "whereabouts")
    tenant.apply(on_networks(pod("early", node="n2"), networks="old"))
    tenant.warning("early", "podnic migrate whereabouts")
    printed = lab.podnic.cli("migrate", "whereabouts", "--vxnet=macvlan")

    assert f"adopt {first}/16 of pod {tenant.name}/db-0 (net1" in printed
    assert soon(lambda: who(lab.cluster.router, first))[0] == "db-0"
    assert tenant.ready("db-0")["metadata"]["uid"] == old["metadata"]["uid"]
    (early,) = lab.identity(tenant.ready("early"), "net1").addresses
    assert early in ("10.77.200.2", "10.77.200.4")
    send_to(tenant, "db", "n2")
    tenant.delete("Pod", "db-0")
    new = tenant.ready("db-0", after=old)
    assert (node_of(new), lab.identity(new, "net1").addresses) == ("n2", (first,))
    lab.assert_handed_over(first, holders=2)
