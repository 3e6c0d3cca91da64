"""Secondary interfaces beside another plugin's eth0. The tests make the calls that Multus makes."""

import sys

import pytest

from tests.support.cluster.lab import ip_json, send_to, stateful_set
from tests.support.cluster.multus import delegate
from tests.support.cluster.tenants import pod, soon, who
from tests.support.tools import CNI_PLUGINS, REPOSITORY

pytestmark = pytest.mark.together


@pytest.fixture(scope="module")
def lab(new_lab):
    lab = new_lab(proxy_mode="")
    for number, node in enumerate(lab.cluster.nodes.values()):
        routes = [{"dst": "0.0.0.0/0"}]
        ipam = {"type": "host-local", "subnet": f"10.244.{number}.0/24", "routes": routes}
        main = {"cniVersion": "1.0.0", "name": "main", "plugins": [{"type": "ptp", "ipam": ipam}]}
        node.use_cni(main, CNI_PLUGINS / "ptp", CNI_PLUGINS / "host-local")
    lab.podnic.daemon_program = (sys.executable, "-P", REPOSITORY / "tests/support/cluster/pci.py")
    lab.podnic.start()
    return lab


def started(tenant, name, wishes=None, **options):
    tenant.apply(pod(name, wishes, **options))
    return tenant.ready(name)


def links_of(network):
    return {link["ifname"] for link in ip_json(network, "link")}


def test_a_secondary_interface_follows_its_pod_and_leaves_the_main_network_alone(lab):
    tenant = lab.tenant()
    tenant.apply(stateful_set(node="n1"))
    old = tenant.ready("db-0")
    result = delegate(lab, old, "ADD", "net1")
    identity, sandbox = lab.identity(old, "net1"), lab.cluster.sandbox(old)
    (address,) = identity.addresses
    assert [ip["address"] for ip in result["ips"]] == [f"{address}/16"]
    assert [(each["name"], each["mac"]) for each in result["interfaces"]] == [
        ("net1", identity.mac)
    ]
    assert links_of(sandbox) == {"lo", "eth0", "net1"}
    assert [route["dev"] for route in ip_json(sandbox, "route", "show", "default")] == ["eth0"]
    delegate(lab, old, "CHECK", "net1", prevResult=result)

    send_to(tenant, "db", "n2")
    tenant.delete("Pod", "db-0")  # net1 gets no DEL, as when Multus has lost its cache
    new = tenant.ready("db-0", after=old)
    delegate(lab, new, "ADD", "net1")
    assert lab.identity(new, "net1") == identity
    assert soon(lambda: who(lab.cluster.router, address))[0] == "db-0"
    lab.assert_handed_over(address, holders=2)


def test_each_interface_has_its_own_annotations_and_a_bare_one_is_for_eth0(lab):
    tenant, other = lab.tenant(), lab.pool()
    wishes = {
        "pool": other.name,
        "claim.net1": "front",
        "retain.net2": "1h",
        "pool.net2": other.name,
        "ip.net4": "10.77.1",
    }
    web = started(tenant, "web", wishes)
    for interface in ("net1", "net2", "net3"):
        delegate(lab, web, "ADD", interface)
    claims = {c["status"]["holder"]["interface"]: c for c in tenant.items("NICClaim")}
    assert claims["net1"]["metadata"]["name"] == "front"
    assert {name: (c["spec"]["retain"], *c["status"]["pools"]) for name, c in claims.items()} == {
        "net1": ("always", tenant.pool.name),
        "net2": ("1h", other.name),
        "net3": ("never", tenant.pool.name),
    }
    refusal = delegate(lab, web, "ADD", "net4", check=False)
    assert 'podnic.io/ip.net4="10.77.1"' in refusal["msg"]

    delegate(lab, web, "DEL", "net3")
    assert links_of(lab.cluster.sandbox(web)) == {"lo", "eth0", "net1", "net2"}
    assert len(lab.allocated(tenant.pool)) == 1


def test_the_address_and_mac_of_a_network_selection_are_honoured_within_open_pools(lab):
    tenant, closed = lab.tenant(), lab.pool(namespaces=["kube-system"])
    web, address, mac = started(tenant, "web"), tenant.pool.address(9), "02:00:00:00:00:09"
    delegate(lab, web, "ADD", "data", runtimeConfig={"ips": [f"{address}/16"], "mac": mac})
    assert lab.identity(web, "data") == ((address,), mac)

    for config in (
        {"runtimeConfig": {"ips": [f"{closed.address(9)}/16"]}},
        {"args": {"cni": {"poolNames": [closed.name]}}},
        {"pools": [closed.name]},
    ):
        assert "closed" in delegate(lab, web, "ADD", "net2", check=False, **config)["msg"]
    assert lab.allocated(closed) == set()


def test_a_device_id_picks_the_nic(lab):
    tenant, node = lab.tenant("device"), lab.cluster.nodes["n1"]
    web, before = started(tenant, "web", node="n1"), links_of(node)
    assert {"nic3", "nic5"} <= before
    # Multus passes it in the config, and with the capability also in runtimeConfig.
    delegate(lab, web, "ADD", "net1", deviceID="0000:3b:02.5", pciBusID="0000:3b:02.5")
    delegate(lab, web, "ADD", "net2", runtimeConfig={"deviceID": "0000:3b:02.3"})
    assert {name for name in before - links_of(node) if name.startswith("nic")} == {"nic3", "nic5"}

    for device, reason in (("0000:3b:02.5", "is free"), ("0000:af:00.1", "0000:af:00.1")):
        assert reason in delegate(lab, web, "ADD", "net3", check=False, deviceID=device)["msg"]
    assert len(lab.allocated(tenant.pool)) == 2

    for interface in ("net1", "net2"):
        delegate(lab, web, "DEL", interface)
    soon(lambda: {"nic3", "nic5"} <= links_of(node))
    assert lab.allocated(tenant.pool) == set()
