import socket
import struct

import pytest

from podnic.lab import traffic
from podnic.lab.fabric import CLIENT_V4, CLIENT_V6
from podnic.model.errors import IOFailure, TryAgain
from podnic.model.objects.pool import Route
from podnic.net import interfaces
from tests.support.node.wiring import Wiring, addresses, interface, who
from tests.support.waiting import eventually


@pytest.fixture
def wiring(fabric):
    return Wiring(fabric)


@pytest.mark.parametrize("provider", ["macvlan", "device"])
@pytest.mark.parametrize("new_mac", ["02:00:00:00:00:32", "02:00:00:00:00:99"])
def test_the_first_packet_after_a_move_reaches_the_new_pod(fabric, provider, new_mac):
    a, b = Wiring(fabric, "a", provider), Wiring(fabric, "b", provider)
    askers = [(host, ip) for host in (fabric.client, fabric.neighbour) for ip in addresses()]
    old = a.start("old")
    assert [who(*each) for each in askers] == ["old"] * 4

    a.stop(old)
    b.start("new", interface(mac=new_mac))

    assert [who(*each) for each in askers] == ["new"] * 4


def test_a_pod_reaches_hosts_behind_its_gateway(fabric, wiring):
    pod = wiring.start()
    traffic.serve(fabric.client)

    seen = [traffic.ask(pod.lab, ip, tcp=True).client for ip in (CLIENT_V4, CLIENT_V6)]

    assert tuple(seen) == addresses()


def test_configure_is_idempotent(wiring):
    routes = (Route(dst="203.0.113.0/24"), Route(dst="10.0.0.0/8", gw="172.16.0.1"))
    pod = wiring.start(config=interface(routes=interface().routes + routes, mtu=1400))
    before = pod.lab.show("route"), pod.lab.show("-6 route")

    link = interfaces.configure(*pod.link, pod.config)

    assert (link.name, link.mac, link.mtu, link.up) == ("eth0", pod.config.mac, 1400, True)
    assert (pod.lab.show("route"), pod.lab.show("-6 route")) == before
    assert {each["dst"]: each.get("gateway") for each in before[0]} == {
        "default": "192.0.2.1",
        "10.0.0.0/8": "172.16.0.1",
        "192.0.2.0/24": None,
        "203.0.113.0/24": None,
    }


def test_ipv6_works_in_a_sandbox_that_has_it_off_by_default(fabric, wiring):
    pod = wiring.reserve()
    pod.lab.write_sysctls({"ipv6/conf/default/disable_ipv6": 1})
    wiring.provider.plug(wiring.vxnet, pod.nic, pod.sandbox, pod.config)
    traffic.serve(pod.lab)

    interfaces.configure(*pod.link, pod.config)

    assert who(fabric.neighbour, addresses()[1]) == "pod"


def test_a_pod_ignores_router_advertisements(fabric, wiring):
    pod = wiring.start(config=interface(addresses=("192.0.2.50/24",), routes=()))
    fabric.neighbour.write_sysctls({"ipv6/conf/eth0/accept_ra": 1})
    prefix = struct.pack("!BBBBIII", 3, 4, 64, 0xC0, 600, 600, 0)
    prefix += socket.inet_pton(socket.AF_INET6, "2001:db8:bad::")
    advertisement = struct.pack("!BBHBBHII", 134, 0, 0, 64, 0, 600, 0, 0) + prefix

    with fabric.router.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6) as router:
        router.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, 255)
        router.sendto(advertisement, ("ff02::1", 0, 0, fabric.router.link("eth0").index))

    eventually(lambda: any("bad" in each for each in fabric.neighbour.addresses()))
    eventually(lambda: "Icmp6InRouterAdvertisements 1" in counters(pod.lab))
    assert pod.lab.addresses() == {"192.0.2.50"}
    assert pod.lab.show("-6 route show default") == []


def counters(host):
    return " ".join(host.run("cat", "/proc/net/snmp6").stdout.split())


