"""The service path, on strict nodes whose DNAT rules do what kube-proxy's do."""

import os
import re
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
from pyroute2 import Conntrack

from podnic.features.service_path import ServicePath
from podnic.lab import traffic
from podnic.lab.fabric import CLIENT_V4, CLIENT_V6
from podnic.lab.hosts import LabHost
from podnic.model.errors import InvalidRequest
from podnic.net import interfaces, side_links
from podnic.net.netlink import conntrack, framing
from tests.support.node.datapath import answers, from_each, state_of
from tests.support.node.wiring import Wiring, addresses, interface, who

SERVICE_CIDRS = ("10.96.0.0/16", "fd00:96::/108")
NODE_PORT = 30000
REWRITE = "flush chain inet podnic {0}; add rule inet podnic {0} {1}"
OTHER_MARK = "ct mark & 0x1000000 != 0 meta mark set meta mark | 0x2000000"


def service(number):
    """The ClusterIPs whose backend is pod `number`."""
    return f"10.96.0.{number}", f"fd00:96::{number}"


class Node(Wiring):
    def __init__(self, fabric, name="a", provider="macvlan"):
        super().__init__(fabric, name, provider)
        self.node.write_sysctls({"ipv4/conf/all/rp_filter": 1})
        self.path = ServicePath(self.host)
        self.ips = self.node.ipv4, self.node.ipv6

    def run_pod(self, name, number, host_cidrs=SERVICE_CIDRS):
        pod = self.start(name, interface(number, host_cidrs=host_cidrs))
        pod.lab.write_sysctls({"ipv4/conf/all/rp_filter": 1, "ipv4/conf/default/rp_filter": 1})
        self.path.attach(*pod.link, pod.config)
        return pod

    def end_pod(self, pod):
        interfaces.silence(*pod.link)
        self.path.detach(*pod.link, pod.config.addresses)
        self.provider.unplug(pod.nic, pod.sandbox)

    def proxy(self, *backends):
        """A ClusterIP for each backend, and a NodePort with policy Local for the first."""
        for family, n, bracket in (("ip", 0, "{}"), ("ip6", 1, "[{}]")):
            to = {each: addresses(each)[n] for each in backends}
            rules = [f"{family} daddr {service(each)[n]} dnat to {to[each]}" for each in backends]
            rules.append(
                f"meta l4proto {{ tcp, udp }} th dport {NODE_PORT} "
                f"dnat to {bracket.format(to[backends[0]])}:{traffic.PORT}"
            )
            hairpins = [f"{family} saddr {ip} {family} daddr {ip} masquerade" for ip in to.values()]
            self.node.nft(f"""table {family} proxy {{
                chain pre {{ type nat hook prerouting priority -100; {"; ".join(rules)}; }}
                chain post {{ type nat hook postrouting priority 100; {"; ".join(hairpins)}; }}
                chain forward {{ type filter hook forward priority 0; ct state invalid drop; }}
            }}""")


@pytest.fixture
def a(fabric):
    return Node(fabric)


@pytest.mark.parametrize("provider", ["macvlan", "device"])
def test_every_path_works(fabric, provider):
    a, b = Node(fabric, "a", provider), Node(fabric, "b", provider)
    web, _, _ = a.run_pod("web", 50), a.run_pod("near", 51), b.run_pod("far", 52)
    a.proxy(50, 51, 52)
    traffic.serve(a.node)
    traffic.serve(fabric.client)
    client = CLIENT_V4, CLIENT_V6

    assert answers(web.lab, service(51)) == from_each("near", addresses(50))
    assert answers(web.lab, service(52)) == from_each("far", a.ips)
    assert answers(web.lab, service(50)) == from_each("web", a.ips)
    assert answers(fabric.client, a.ips, port=NODE_PORT) == from_each("web", client)
    assert answers(a.node, addresses(50)) == from_each("web", a.ips)
    assert answers(web.lab, a.ips) == from_each("a", addresses(50))
    assert answers(b.node, addresses(50)) == from_each("web", b.ips)

    a.node.ip(f"link set {side_links.node_name(web.nic.index)} down")
    assert answers(web.lab, client) == from_each("client", addresses(50))
    assert answers(fabric.client, addresses(50)) == from_each("web", client)


