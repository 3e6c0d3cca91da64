"""Services from and to podnic pods, with strict rp_filter. n1 runs iptables, and n2 nftables."""

import socket
from typing import NamedTuple

import pytest

from podnic.lab.cluster import wiring
from podnic.lab.cluster.control_plane import API_SERVICE_ADDRESS
from podnic.lab.cluster.nodes import CLUSTER_DNS
from tests.support.cluster.tenants import address_of, manifest, pod, soon, who

pytestmark = pytest.mark.together
MODES = {"iptables": "n1", "nftables": "n2"}
NODE_LOCAL = "169.254.20.10"
"""Where a node-local DNS cache listens."""

every_case = pytest.mark.parametrize(
    ("mode", "kind"), [(mode, kind) for mode in MODES for kind in ("macvlan", "device", "routed")]
)


class Server(NamedTuple):
    name: str
    address: str
    sandbox: object
    cluster_ip: str
    node_ports: dict


def service(name, app, port, **spec):
    return manifest("v1", "Service", name, {"selector": {"app": app}, "ports": [port], **spec})


@pytest.fixture(scope="module")
def lab(new_lab):
    """Each node has a server of each kind. A routed one is in another subnet than its node."""
    lab = new_lab(proxy_mode=",".join(MODES))
    lab.podnic.start(daemon_flags=[f"--host-cidr={NODE_LOCAL}/32"])
    for node in lab.cluster.nodes.values():
        node.ip("link add localdns type bridge", f"address add {NODE_LOCAL}/32 dev localdns")

    lab.home = tenant = lab.tenant()
    routed = {"subnet": wiring.ROUTED_SUBNET, "gateway": wiring.ROUTED_GATEWAY, "ranges": []}
    pools = {"macvlan": tenant.pool, "device": lab.pool("device"), "routed": lab.pool(**routed)}
    probed = {
        "readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 30}
    }
    cases = {(mode, kind): f"{kind}-{mode}" for mode in MODES for kind in pools}
    for (mode, kind), name in cases.items():
        tenant.apply(pod(name, {"pool": pools[kind].name}, node=MODES[mode], container=probed))
        for policy in ("Cluster", "Local"):
            exposed = {"type": "NodePort", "externalTrafficPolicy": policy}
            tenant.apply(service(f"{name}-{policy.lower()}", name, {"port": 8080}, **exposed))
    tenant.apply(
        service("dns", "macvlan-iptables", {"port": 53, "protocol": "UDP"}, clusterIP=CLUSTER_DNS)
    )
    lab.servers = {case: find_server(lab, name) for case, name in cases.items()}
    return lab


def find_server(lab, name):
    running = lab.home.ready(name)
    specs = {p: lab.home.get("Service", f"{name}-{p}")["spec"] for p in ("cluster", "local")}
    ports = {policy: spec["ports"][0]["nodePort"] for policy, spec in specs.items()}
    sandbox = lab.cluster.sandbox(running)
    return Server(name, address_of(running), sandbox, specs["cluster"]["clusterIP"], ports)


def reach(source, address, port=8080):
    return soon(lambda: who(source, address, port), timeout=45)


def udp_socket(network, address="", port=0):
    with network.entered():
        opened = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    opened.settimeout(1)
    opened.bind((address, port))
    return opened


def round_trip(asker, address, server):
    """The address that the answer came from, or None."""
    try:
        asker.sendto(b"question", address)
        _, caller = server.recvfrom(100)
        server.sendto(b"answer", caller)
        return asker.recvfrom(100)[1]
    except OSError:
        return None


@every_case
def test_the_node_and_its_kubelet_reach_the_pod(lab, mode, kind):
    server, node = lab.servers[mode, kind], lab.cluster.nodes[MODES[mode]]
    assert node.run("sysctl", "-n", "net.ipv4.conf.all.rp_filter").stdout == "1\n"
    assert f"Using {mode} Proxier" in node.proxy.output()
    assert lab.home.ready(server.name)["spec"]["containers"][0]["readinessProbe"]
    assert reach(node, server.address) == (server.name, node.address)


@every_case
def test_a_pod_reaches_cluster_ips_on_its_node_on_the_other_and_its_own(lab, mode, kind):
    for server in lab.servers.values():
        assert reach(lab.servers[mode, kind].sandbox, server.cluster_ip)[0] == server.name


@every_case
def test_a_pod_reaches_the_api_servers_service(lab, mode, kind):
    with lab.servers[mode, kind].sandbox.entered():
        socket.create_connection((API_SERVICE_ADDRESS, 443), timeout=60).close()


@every_case
def test_pods_and_nodes_reach_a_pod_directly_under_their_own_address(lab, mode, kind):
    server = lab.servers[mode, kind]
    for caller in lab.servers.values():
        assert reach(caller.sandbox, server.address) == (server.name, caller.address)
    for node in lab.cluster.nodes.values():
        assert reach(node, server.address) == (server.name, node.address)
        assert reach(node, server.cluster_ip)[0] == server.name


@every_case
def test_a_node_port_works_through_every_node(lab, mode, kind):
    server = lab.servers[mode, kind]
    for node in lab.cluster.nodes.values():
        for caller in (lab.cluster.client, server.sandbox):
            assert reach(caller, node.address, server.node_ports["cluster"])[0] == server.name


@every_case
def test_a_local_node_port_keeps_the_clients_address(lab, mode, kind):
    server, client = lab.servers[mode, kind], lab.cluster.client
    node = lab.cluster.nodes[MODES[mode]]
    assert reach(client, node.address, server.node_ports["local"]) == (server.name, client.address)


def test_every_pod_reaches_the_cluster_dns_address_over_udp(lab):
    with udp_socket(lab.servers["iptables", "macvlan"].sandbox, port=53) as dns:
        for server in lab.servers.values():

            def ask(sandbox=server.sandbox):
                with udp_socket(sandbox) as asker:
                    return round_trip(asker, (CLUSTER_DNS, 53), dns)

            assert soon(ask, timeout=45) == (CLUSTER_DNS, 53)


@pytest.mark.parametrize("mode", MODES)
def test_host_cidrs_lead_to_the_node(lab, mode):
    with udp_socket(lab.cluster.nodes[MODES[mode]], NODE_LOCAL, 53) as cache:
        for kind in ("macvlan", "device", "routed"):
            with udp_socket(lab.servers[mode, kind].sandbox) as asker:
                answer = soon(lambda: round_trip(asker, (NODE_LOCAL, 53), cache), timeout=45)
                assert answer == (NODE_LOCAL, 53)


@pytest.mark.parametrize("mode", MODES)
def test_a_reused_address_inherits_no_conntrack_entry(lab, mode):
    tenant, node = lab.tenant(size=1), lab.cluster.nodes[MODES[mode]]

    def flows():
        return node.run("conntrack", "--dump", "--orig-src", tenant.pool.address(1)).stdout

    tenant.apply(pod("first", node=node.name))
    with lab.cluster.sandbox(tenant.ready("first")).entered():
        socket.create_connection((API_SERVICE_ADDRESS, 443), timeout=60).close()
    assert API_SERVICE_ADDRESS in flows()
    tenant.delete("Pod", "first")
    tenant.gone("Pod", "first")
    tenant.apply(pod("second", node=node.name))
    assert address_of(tenant.ready("second")) == tenant.pool.address(1)
    assert flows() == ""
