import ipaddress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podnic.model.errors import TryAgain
from podnic.net import interfaces
from podnic.net.probe import Answer, answer_in, probe, question
from tests.support.node.wire import Tap
from tests.support.node.wiring import Wiring, addresses, interface, who
from tests.support.waiting import eventually


@pytest.mark.parametrize("provider", ["macvlan", "device"])
def test_a_live_holder_is_found_and_keeps_its_traffic(fabric, provider):
    a, b = Wiring(fabric, "a", provider), Wiring(fabric, "b", provider)
    a.start("old")
    new = b.plug("new")
    tap = Tap(fabric.switch, fabric.port_of(b.node if provider == "macvlan" else new.lab))

    for ip in addresses():
        assert probe(*new.link, [ip]) == Answer(ip, new.config.mac)
        assert who(fabric.client, ip) == "old"

    senders = tap.senders()
    assert senders
    assert new.config.mac not in senders
    link = new.lab.link("eth0")
    assert (link.up, link.mac) == (False, new.config.mac)


def test_a_free_address_passes_and_can_then_be_configured(fabric):
    wiring = Wiring(fabric)
    pod = wiring.plug()

    assert probe(*pod.link, pod.config.addresses) is None

    assert [each for each in fabric.neighbour.show("neigh") if each["dst"] in addresses()] == []
    interfaces.configure(*pod.link, pod.config)
    assert pod.lab.addresses() == set(addresses())


def test_a_holder_on_the_same_parent_is_found(fabric):
    wiring = Wiring(fabric)
    holder = wiring.start("holder", interface(mac="02:00:00:00:00:99"))
    pod = wiring.plug()

    for ip in addresses():
        assert probe(*pod.link, [ip]) == Answer(ip, holder.config.mac)


def test_a_nic_that_keeps_its_mac_probes_from_it(fabric):
    wiring = Wiring(fabric, provider="device")
    pod = wiring.plug(config=interface(mac=""))
    tap = Tap(fabric.switch, fabric.port_of(pod.lab))

    answer = probe(*pod.link, ["192.0.2.50", fabric.neighbour.ipv4], keep_mac=True)

    assert answer == Answer(fabric.neighbour.ipv4, fabric.neighbour.link("eth0").mac)
    assert tap.senders() == {pod.nic.host.mac}


def test_another_plugins_link_that_is_up_stays_up(fabric):
    pod = Wiring(fabric).start()

    assert probe(*pod.link, [fabric.neighbour.ipv6], keep_mac=True)

    assert who(fabric.client, "192.0.2.50") == "pod"


def test_an_unplugged_cable_is_not_taken_for_silence(fabric, monkeypatch):
    monkeypatch.setattr(interfaces, "_CARRIER_SECONDS", 0.1)
    wiring = Wiring(fabric)
    fabric.switch.ip(f"link set {fabric.port_of(wiring.node)} down")
    eventually(lambda: not wiring.node.link("eth0").running)
    pod = wiring.plug()

    with pytest.raises(TryAgain, match="no carrier"):
        probe(*pod.link, pod.config.addresses)
    assert pod.lab.link("eth0").mac == pod.config.mac


@given(st.ip_addresses().filter(lambda ip: not ip.is_unspecified), st.integers(0, 80))
def test_another_probe_or_a_part_of_one_is_no_answer(ip, length):
    assert answer_in(question(b"\x02" * 6, ip)[:length], [ip]) is None


def test_an_arp_request_from_the_address_is_an_answer():
    ip = ipaddress.ip_address("192.0.2.50")
    frame = bytearray(question(b"\x02" * 6, ipaddress.ip_address("192.0.2.1")))
    frame[28:32] = ip.packed

    assert answer_in(bytes(frame), [ip]) == Answer("192.0.2.50", "02:02:02:02:02:02")