def test_replies_return_by_the_node_whatever_rules_and_marks_the_pod_has(fabric, a):
    """As a mesh's proxy has them. Only conntrack makes all of this work at once."""
    pod = a.run_pod("web", 50)
    a.proxy(50)
    traffic.serve(pod.lab, 15006)
    pod.lab.nft(f"""table inet mesh {{
        chain marks {{ type filter hook prerouting priority -140; meta mark set 1337; }}
        chain own {{ type route hook output priority -160; meta mark set 1338; }}
        chain proxy {{ type nat hook prerouting priority -100;
            meta l4proto {{ tcp, udp }} th dport {traffic.PORT} dnat ip to 192.0.2.50:15006;
            meta l4proto {{ tcp, udp }} th dport {traffic.PORT} dnat ip6 to [2001:db8::50]:15006;
        }}
        chain wall {{ type filter hook input priority 0; policy drop;
            ct status dnat accept; meta l4proto ipv6-icmp accept;
        }}
    }}""")
    client = CLIENT_V4, CLIENT_V6

    assert answers(fabric.client, a.ips, port=NODE_PORT) == from_each("web", client)
    assert answers(fabric.client, addresses(50)) == from_each("web", client)


def test_host_cidrs_reach_an_overlay_pod_on_another_node(fabric, a):
    b = Node(fabric, "b")
    overlay = b.node.cleanup.enter_context(LabHost("overlay"))
    b.node.ip(
        f"link add cni0 up type veth peer name eth0 netns {overlay.path}",
        "address add 10.244.1.1/24 dev cni0",
    )
    overlay.ip(
        "link set eth0 up", "address add 10.244.1.5/24 dev eth0", "route add default via 10.244.1.1"
    )
    interfaces.await_carrier(overlay, overlay.link("eth0").index)
    a.node.ip(f"route add 10.244.1.0/24 via {b.node.ipv4}", "address add 169.254.20.10/32 dev lo")
    a.proxy(50)
    traffic.serve(overlay)
    traffic.serve(a.node)

    pod = a.run_pod("web", 50, ("10.244.0.0/16", "169.254.20.10/32"))

    assert answers(pod.lab, ["10.244.1.5"]) == [("overlay", a.node.ipv4)]
    assert answers(pod.lab, ["169.254.20.10"]) == [("a", "192.0.2.50")]


@pytest.mark.parametrize("family", [0, 1], ids=["ipv4", "ipv6"])
def test_the_side_link_drops_any_source_but_the_pods_own(a, family):
    a.node.write_sysctls({"ipv4/conf/all/rp_filter": 0})
    pod, _ = a.run_pod("web", 50), a.run_pod("other", 51)
    kind = (socket.AF_INET, socket.AF_INET6)[family]
    others = [
        addresses(51)[family],
        (CLIENT_V4, CLIENT_V6)[family],
        ("169.254.0.9", "fd00::9")[family],
    ]
    pod.lab.ip(*(f"address add {ip} dev lo" + " nodad" * family for ip in others))

    with a.node.socket(kind, socket.SOCK_DGRAM) as listener:
        listener.bind((a.ips[family], 9))
        listener.settimeout(10)
        for source in (*others, addresses(50)[family]):
            with pod.lab.socket(kind, socket.SOCK_DGRAM) as sender:
                sender.bind((source, 0))
                sender.sendto(b"?", (a.ips[family], 9))

        assert listener.recvfrom(1)[1][0] == addresses(50)[family]


def test_the_side_link_drops_the_unspecified_source_too(a):
    pod = a.run_pod("web", 50)

    def datagram(source, destination):
        ends = socket.inet_aton(source) + socket.inet_aton(destination)
        header = struct.pack("!BBHIBBH", 0x45, 0, 28, 0, 64, socket.IPPROTO_UDP, 0) + ends
        checksum = (-int.from_bytes(header) % 0xFFFF).to_bytes(2)
        return header[:10] + checksum + ends + struct.pack("!HHHH", 9, 9, 8, 0)

    with (
        a.node.socket(socket.AF_INET, socket.SOCK_DGRAM) as listener,
        pod.lab.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as sender,
    ):
        listener.bind(("", 9))
        listener.settimeout(10)
        for ends in ("0.0.0.0 255.255.255.255", "0.0.0.0 224.0.0.1", f"192.0.2.50 {a.node.ipv4}"):
            sender.sendto(datagram(*ends.split()), ("side0", 0x0800, 0, 0, b"\xee" * 6))

        assert listener.recvfrom(1)[1][0] == "192.0.2.50"


