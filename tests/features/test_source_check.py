"""`sourceCheck`, against frames that a pod with NET_RAW can make."""

import ipaddress
import socket
import struct

import pytest

from podnic.net.netlink.links import pack_mac
from tests.support.node.datapath import CLIENT, answers, from_each
from tests.support.waiting import eventually

EVERYONE, OTHER_MAC = b"\xff" * 6, pack_mac("02:00:00:00:00:99")
OTHER_V4, OTHER_V6, ROUTERS_LINK_LOCAL = "192.0.2.1", "2001:db8::1", "fe80::1"
_BYPASS = (263, 20)  # SOL_PACKET, PACKET_QDISC_BYPASS


def packed(text):
    return ipaddress.ip_address(text).packed


def ipv4(source):
    header = struct.pack("!HBBHIBBH", 0x0800, 0x45, 0, 20, 0, 64, 253, 0)
    return header + packed(source) + packed("192.0.2.2")


def arp(mac, source):
    return bytes.fromhex("08060001080006040002") + mac + packed(source) + EVERYONE + bytes(4)


def ipv6(source, payload, next_header=58, hops=255):
    header = struct.pack("!HIHBB", 0x86DD, 6 << 28, len(payload), next_header, hops)
    return header + packed(source) + packed("ff02::1") + payload


def discovery(kind, target, *options):
    return bytes([kind]) + bytes(7) + packed(target) + b"".join(options)


def frames(mac, v4, v6):
    """What may leave, and what may not, each without its two MACs."""
    own, foreign = b"\x02\x01" + mac, b"\x02\x01" + OTHER_MAC
    advertisement = bytes([134]) + bytes(15)
    honest = {
        "IPv4": ipv4(v4),
        "ARP": arp(mac, v4),
        "IPv6": ipv6(v6, bytes(8), 17, 64),
        "its own advertisement": ipv6(v6, discovery(136, v6, own)),
        "a solicitation": ipv6(v6, discovery(135, OTHER_V6, b"\x01\x01" + mac)),
    }
    forged = {
        "IPv4 source": ipv4(OTHER_V4),
        "DHCP's source": ipv4("0.0.0.0"),
        "ARP address": arp(mac, OTHER_V4),
        "ARP MAC": arp(OTHER_MAC, v4),
        "IPv6 source": ipv6(OTHER_V6, bytes(8), 17, 64),
        "link-local source": ipv6(ROUTERS_LINK_LOCAL, discovery(135, v6, b"\x01\x01" + mac)),
        "target": ipv6(v6, discovery(136, OTHER_V6, own)),
        "target's MAC": ipv6(v6, discovery(136, v6, foreign)),
        "second option": ipv6(v6, discovery(136, v6, own, foreign)),
        "solicitor's MAC": ipv6(v6, discovery(135, OTHER_V6, b"\x01\x01" + OTHER_MAC)),
        "router": ipv6(v6, advertisement),
        "router behind a header": ipv6(v6, bytes([58]) + bytes(7) + advertisement, 60),
        "router in a fragment": ipv6(v6, bytes([58]) + bytes(7) + advertisement, 44),
        "redirect": ipv6(v6, discovery(137, v6) + packed(OTHER_V6)),
        "VLAN 0": b"\x81\x00\x00\x00" + ipv4(OTHER_V4),
        "another protocol": b"\x88\xcc" + bytes(46),
    }
    return honest, forged


def arrivals(datapath, pod, *, bypass=False, protocol=0):
    """The names of the frames that a neighbour gets."""
    mac = pack_mac(pod.link("eth0").mac)
    honest, forged = frames(mac, *pod.ips)
    sent = {name: EVERYONE + mac + frame for name, frame in forged.items()}
    sent["source MAC"] = EVERYONE + OTHER_MAC + honest["IPv4"]
    sent |= {name: EVERYONE + mac + frame for name, frame in honest.items()}
    names, arrived = list(sent), set()
    with (
        datapath.fabric.neighbour.socket(socket.AF_PACKET, socket.SOCK_RAW) as tap,
        pod.socket(socket.AF_PACKET, socket.SOCK_RAW) as sender,
    ):
        tap.bind(("eth0", 3))
        tap.settimeout(10)
        sender.setsockopt(*_BYPASS, bypass)
        for number, frame in enumerate(sent.values()):
            try:
                sender.sendto(frame + b"trailer" + bytes([number]), ("eth0", protocol))
            except OSError:
                assert names[number] not in honest
        while names[-1] not in arrived:
            if (frame := tap.recv(2000))[-8:-1] == b"trailer":
                arrived.add(names[frame[-1]])
    return arrived, set(honest), set(sent)


@pytest.fixture(autouse=True)
def unfiltered_switch(datapath):
    """The bridge must not drop what is malformed, or that would pass for podnic's work."""
    for family in ("ip", "ip6", "arp"):
        datapath.fabric.switch.run("sysctl", "-qew", f"net.bridge.bridge-nf-call-{family}tables=0")


@pytest.mark.parametrize("kind", ["macvlan", "device"])
def test_only_the_pods_own_frames_leave(datapath, kind):
    a, _ = datapath.start(sourceCheck=True)
    pod = datapath.run(a, "web", kind)

    for options in ({}, {"bypass": True}, {"protocol": 0x0806}):
        arrived, honest, _ = arrivals(datapath, pod, **options)
        assert arrived == honest

    assert answers(datapath.fabric.client, pod.ips) == from_each("web", CLIENT)
    assert answers(pod, CLIENT) == from_each("client", pod.ips)


def test_an_edit_of_the_pool_waits_for_the_next_pod_and_says_so(datapath):
    a, _ = datapath.start()
    old = datapath.run(a, "old", claim="db")

    datapath.rig.edit_pool("macvlan", sourceCheck=True)

    eventually(lambda: "(sourceCheck)" in str(datapath.rig.claim().status.conditions))
    arrived, honest, everything = arrivals(datapath, old)
    assert arrived == everything
    assert arrivals(datapath, datapath.run(a, "new"))[0] == honest


def test_a_flushed_check_comes_back_and_neighbours_still_find_the_pod(datapath):
    a, _ = datapath.start(sourceCheck=True)
    pod = datapath.run(a, "web")
    pod.nft("flush ruleset")

    eventually(lambda: "podnic_check" in pod.nft("list tables"))

    arrived, honest, _ = arrivals(datapath, pod)
    assert arrived == honest
    (link_local,) = (
        each["local"]
        for each in pod.show("-6 address show eth0 scope link")[0]["addr_info"]
        if each
    )
    datapath.fabric.router.ip("neigh flush all")
    datapath.fabric.router.run("ping", "-c1", "-W10", f"{link_local}%eth0")
    assert answers(datapath.fabric.client, pod.ips) == from_each("web", CLIENT)


def test_another_plugins_link_is_refused(datapath):
    a, _ = datapath.start(sourceCheck=True)
    ipam = {"type": "podnic", "socket": str(a.socket), "pools": ["macvlan"]}

    refused = a.add(datapath.rig.pod(), config={"type": "macvlan", "ipam": ipam})

    assert "sourceCheck" in refused.message
    assert datapath.rig.allocated() == []
