"""CHECK and repair see what cuts a pod off while its links, routes and rules all exist."""

import pytest

from podnic.features.service_path import ServicePath
from podnic.lab import traffic
from podnic.net import interfaces, side_links
from tests.support.node.wiring import Wiring, interface, who

WRONG_MAC = "02:00:00:00:00:99"


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (f"link set eth0 address {WRONG_MAC}", f"has MAC {WRONG_MAC}"),
        ("link set eth0 mtu 1300", "has MTU 1300"),
        ("link set eth0 type macvlan mode private", "bridge mode"),
        (f"neigh replace 192.0.2.1 lladdr {WRONG_MAC} dev eth0", "static neighbour"),
        (f"neigh replace 2001:db8::1 lladdr {WRONG_MAC} dev eth0", "static neighbour"),
        ("route replace default via 192.0.2.2", "0.0.0.0/0 via 192.0.2.1 is not on eth0"),
        ("route prepend blackhole default", "overrides"),
        ("route del 192.0.2.0/24", "192.0.2.0/24 is not on eth0"),
    ],
)
def test_check_names_the_damage(lan, damage, words):
    lan.network(ipv6=True)
    a, pod = lan.nodes[0], lan.pod()
    added = a.add(pod).checked()
    a.check(pod, added).checked()
    pod.ip(damage)
    assert words in a.check(pod, added).message


def test_settings_that_cut_the_nic_off_are_repaired(fabric):
    pod = Wiring(fabric).start()
    for damage, words in (
        (lambda: pod.lab.ip("link set eth0 arp off"), "ARP turned off"),
        (lambda: pod.lab.write_sysctls({"ipv4/conf/all/arp_ignore": 8}), "all.arp_ignore"),
    ):
        assert not interfaces.repair(*pod.link)
        damage()
        assert words in "; ".join(interfaces.verify(*pod.link, pod.config))
        assert interfaces.repair(*pod.link)
        fabric.router.ip("neigh flush all")
        assert who(fabric.client, "192.0.2.50") == "pod"


def test_settings_that_cut_the_service_path_off_are_repaired(fabric):
    wiring = Wiring(fabric)
    node, path = wiring.node, ServicePath(wiring.host)
    pod = wiring.start(config=interface(host_cidrs=("10.96.0.0/16", "fd00:96::/64")))
    path.attach(*pod.link, pod.config)
    node.ip("address add 10.96.0.1/32 dev lo", "address add fd00:96::1/128 dev lo nodad")
    traffic.serve(node)
    lab, side = pod.lab, side_links.node_name(pod.nic.index)
    for host, damage, words in (
        (lab, f"link set side0 address {WRONG_MAC}", "has MAC"),
        (node, f"link set {side} address {WRONG_MAC}", "has MAC"),
        (node, f"link set {side} mtu 1000", "MTU"),
        (lab, "link set side0 arp on", "ARP turned on"),
        (lab, "link set side0 down", "is down"),
        (lab, f"neigh replace 169.254.1.1 lladdr {WRONG_MAC} dev side0", "neighbour"),
        (node, f"neigh replace 192.0.2.50 lladdr {WRONG_MAC} dev {side}", "neighbour"),
        (lab, "route prepend blackhole 10.96.0.0/16", "stale route"),
        (lab, "route add blackhole fd00:96::/64 metric 1", "stale route"),
        (node, "route prepend blackhole 192.0.2.50/32", "overrides"),
        (lab, {"ipv4/conf/all/rp_filter": 1}, "all.rp_filter"),
        (node, {f"ipv4/conf/{side}/forwarding": 0}, "forwarding"),
    ):
        host.ip(damage) if isinstance(damage, str) else host.write_sysctls(damage)
        assert words in "; ".join(path.verify(*pod.link, pod.config)), damage
        assert path.repair(*pod.link, pod.config)
        assert path.verify(*pod.link, pod.config) == [], damage
        assert who(lab, "10.96.0.1") == who(lab, "fd00:96::1") == node.name, damage