def tracked(node):
    """The addresses in the node's conntrack table."""
    entries = []
    for family in (socket.AF_INET, socket.AF_INET6):
        with node.entered(), Conntrack(nfgen_family=family) as table:
            entries += table.dump_entries()
    ways = [way for each in entries for way in (each.tuple_orig, each.tuple_reply)]
    return {ip for way in ways for ip in (way.saddr, way.daddr)}


@pytest.mark.parametrize("entries_per_walk", [0, 2000], ids=["large table", "small table"])
def test_a_reused_address_inherits_no_connections(fabric, a, monkeypatch, entries_per_walk):
    monkeypatch.setattr(conntrack, "_ENTRIES_PER_WALK", entries_per_walk)
    old, other = a.run_pod("old", 50), a.run_pod("other", 51)
    a.proxy(50, 51)
    traffic.serve(a.node)
    for host, ips, port in (
        (old.lab, service(51), traffic.PORT),
        (fabric.client, a.ips, NODE_PORT),
        (other.lab, a.ips, traffic.PORT),
    ):
        assert all(answers(host, ips, port=port))
    assert tracked(a.node) >= {*addresses(50), *addresses(51)}

    a.end_pod(old)
    assert tracked(a.node) & {*addresses(50), *addresses(51)} == set(addresses(51))

    b = Node(fabric, "b")
    elsewhere = b.run_pod("elsewhere", 50)
    assert answers(other.lab, service(50)) == from_each("elsewhere", a.ips)
    b.end_pod(elsewhere)
    a.run_pod("new", 50)
    assert not tracked(a.node) & set(service(50))


@pytest.mark.parametrize("old_kernel", [False, True], ids=["flushed", "before Linux 6.12"])
def test_an_ipv4_address_is_forgotten_in_both_directions_and_every_zone(a, monkeypatch, old_kernel):
    gone, kept = "192.0.2.50", "192.0.2.51"
    for ip in (gone, kept):
        for flow in (
            f"-s {ip} -d 10.96.0.1",
            f"-s {ip} -d 10.96.0.2 --zone 7",
            f"-s 198.51.100.2 -d 10.96.0.{ip[-2:]} --dst-nat {ip}",
        ):
            a.node.run("conntrack", "-I", *f"{flow} -p udp --sport 1 --dport 2 -t 600".split())
    change, dump, dumps = a.host.netfilter.change, a.host.netfilter.dump, []

    def change_without_filters(*requests):
        filters = [framing.nested(25, framing.u32(direction, 1)) for direction in (1, 2)]
        bodies = (x.body.removesuffix(filters[0]).removesuffix(filters[1]) for x in requests)
        change(*(x._replace(body=body) for x, body in zip(requests, bodies, strict=True)))

    monkeypatch.setattr(a.host.netfilter, "dump", lambda x: dumps.append(x) or dump(x))
    if old_kernel:
        monkeypatch.setattr(a.host.netfilter, "change", change_without_filters)

    conntrack.Conntrack(a.host).forget(interfaces.ips_of([gone]))

    left = a.node.run("conntrack", "-L", "-p", "udp").stdout.splitlines()
    assert [kept in line for line in left] == [True] * 3
    release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    assert not dumps or old_kernel or release < (6, 12)


def test_pods_that_come_and_go_at_once_leave_no_connections(a):
    def live(number):
        pod = a.run_pod(f"pod{number}", number)
        answered = [who(a.node, ip) for ip in addresses(number)]
        a.end_pod(pod)
        return answered == [f"pod{number}"] * 2

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(live, range(50, 66)))

    assert not tracked(a.node) & {ip for number in range(50, 66) for ip in addresses(number)}
    assert a.node.nft("list ruleset") == ""