def test_a_mac_that_a_chained_plugin_sets_is_announced(fabric, wiring):
    pod = wiring.start()
    assert [who(fabric.neighbour, ip) for ip in addresses()] == ["pod"] * 2

    pod.lab.ip("link set eth0 address 02:00:00:00:00:77")

    assert [who(fabric.neighbour, ip) for ip in addresses()] == ["pod"] * 2


def test_silence_removes_every_address_of_a_renamed_link(wiring):
    pod = wiring.start()
    pod.lab.write_sysctls({"ipv6/conf/eth0/keep_addr_on_down": 1})
    pod.lab.ip(
        "link set eth0 down",
        "link set eth0 name mine up",
        "address add 192.0.2.51/24 dev mine",
        "address add 10.0.0.1 peer 10.0.0.2 dev mine",
    )

    interfaces.silence(*pod.link)
    interfaces.silence(*pod.link)

    assert pod.lab.addresses() == set()
    assert not pod.lab.link("mine").up


def test_silencing_an_absent_link_leaves_the_others_alone(wiring):
    pod = wiring.start()

    interfaces.silence(pod.sandbox, wiring.host.new_index())

    assert pod.lab.addresses() == set(addresses())


def test_withdraw_finds_the_addresses_on_any_link(wiring):
    pod = wiring.start()
    pod.lab.ip("address add 192.0.2.50/32 dev lo", "address add 203.0.113.1/32 dev lo")

    interfaces.withdraw(pod.sandbox, ["192.0.2.50/24", "2001:db8::50", "192.0.2.99"])

    assert pod.lab.addresses() == {"203.0.113.1"}


def test_verify_names_what_is_missing_and_tolerates_tuning(wiring):
    pod = wiring.start()
    pod.lab.ip("link set eth0 mtu 1400 address 02:00:00:00:00:77 promisc on")
    assert interfaces.verify(*pod.link, pod.config) == []

    pod.lab.ip("address del 2001:db8::50/64 dev eth0", "route del default")
    assert interfaces.verify(*pod.link, pod.config) == [
        "address 2001:db8::50/64 is not on eth0",
        "the route to 0.0.0.0/0 via 192.0.2.1 is not on eth0",
    ]

    pod.lab.ip("link del eth0")
    assert interfaces.verify(*pod.link, pod.config) == ["interface eth0 is not in the sandbox"]
    with pytest.raises(IOFailure, match="vanished"):
        interfaces.configure(*pod.link, pod.config)


def test_a_link_without_carrier_gets_no_address(fabric, wiring, monkeypatch):
    monkeypatch.setattr(interfaces, "_CARRIER_SECONDS", 0.1)
    fabric.switch.ip(f"link set {fabric.port_of(wiring.node)} down")
    eventually(lambda: not wiring.node.link("eth0").running)
    pod = wiring.plug()

    with pytest.raises(TryAgain, match="eth0 has no carrier"):
        interfaces.configure(*pod.link, pod.config)
    assert pod.lab.addresses() == set()


def test_a_mac_that_is_live_on_the_node_is_refused(wiring, monkeypatch):
    monkeypatch.setattr(interfaces, "_KERNEL_SECONDS", 0.1)
    wiring.start("first")
    second = wiring.plug("second")

    with pytest.raises(TryAgain, match="is up with MAC 02:00:00:00:00:32"):
        interfaces.configure(*second.link, second.config)
    assert second.lab.addresses() == set()


def test_announcements_are_repeated_for_a_switch_port_that_is_slow_to_forward(fabric):
    a, b = Wiring(fabric, "a", "device"), Wiring(fabric, "b", "device")
    old = a.start("old", interface(mac=""))
    assert [who(fabric.neighbour, ip) for ip in addresses()] == ["old"] * 2
    a.stop(old)
    new = b.plug("new", interface(mac=""))
    port = fabric.port_of(new.lab)
    fabric.switch.ip(f"link set {port} nomaster")

    interfaces.configure(*new.link, new.config)
    fabric.switch.ip(f"link set {port} master lan")

    def cached():
        return [
            each.get("lladdr")
            for each in fabric.neighbour.show("neigh")
            if each["dst"] in addresses()
        ]

    eventually(lambda: cached() == [new.nic.host.mac] * 2)
