"""`plug: veth`, with a namespace as the guest behind the pod's bridge."""

import signal
import socket
from ipaddress import ip_address

import pytest

from podnic.lab import bgp, traffic
from podnic.net import probe
from tests.support.node import services
from tests.support.node.datapath import CLIENT, answers, from_each, state_of
from tests.support.node.site import QUICK
from tests.support.vm.launcher import Guest, Launcher
from tests.support.waiting import eventually


def start(rig, provider="macvlan", **spec):
    if provider == "routed":
        rig.routed_network("a", subnet=bgp.SUBNET_V4, **spec)
    else:
        rig.network(provider, ipv6=True, **spec)
    node = rig.start("a", nics=int(provider == "device"), args=QUICK)
    pod = Launcher(node, "vm").ask().start()
    guest = Guest(pod)
    assert [rig.who_answers(ip) for ip in pod.ips] == ["vm", "vm"]
    return node, pod, guest


def in_guard(node, script):
    (guard,) = node.guards()
    node.host.run("nsenter", f"--net={guard}", "sh", "-ec", script)


@pytest.mark.parametrize("provider", ["macvlan", "device", "routed"])
def test_the_guest_has_the_pods_network(rig, provider):
    node, pod, guest = start(rig, provider, sourceCheck=True)
    client, own = rig.fabric.client, (node.host.ipv4, node.host.ipv6)
    for host in (client, rig.fabric.neighbour, node.host):
        traffic.serve(host)
    neighbour = rig.fabric.neighbour.ipv4, rig.fabric.neighbour.ipv6

    assert answers(client, pod.ips) == from_each("vm", CLIENT)
    assert answers(guest, CLIENT) == from_each("client", pod.ips)
    assert answers(guest, neighbour) == from_each("neighbour", pod.ips)
    assert [name for name, _ in answers(guest, own)] == ["a", "a"]
    assert [name for name, _ in answers(node.host, pod.ips)] == ["vm", "vm"]
    pod.check().checked()

    pod.end()
    eventually(lambda: not node.guards())
    assert rig.claim("vm").status.holder is None


def test_the_guest_reaches_services(rig):
    node, _, guest = start(rig)
    traffic.serve(rig.fabric.client)
    services.proxy(node.host, {1: CLIENT})
    assert [name for name, _ in answers(guest, services.cluster_ips(1))] == ["client", "client"]


def test_the_guest_finds_its_own_addresses_free_and_can_send_from_no_other(rig):
    _, pod, guest = start(rig)
    guest.write_sysctls({"ipv6/conf/eth0/accept_dad": 1})
    guest.ip(f"address del {pod.ips[1]}/64 dev eth0", f"address add {pod.ips[1]}/64 dev eth0")
    eventually(lambda: "tentative" not in guest.ip("address show"))
    assert list(probe.answers(guest, guest.link("eth0"), [ip_address(pod.ips[0])])) == []

    guest.ip("address add 192.0.2.222/24 dev eth0")
    with rig.fabric.client.socket(socket.AF_INET, socket.SOCK_DGRAM) as listener:
        listener.bind(("", traffic.PORT))
        for source in ("192.0.2.222", pod.ips[0]):
            traffic.ask(guest, CLIENT[0], source=(source, 0), timeout=0.2)
        assert listener.recvfrom(9)[1][0] == pod.ips[0]


def test_repair_mends_the_guard_and_leaves_the_pod_as_kubevirt_made_it(rig):
    node, pod, guest = start(rig)
    before = state_of(pod), pod.addresses()
    node.process.send_signal(signal.SIGSTOP)
    in_guard(node, "nft flush ruleset; ip neigh flush nud permanent")
    guest.ip("neigh flush all")
    node.process.send_signal(signal.SIGCONT)
    eventually(lambda: [rig.who_answers(ip, 0.2) for ip in pod.ips] == ["vm", "vm"])

    node.kill()
    for path in node.state_dir.glob("journal.db*"):
        path.unlink()
    node.start()
    pod.check().checked()
    assert (state_of(pod), pod.addresses()) == before


def test_a_lease_fences_the_guest_and_a_renewal_brings_it_back(rig):
    node, pod, _ = start(rig, leaseSeconds=5)
    node.process.send_signal(signal.SIGSTOP)
    eventually(lambda: not any(rig.who_answers(ip, 0.2) for ip in pod.ips))
    node.process.send_signal(signal.SIGCONT)
    eventually(lambda: [rig.who_answers(ip, 0.2) for ip in pod.ips] == ["vm", "vm"])
    assert not pod.show("address show eth0-nic")[0]["addr_info"]


@pytest.mark.parametrize(
    ("asked", "refusal"),
    [
        ({"PODNIC_PLUG": "tap"}, "write veth or nic"),
        ({"PODNIC_STANDBY": "yes"}, "write true or false"),
        ({"PODNIC_PLUG": "nic"}, "a standby needs a veth"),
    ],
)
def test_bad_input_is_refused(rig, asked, refusal):
    rig.network()
    assert refusal in Launcher(rig.start("a"), "vm").ask(**asked).add().message
    assert rig.claims() == []