def test_a_late_detach_leaves_the_successor_alone(fabric, a):
    old = a.run_pod("old", 50)
    a.stop(old)
    new = a.run_pod("new", 50)
    a.proxy(50)
    assert answers(a.node, addresses(50)) == from_each("new", a.ips)

    for sandbox in (old.sandbox, old.sandbox, None):
        ServicePath(a.host).detach(sandbox, old.nic.index, old.config.addresses)

    assert tracked(a.node) >= set(addresses(50))
    assert a.path.verify(*new.link, new.config) == []
    assert answers(a.node, addresses(50)) == from_each("new", a.ips)


def test_repair_restores_whatever_was_flushed(fabric, a):
    pod = a.run_pod("web", 50)
    a.proxy(50)
    side = side_links.node_name(pod.nic.index)
    damages = [
        (lambda: a.node.ip(f"route flush dev {side}"), "node has no route to 192.0.2.50/32"),
        (lambda: a.node.nft("delete table inet podnic"), "node's nftables table"),
        (lambda: a.node.nft("flush table inet podnic"), "node's nftables table"),
        *(
            (lambda host=host, script=script: host.nft(script), f"{whose} nftables table")
            for host, whose, chain in ((a.node, "node's", "sources"), (pod.lab, "pod's", "inbound"))
            for script in (
                "add table inet podnic { flags dormant; }",
                f"add chain inet podnic {chain} {{ policy drop; }}",
                "add chain inet podnic x { type filter hook prerouting priority 0; policy drop; }",
            )
        ),
        (lambda: a.node.nft(REWRITE.format("forwarded", "counter")), "node's nftables table"),
        (lambda: pod.lab.nft(REWRITE.format("replies", OTHER_MARK)), "pod's nftables table"),
        (lambda: a.node.ip(f"link set {side} down"), "is down"),
        (lambda: a.node.ip(f"link del {side}"), "is missing"),
        (lambda: pod.lab.nft("flush ruleset"), "pod's nftables table"),
        (lambda: pod.lab.ip("rule del priority 7630"), "no IPv4 routing rule"),
        (lambda: pod.lab.ip("route flush dev side0"), "no route to 10.96.0.0/16"),
        (lambda: a.node.ip("address add 192.0.2.20/24 dev eth0"), "no route to 192.0.2.20/32"),
        (lambda: a.node.ip("address del 192.0.2.20/24 dev eth0"), "stale route to 192.0.2.20/32"),
    ]
    for damage, fault in damages:
        assert not a.path.repair(*pod.link, pod.config)
        damage()
        assert fault in "; ".join(a.path.verify(*pod.link, pod.config))

        assert a.path.repair(*pod.link, pod.config)

        assert a.path.verify(*pod.link, pod.config) == []
        assert [who(fabric.client, ip, port=NODE_PORT) for ip in a.ips] == ["web"] * 2
        assert [who(pod.lab, ip) for ip in service(50)] == ["web"] * 2


def test_nothing_is_left_after_the_last_detach(fabric, a):
    before, empty = state_of(a.node), state_of(fabric.add_sandbox())
    first, second = a.run_pod("first", 50), a.run_pod("second", 51)
    a.path = ServicePath(a.host)  # The daemon restarted.

    a.end_pod(first)
    assert a.path.verify(*second.link, second.config) == []
    second.lab.close()
    a.path.detach(None, second.nic.index, second.config.addresses)

    assert state_of(a.node) == before
    assert state_of(first.lab) == empty


def test_attaching_again_changes_nothing_but_what_is_missing(a):
    pod = a.run_pod("web", 50)
    before = state_of(a.node), state_of(pod.lab)
    pod.lab.nft("flush table inet podnic")

    a.path.attach(*pod.link, pod.config)

    assert (state_of(a.node), state_of(pod.lab)) == before


def test_a_second_service_path_in_one_pod_is_refused_and_harms_nothing(a):
    pod = a.run_pod("web", 50)
    index = a.host.new_index()

    with pytest.raises(InvalidRequest, match="one interface only"):
        a.path.attach(pod.sandbox, index, interface(51, name="net1", host_cidrs=SERVICE_CIDRS))
    a.path.detach(pod.sandbox, index, addresses(51))

    assert a.path.verify(*pod.link, pod.config) == []
